"""Classify Telegram's channels from the direction of their links, with a magnetic filter."""

from functools import partial

import numpy as np
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix, to_undirected

from pyg_spectral import filters
from pyg_spectral.nn import ResidualGNN

from common import existing, print_table
from study import Score, Settings, evaluate, fit_nodes, summary, task_parser

MODELS = {
    "Magnetic, q=0.25": partial(ResidualGNN, filter=filters.Chebyshev(1), q=0.25),
    "The same at q=0": partial(ResidualGNN, filter=filters.Chebyshev(1), q=0.0),
    "PyG GCN, undirected": pyg.GCN,
}
CANDIDATES = [
    {"epochs": 300, "lr": lr, "hidden": hidden, "weight_decay": 5e-4}
    for lr in (0.003, 0.01)
    for hidden in (16, 64)
]


def split(seed: int) -> Data:
    """MagNet's task: no weights, one random feature, and 60/20/20 within each class."""
    generator, part = torch.Generator().manual_seed(seed), torch.empty(len(y))
    for label in y.unique():
        count = int((y == label).sum())
        part[y == label] = torch.randperm(count, generator=generator) / count
    masks = {
        "train_mask": part < 0.6,
        "val_mask": (part >= 0.6) & (part < 0.8),
        "test_mask": part >= 0.8,
    }
    return Data(torch.randn(len(y), 1, generator=generator), y=y, **masks)


def run(name: str, settings: Settings, seed: int) -> Score:
    data, model = split(seed), MODELS[name](1, settings["hidden"], 2, 4, dropout=0.5)
    edges = to_undirected(edge_index) if "undirected" in name else edge_index
    return fit_nodes(model, (data.x, edges), data, None, settings)


args = task_parser(__doc__, [], runs=10).parse_args()
raw = existing(args.root / "telegram" / "raw")
edge_index = from_scipy_sparse_matrix(scipy.sparse.load_npz(raw / "telegram_adj.npz"))[0]
y = torch.from_numpy(np.load(raw / "telegram_labels.npy")).long()
rows = [
    [name, *summary(evaluate(f"Telegram/{name}", partial(run, name), CANDIDATES, args, 3))]
    for name in MODELS
]
print_table(["Model", "Validation, %", "Test, %"], rows)
