"""Classify the nodes of directed graphs: magnetic filters beside GCN and PyG's DirGNNConv."""

from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix, to_undirected

from pyg_spectral import convert, filters
from pyg_spectral.nn import ResidualGNN

from baselines import Residual, Unweighted
from common import existing, print_table
from study import Score, Settings, TaskParser, evaluate_splits, fit_nodes, summary

EPOCHS = {"Telegram": 200, "Chameleon": 60, "Squirrel": 60}
SHARED = [
    {"layers": 1, "batch_norm": False},
    {"layers": 2, "batch_norm": False},
    {"layers": 2, "batch_norm": True},
]
# Each model tries every shared setting with each of two of its own.
OWN = {
    "Magnetic filter": [{"q": 0.1, "degree": 2}, {"q": 0.25, "degree": 2}],
    "The same at q=0": [{"q": 0.0, "degree": 1}, {"q": 0.0, "degree": 2}],
    "PyG GCNConv, undirected": [{"edges": "both", "loops": loops} for loops in (True, False)],
    "PyG GCNConv, one way": [{"edges": way, "loops": True} for way in ("given", "reversed")],
    "PyG DirGNNConv": [{"inner": "GCNConv"}, {"inner": "SAGEConv"}],
}
ORIENTATIONS = {"given": torch.clone, "reversed": torch.flipud, "both": to_undirected}


def telegram(root: Path) -> Data:
    """MagNet's task: no weights, one random feature, and 60/20/20 within each class."""
    raw, generator = existing(root / "telegram" / "raw"), torch.Generator().manual_seed(0)
    edge_index = from_scipy_sparse_matrix(scipy.sparse.load_npz(raw / "telegram_adj.npz"))[0]
    y = torch.from_numpy(np.load(raw / "telegram_labels.npy")).long()
    place = torch.empty(len(y), 10)  # of each node within its class, in each split
    for label, count in enumerate(y.bincount().tolist()):
        order = torch.rand(count, 10, generator=generator).argsort(0)
        place[y == label] = order / count
    masks = {"train_mask": place < 0.6, "test_mask": place >= 0.8}
    masks["val_mask"] = ~(masks["train_mask"] | masks["test_mask"])
    return Data(torch.randn(len(y), 1, generator=generator), edge_index, y=y, **masks)


def wikipedia(root: Path, name: str) -> Data:
    name = f"{name.lower()}_filtered_directed"
    arrays = np.load(existing(root / name / "raw" / f"{name}.npz"))
    file = {key: torch.from_numpy(array) for key, array in arrays.items()}
    masks = {f"{part}_mask": file[f"{part}_masks"].T for part in ("train", "val", "test")}
    x, edge_index = file["node_features"].to_sparse_csr(), file["edges"].T.contiguous()
    return Data(x, edge_index, y=file["node_labels"], **masks)


def pyg_layer(settings: Settings, in_channels: int, out_channels: int) -> torch.nn.Module:
    """Converted, so that it gives PyG's numbers sooner."""
    if "inner" not in settings:
        return convert(pyg.GCNConv(in_channels, out_channels, add_self_loops=settings["loops"]))
    inner = getattr(pyg, settings["inner"])(in_channels, out_channels)
    return convert(Unweighted(pyg.DirGNNConv(inner, root_weight=False)))  # the model has its own


def run(data: Data, settings: Settings, split: int) -> Score:
    sizes = data.num_features, 64, settings["layers"], int(data.y.max()) + 1, 0.5
    norm = "batch_norm" if settings["batch_norm"] else None
    if "q" in settings:
        filter = filters.Chebyshev(settings["degree"], channels=64, init=lambda values: 1 - values)
        model = ResidualGNN(*sizes, norm=norm, filter=filter, q=settings["q"])
    else:
        model = Residual(*sizes, norm=norm, conv=partial(pyg_layer, settings))
    edge_index = ORIENTATIONS[settings.get("edges", "given")](data.edge_index)
    return fit_nodes(model, (data.x, edge_index), data, split, settings)


args = TaskParser(__doc__, EPOCHS, runs=10, models=OWN).parse_args()
rows = [[name] for name in args.models]
for dataset in args.datasets:
    data = telegram(args.root) if dataset == "Telegram" else wikipedia(args.root, dataset)
    recipe = {"epochs": EPOCHS[dataset], "lr": 0.01, "weight_decay": 5e-4}
    for row in rows:
        candidates = [recipe | shared | own for shared in SHARED for own in OWN[row[0]]]
        row += summary(evaluate_splits(f"{dataset}/{row[0]}", partial(run, data), candidates, args))
print_table(["Model", *(f"{d}, {part}" for d in args.datasets for part in ("val.", "test"))], rows)
