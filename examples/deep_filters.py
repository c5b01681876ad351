"""Minesweeper and Tolokers: a deep residual model, with filters and with PyG's GCNConv."""

from functools import partial

from torch_geometric.data import Data
from torch_geometric.datasets import HeterophilousGraphDataset
from torch_geometric.transforms import ToSparseTensor

from pyg_spectral import filters
from pyg_spectral.nn import ResidualGNN

from baselines import UNUSED, ResidualGCN
from common import print_table
from study import Score, Settings, evaluate, fit_nodes, roc_auc, summary, task_parser

CANDIDATES = {
    "Minesweeper": [{"layers": 12, "hidden": 32, "dropout": 0.2, "lr": 0.03, "epochs": 1000}],
    "Tolokers": [{"layers": 4, "hidden": 32, "dropout": 0.2, "lr": 0.02, "epochs": 500}],
}


def run(name: str, data: Data, settings: Settings, split: int) -> Score:
    sizes = data.num_features, settings["hidden"], settings["layers"], 2, settings["dropout"]
    if name == "PyG GCNConv":
        model, graph = ResidualGCN(*sizes, norm="batch_norm", filter=UNUSED), data.adj_t
    else:  # each channel's filter starts as GCN's
        filter = filters.Chebyshev(2, channels=settings["hidden"], init=lambda values: 1 - values)
        model, graph = ResidualGNN(*sizes, norm="batch_norm", filter=filter), data.edge_index
    x = (data.x - data.x.mean(0)) / data.x.std(0)
    return fit_nodes(model, (x, graph), data, split, settings, roc_auc)


args = task_parser(__doc__, CANDIDATES, runs=3).parse_args()
rows = [["ResidualGNN"], ["PyG GCNConv"]]
for dataset in args.datasets:
    # PyG's layer is several times faster with a sparse matrix.
    data = ToSparseTensor(remove_edge_index=False)(HeterophilousGraphDataset(args.root, dataset)[0])
    for row in rows:
        scores = evaluate(
            f"{dataset}/{row[0]}", partial(run, row[0], data), CANDIDATES[dataset], args
        )
        row += summary(scores, digits=2)
print_table(["Model", *(f"{d}, {part}" for d in args.datasets for part in ("val.", "test"))], rows)
