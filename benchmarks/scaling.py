"""Features sharded over ranks, and an epoch of sampled mini-batches."""

import os
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_module, distribute_tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

from benchmarks.drop_ins import epoch
from benchmarks.graphs import Graphs
from benchmarks.measure import race, table, with_peak
from benchmarks.targets import HEADER, Target, ratio
from pyg_spectral import convert, filters, nn


def _rank(rank: int, ranks: int, graph: Data, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.ResidualGNN(64, 64, 4, 8, filter=filters.Chebyshev(5))
    x = torch.randn(graph.num_nodes, 64)
    if ranks > 1:
        mesh = init_device_mesh("cpu", (ranks,))
        model, x = distribute_module(model, mesh), distribute_tensor(x, mesh, [Shard(0)])

    def step() -> None:
        model(x, graph.edge_index).square().sum().backward()

    step()  # which prepares the graph, of which each rank has a copy
    Path(folder, f"peak-{rank}").write_text(str(with_peak(step)[1]))
    dist.destroy_process_group()


def peak_of_a_rank(graph: Data, ranks: int) -> int:
    # Otherwise malloc keeps freed tensors of under 32 MB, and those count as resident.
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="1000000"),
    ):
        torch.multiprocessing.spawn(_rank, (ranks, graph, folder), ranks)
        return max(int(path.read_text()) for path in Path(folder).glob("peak-*"))


def sharded(graphs: Graphs) -> Iterator[Target]:
    alone = peak_of_a_rank(graphs.get("New York"), 1)
    for ranks, goal in ((2, 1.7), (4, 3)):
        peak = peak_of_a_rank(graphs.get("New York"), ranks)
        what = f"Peak memory for activations, one process / the largest of {ranks} ranks"
        yield Target(
            what, "New York", f"{alone / 1e6:,.0f} / {peak / 1e6:,.0f} MB", alone / peak, goal
        )


def sampled(graphs: Graphs) -> Iterator[Target]:
    graph = graphs.get("Twitter")
    data = Data(
        torch.randn(graph.num_nodes, 64), graph.edge_index, y=torch.randint(8, (graph.num_nodes,))
    )

    def loss(model: torch.nn.Module, batch: Data) -> Tensor:
        return F.cross_entropy(
            *(t[: batch.batch_size] for t in (model(batch.x, batch.edge_index), batch.y))
        )

    for width in (64, 256):
        model, load = (
            pyg.GCN(64, width, 2, 8),
            partial(NeighborLoader, data, [15, 10], batch_size=1024, shuffle=True),
        )
        sides = {"ours": (convert(deepcopy(model)), convert(load())), "PyG": (model, load())}
        ours, theirs = race(
            {k: partial(epoch, *v, loss) for k, v in sides.items()}, agree=False
        ).values()
        what = (
            f"An epoch of `GCN` with {width} hidden channels on a `NeighborLoader`, PyG / converted"
        )
        yield ratio(what, "Twitter", theirs, ours, least=1.5)


def report(graphs: Graphs) -> str:
    return table(HEADER, [target.row() for group in (sampled, sharded) for target in group(graphs)])
