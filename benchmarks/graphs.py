"""The benchmark's graphs. Real ones are read from a scratch copy of the data folder."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import HeterophilousGraphDataset, Planetoid, TUDataset
from torch_geometric.utils import dense_to_sparse, k_hop_subgraph, to_undirected

EDGE_LISTS = {
    "Twitter": ("ego_twitter/raw/ego-twitter-undirected.csv.gz", ","),
    "New York": ("road_ny/raw/NY.gr.xz", None),
    "Florida": ("road_fla/raw/FLA.gr.xz", None),
}


def skewed_graph(edges: int, nodes: int, device: str) -> torch.Tensor:
    """Random edges, with one end drawn so that a few nodes are hubs."""
    ends = torch.rand(2, edges // 2, dtype=torch.float64, device=device)
    ends[0] **= 3
    return to_undirected((ends * nodes).long(), num_nodes=nodes)


class Graphs:
    def __init__(self, root: Path) -> None:
        self.root, self.scratch = root, tempfile.TemporaryDirectory()
        self.get = cache(self._load)

    def _copy(self, folder: str) -> str:
        target = Path(self.scratch.name) / folder / "raw"
        if not target.exists():
            shutil.copytree(self.root / folder / "raw", target)
        return self.scratch.name

    def planetoid(self, name: str) -> Data:
        return Planetoid(self._copy(name), name)[0]

    def proteins(self) -> TUDataset:
        return TUDataset(self._copy("PROTEINS"), "PROTEINS")

    def protein_batches(self) -> list[Batch]:
        graphs = self.proteins()[torch.randperm(1113, generator=torch.Generator().manual_seed(0))]
        return [Batch.from_data_list(graphs[i : i + 64]) for i in range(0, 1024, 64)]

    def mutag_batches(self) -> list[Batch]:
        graphs = TUDataset(self._copy("MUTAG"), "MUTAG")
        return [Batch.from_data_list(graphs[i : i + 32]) for i in range(0, 160, 32)]

    def _load(self, name: str) -> Data:
        weight = None
        if name in EDGE_LISTS:
            path, delimiter = EDGE_LISTS[name]
            pairs = np.loadtxt(self.root / path, dtype="int64", delimiter=delimiter, skiprows=1)
            index = to_undirected(torch.from_numpy(pairs.T - 1))
        elif name == "Los-loop":
            dense = np.loadtxt(self.root / "los_loop/raw/los_adj.csv", delimiter=",")
            index, weight = dense_to_sparse(torch.from_numpy(dense).float())
        elif name == "Roads":  # the streets around one crossing in New York
            whole = self.get("New York").edge_index
            index = k_hop_subgraph(100_000, 45, whole, relabel_nodes=True)[1]
        elif name == "PROTEINS":
            index = self.protein_batches()[0].edge_index
        elif name == "Hubs":
            torch.manual_seed(0)
            index = skewed_graph(400_000, 50_000, "cpu")
        elif name == "Cliques":
            index = torch.block_diag(*[1 - torch.eye(40)] * 100).nonzero().T
        elif name == "Tolokers":
            index = HeterophilousGraphDataset(self._copy("tolokers"), name)[0].edge_index
        else:
            index = self.planetoid(name).edge_index
        return Data(
            edge_index=index.contiguous(), edge_weight=weight, num_nodes=int(index.max()) + 1
        )
