"""The benchmark's real graphs, read from a scratch copy of the data folder."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import HeterophilousGraphDataset, Planetoid, TUDataset
from torch_geometric.utils import dense_to_sparse, to_undirected

EDGE_LISTS = {
    "Twitter": ("ego_twitter/raw/ego-twitter-undirected.csv.gz", ","),
    "New York": ("road_ny/raw/NY.gr.xz", None),
    "Florida": ("road_fla/raw/FLA.gr.xz", None),
}
NAMES = "Cora", "PubMed", "Tolokers", "Twitter", "New York", "Florida", "PROTEINS", "Los-loop"


class Graphs:
    def __init__(self, root: Path) -> None:
        self.root, self.scratch = root, tempfile.TemporaryDirectory()
        self.get = cache(self._load)

    def _copy(self, folder: str) -> str:
        target = Path(self.scratch.name) / folder / "raw"
        if not target.exists():
            shutil.copytree(self.root / folder / "raw", target)
        return self.scratch.name

    def proteins(self) -> TUDataset:
        return TUDataset(self._copy("PROTEINS"), "PROTEINS")

    def protein_batches(self) -> list[Batch]:
        graphs = self.proteins()[torch.randperm(1113, generator=torch.Generator().manual_seed(0))]
        return [Batch.from_data_list(graphs[i : i + 64]) for i in range(0, 1024, 64)]

    def _load(self, name: str) -> Data:
        weight = None
        if name in EDGE_LISTS:
            path, delimiter = EDGE_LISTS[name]
            pairs = np.loadtxt(self.root / path, dtype="int64", delimiter=delimiter, skiprows=1)
            index = to_undirected(torch.from_numpy(pairs.T - 1))
        elif name == "Los-loop":
            dense = np.loadtxt(self.root / "los_loop/raw/los_adj.csv", delimiter=",")
            index, weight = dense_to_sparse(torch.from_numpy(dense).float())
        elif name == "PROTEINS":
            index = self.protein_batches()[0].edge_index
        elif name == "Tolokers":
            index = HeterophilousGraphDataset(self._copy("tolokers"), name)[0].edge_index
        else:
            index = Planetoid(self._copy(name), name)[0].edge_index
        return Data(
            edge_index=index.contiguous(), edge_weight=weight, num_nodes=int(index.max()) + 1
        )
