"""Our layers and PyG's, with equal weights, each ready to be raced."""

from collections.abc import Callable
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from benchmarks.measure import Step, inference_step, training_step
from pyg_spectral import nn

Contenders = dict[str, Callable[[], Step]]
SPARSE_PEERS = "PyG CSR", "PyG SparseTensor"


def features(graph: Data, columns: int, *leading: int) -> Tensor:
    device = graph.edge_index.device
    return torch.randn(*leading, graph.num_nodes, columns, device=device, requires_grad=True)


def seeded(
    layer: Callable[..., torch.nn.Module], *args: object, **kwargs: object
) -> torch.nn.Module:
    """The drop-ins draw PyG's initial weights, so one seed gives both sides the same."""
    torch.manual_seed(0)
    return layer(*args, **kwargs)


def on_edges(
    layer: torch.nn.Module, x: Tensor, graph: Data, compiled: bool = False, training: bool = True
) -> Callable[[], Step]:
    # A copy of its own, so that each contender pays for its preparation.
    edges = [t if t is None else t.clone() for t in (graph.edge_index, graph.edge_weight)]
    layer, step = layer.to(x.device), training_step if training else inference_step
    return lambda: step(torch.compile(layer, dynamic=True) if compiled else layer, x, *edges)


def normalised_csr(graph: Data) -> Tensor:
    index, weight = gcn_norm(graph.edge_index, graph.edge_weight, graph.num_nodes)
    return torch.sparse_coo_tensor(index.flip(0), weight, graph.size()).to_sparse_csr()


def normalised_sparse_tensor(graph: Data) -> SparseTensor:
    index, weight = gcn_norm(graph.edge_index, graph.edge_weight, graph.num_nodes)
    return SparseTensor(row=index[1], col=index[0], value=weight, sparse_sizes=graph.size())


def gcn(graph: Data, x: Tensor, outputs: int | None = None, training: bool = True) -> Contenders:
    size, run = (x.size(-1), outputs or x.size(-1)), partial(on_edges, training=training)

    def prenormalised(build: Callable[[Data], object]) -> Step:
        layer = seeded(pyg.GCNConv, *size, normalize=False).to(x.device)
        return (training_step if training else inference_step)(layer, x, build(graph))

    found = {
        "ours": run(seeded(nn.GCNConv, *size), x, graph),
        "PyG": run(seeded(pyg.GCNConv, *size), x, graph),
        "PyG cached": run(seeded(pyg.GCNConv, *size, cached=True), x, graph),
        "PyG CSR": lambda: prenormalised(normalised_csr),
    }
    if WITH_TORCH_SPARSE:
        found["PyG SparseTensor"] = lambda: prenormalised(normalised_sparse_tensor)
    found["PyG compiled"] = run(seeded(pyg.GCNConv, *size, cached=True), x, graph, True)
    return found


def cheb(
    graph: Data, x: Tensor, outputs: int | None = None, training: bool = True, terms: int = 4
) -> Contenders:
    size, run = (x.size(-1), outputs or x.size(-1), terms), partial(on_edges, training=training)
    return {
        "ours": run(seeded(nn.ChebConv, *size), x, graph),
        "PyG": run(seeded(pyg.ChebConv, *size), x, graph),
        "PyG compiled": run(seeded(pyg.ChebConv, *size), x, graph, True),
    }


def sparse_appnp(graph: Data, x: Tensor) -> Callable[[], Step]:
    layer = pyg.APPNP(10, 0.1, normalize=False)
    build = normalised_sparse_tensor if WITH_TORCH_SPARSE else normalised_csr
    return lambda: training_step(layer, x, build(graph))


def only(contenders: Contenders, *names: str) -> Contenders:
    return {name: build for name, build in contenders.items() if name in names}
