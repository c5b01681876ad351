"""Minesweeper and Tolokers: a deep residual model, with filters and with PyG's GCNConv."""

from functools import partial

import torch
from torch_geometric.data import Data
from torch_geometric.datasets import HeterophilousGraphDataset
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_spectral import filters
from pyg_spectral.nn import ResidualGNN

from baselines import Residual
from common import print_table
from study import Score, Settings, TaskParser, evaluate, fit_nodes, roc_auc, summary

MINESWEEPER = {"hidden": 32, "lr": 0.02, "epochs": 800, "weight_decay": 3e-4, "loops": False}
TOLOKERS = {"hidden": 32, "lr": 0.02, "weight_decay": 1e-4, "loops": True}
CANDIDATES = {
    "Minesweeper": [
        MINESWEEPER | {"layers": 12, "dropout": 0.2, "lr": 0.03, "epochs": 1000, "loops": True},
        MINESWEEPER | {"layers": 14, "dropout": 0.2, "loops": True},
        MINESWEEPER | {"layers": 14, "dropout": 0.4},
        MINESWEEPER | {"layers": 26, "dropout": 0.3},
    ],
    "Tolokers": [
        TOLOKERS | {"layers": 4, "dropout": 0.2, "epochs": 500, "weight_decay": 0.0},
        TOLOKERS | {"layers": 4, "dropout": 0.4, "epochs": 500},
        TOLOKERS | {"layers": 8, "dropout": 0.3, "epochs": 400},
    ],
}


def run(name: str, data: Data, settings: Settings, split: int) -> Score:
    sizes = data.num_features, settings["hidden"], settings["layers"], 2, settings["dropout"]
    loops = settings["loops"]
    if name == "PyG GCNConv":
        conv = partial(GCNConv, cached=True, add_self_loops=loops)
        model = Residual(*sizes, norm="batch_norm", conv=conv)
        return fit_nodes(
            model, (data.x, getattr(data, "adj_t", data.edge_index)), data, split, settings, roc_auc
        )
    # Each channel's filter starts as GCN's.
    filter = filters.Chebyshev(2, channels=settings["hidden"], init=lambda values: 1 - values)
    model = ResidualGNN(*sizes, norm="batch_norm", filter=filter, self_loops=float(loops))
    return fit_nodes(model, (data.x, data.edge_index), data, split, settings, roc_auc)


torch.set_flush_denormal(True)  # weight decay makes many, and they are slow
args = TaskParser(__doc__, CANDIDATES, runs=3).parse_args()
rows = [["ResidualGNN"], ["PyG GCNConv"]]
for dataset in args.datasets:
    data = HeterophilousGraphDataset(args.root, dataset)[0]
    if WITH_TORCH_SPARSE:  # PyG's layer then runs several times faster
        data = ToSparseTensor(remove_edge_index=False)(data)
    if dataset == "Tolokers":  # Minesweeper's features are one-hot
        data.x = (data.x - data.x.mean(0)) / data.x.std(0)
    for row in rows:
        scores = evaluate(
            f"{dataset}/{row[0]}", partial(run, row[0], data), CANDIDATES[dataset], args
        )
        row += summary(scores, digits=2)
print_table(["Model", *(f"{d}, {part}" for d in args.datasets for part in ("val.", "test"))], rows)
