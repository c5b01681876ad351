"""Each of the other drop-ins against PyG's layer, and whole models before and after `convert`."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Linear, ModuleList, ReLU, Sequential
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor
from tqdm.auto import tqdm

from benchmarks.contenders import Contenders, features, seeded
from benchmarks.graphs import Graphs
from benchmarks.measure import Step, inference_step, milliseconds, race, table, training_step
from pyg_spectral import convert, nn

GRAPHS = "Cora", "PubMed", "Twitter"
# For `inputs` and `outputs`: the arguments, and how PyG can be told that a matrix is normalised.
LAYERS: dict[str, tuple[Callable[[int, int], tuple], dict[str, bool] | None]] = {
    "APPNP": (lambda i, o: (10, 0.1), {"normalize": False}),
    "SGConv": (lambda i, o: (i, o, 2), None),
    "SSGConv": (lambda i, o: (i, o, 0.1, 4), None),
    "TAGConv": (lambda i, o: (i, o, 3), {"normalize": False}),
    "GCN2Conv": (lambda i, o: (i, 0.1, 0.5, 1), {"normalize": False}),
    "ARMAConv": (lambda i, o: (i, o, 2, 2, False, torch.nn.Tanh()), None),
    "LGConv": (lambda i, o: (), {"normalize": False}),
    "MixHopConv": (lambda i, o: (i, o), None),
    "LabelPropagation": (lambda i, o: (10, 0.9), {}),
    "SAGEConv": (lambda i, o: (i, o), None),
    "GraphConv": (lambda i, o: (i, o), None),
    "GINConv": (lambda i, o: (Linear(i, o),), None),
}


def matrices(graph: Data, layer: Any, normalised: bool) -> dict[str, Any]:
    index, weight = graph.edge_index, None
    if normalised:
        loops = getattr(layer, "add_self_loops", False)
        index, weight = gcn_norm(index, None, graph.num_nodes, add_self_loops=loops)
    found = {}
    if WITH_TORCH_SPARSE:
        found["SparseTensor"] = SparseTensor(index[1], None, index[0], weight, graph.size())
    # PyG's ARMAConv takes no CSR matrix, and the others would add to Twitter's own loops.
    doubles = getattr(layer, "add_self_loops", False) and graph.has_self_loops() and not normalised
    if not (isinstance(layer, pyg.ARMAConv) or doubles):
        found["CSR"] = to_torch_csr_tensor(index.flip(0), weight, graph.size())
    return found


def contenders(
    name: str, graph: Data, x: Tensor, outputs: int, training: bool, **extra: Any
) -> Contenders:
    arguments, prenormalised = LAYERS[name]

    def make(module: Any, **options: Any) -> torch.nn.Module:
        return seeded(
            lambda: getattr(module, name)(*arguments(x.size(1), outputs), **options, **extra)
        ).to(x.device)

    def step(layer: Any, edges: Any) -> Step:
        run = training_step if training and name != "LabelPropagation" else inference_step
        return run(layer, x, *[x.detach()] * (name == "GCN2Conv"), edges)

    found = {
        "ours": partial(step, make(nn), graph.edge_index.clone()),
        "PyG": partial(step, make(pyg), graph.edge_index),
    }
    if extra:
        return found
    if name in ("APPNP", "GCN2Conv"):
        found["PyG cached"] = partial(step, make(pyg, cached=True), graph.edge_index)
    layer = make(pyg, **(prenormalised or {}))
    for form, matrix in matrices(graph, make(pyg), prenormalised is not None).items():
        if not (name == "LabelPropagation" and form == "CSR"):  # which it would normalise again
            found[f"PyG {form}"] = partial(step, layer, matrix)
    fastest = make(pyg, cached=True) if "PyG cached" in found else make(pyg)
    found["PyG compiled"] = partial(step, torch.compile(fastest, dynamic=True), graph.edge_index)
    return found


def ratios(name: str, graph: Data, widths: tuple[int, int], training: bool, **extra: Any) -> str:
    x = features(graph, widths[0]).requires_grad_(training and not extra)
    results = race(contenders(name, graph, x, widths[1], training, **extra), 3)
    ours = results.pop("ours")
    found = {peer: result.over(ours) for peer, result in results.items()}
    tqdm.write(f"{name} {extra or ''} {graph.num_nodes}: {ours.seconds * 1e3:.2f} ms, {found}")
    return f"{found['PyG']:.1f}× / {min(found.values()):.1f}×"


def layer_table(graphs: Graphs, widths: tuple[int, int] = (64, 64), names: tuple = GRAPHS) -> str:
    rows = []
    cases = [(name, {}) for name in LAYERS] + [(n, {"cached": True}) for n in ("SGConv", "SSGConv")]
    for name, extra in tqdm(cases, leave=False):
        torch.compiler.reset()
        cells = [ratios(name, graphs.get(graph), widths, True, **extra) for graph in names]
        cells.append(ratios(name, graphs.get("PubMed"), widths, False, **extra))
        rows.append([f"`{name}{'(cached=True)' if extra else ''}`", *cells])
    return table(["Against PyG as it comes / at its best", *names, "PubMed, inference"], rows)


class GCNII(torch.nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 16) -> None:
        super().__init__()
        self.first, self.last = Linear(inputs, 64), Linear(64, outputs)
        self.convs = ModuleList(
            pyg.GCN2Conv(64, 0.1, 0.5, k + 1, cached=True) for k in range(depth)
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = start = self.first(x).relu()
        for conv in self.convs:
            x = conv(x, start, edge_index).relu()
        return self.last(x)


class GIN(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gnn, self.head = pyg.GIN(3, 64, 3), Sequential(ReLU(), Linear(64, 2))

    def forward(self, batch: Any) -> Tensor:
        nodes = self.gnn(batch.x, batch.edge_index)
        return self.head(pyg.global_mean_pool(nodes, batch.batch, batch.num_graphs))


def epoch(model: torch.nn.Module, batches: Any, loss: Callable[[Any, Any], Tensor]) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def step() -> Tensor:
        for batch in batches:
            optimizer.zero_grad()
            (value := loss(model, batch)).backward()
            optimizer.step()
        return value

    return step


def model_table(graphs: Graphs) -> str:
    torch.manual_seed(0)
    pubmed, twitter = graphs.planetoid("PubMed"), graphs.get("Twitter")
    pairs = torch.randint(twitter.num_nodes, (2, 8192))

    def classify(model: Any, data: Data) -> Tensor:
        out = model(data.x, data.edge_index)
        return F.cross_entropy(out[data.train_mask], data.y[data.train_mask])

    def rank(model: Any, data: Data) -> Tensor:
        return model.recommendation_loss(*model(data.edge_index, pairs).chunk(2), pairs.unique())

    cases = {
        "GCNII, 16 cached layers of 64; PubMed": (GCNII(500, 3), [pubmed], classify),
        "`LightGCN`, 3 layers of 64; Twitter": (
            pyg.LightGCN(twitter.num_nodes, 64, 3),
            [twitter],
            rank,
        ),
        "`GraphSAGE`, 3 layers of 64; PubMed": (pyg.GraphSAGE(500, 64, 3, 3), [pubmed], classify),
        "`GIN`, 3 layers of 64; PROTEINS, 64 graphs a batch": (
            GIN(),
            DataLoader(list(graphs.proteins()), 64),
            lambda model, batch: F.cross_entropy(model(batch), batch.y),
        ),
    }
    rows = []
    for label, (model, *task) in cases.items():
        sides = {"ours": convert(deepcopy(model)), "PyG": model}
        after, before = race({k: partial(epoch, m, *task) for k, m in sides.items()}).values()
        times = milliseconds(before.seconds), milliseconds(after.seconds)
        rows.append([label, *times, f"{before.over(after):.1f}×"])
    return table(["One training epoch", "PyG, ms", "Converted, ms", "Ratio"], rows)


def report(graphs: Graphs) -> str:
    torch.compiler.config.recompile_limit = 100
    return f"{model_table(graphs)}\n\n{layer_table(graphs)}"
