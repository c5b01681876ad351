"""Actor and Wisconsin, where neighbours differ: a learned filter beside GCN and an MLP."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Actor, WebKB
from torch_geometric.transforms import Compose, NormalizeFeatures, ToUndirected

from pyg_spectral import filters, plot
from pyg_spectral.nn import DecoupledGNN
from pyg_spectral.transforms import LambdaMax

from baselines import GCN
from common import print_table
from study import Score, Settings, TaskParser, evaluate_splits, fit_nodes, summary

CANDIDATES = [
    {"epochs": 100, "lr": lr, "filter_lr": 0.01, "weight_decay": decay}
    for lr in (0.01, 0.05)
    for decay in (5e-5, 5e-4)
]
# The learned filter starts as the identity, where the MLP's stays. Each model trains a copy.
FILTERS = {
    "DecoupledGNN": filters.ChebyshevInterpolant(4, init=torch.ones_like),
    "MLP": filters.Monomial(0, learnable=False),
}


def run(name: str, data: Data, settings: Settings, split: int) -> Score:
    if name == "PyG GCNConv":
        model = GCN(data.num_features, 64, 5, 0.5, 0.2)
    else:
        filter = FILTERS[name]
        model = DecoupledGNN(data.num_features, 64, 2, 5, 0.5, filter=filter, input_dropout=0.2)
    return fit_nodes(model, (data.x.to_sparse_csr(), data.edge_index), data, split, settings)


parser = TaskParser(__doc__, ["Actor", "Wisconsin"], runs=10)
parser.add_argument("--out", type=Path, default="runs", help="the folder for the picture")
args = parser.parse_args()
transform = Compose([ToUndirected(), NormalizeFeatures(), LambdaMax(self_loops=1.0)])
rows = [["DecoupledGNN"], ["PyG GCNConv"], ["MLP"]]
figure, axes = plt.subplots(
    1, len(args.datasets), figsize=(8, 3), layout="constrained", squeeze=False
)
for dataset, ax in zip(args.datasets, axes[0], strict=True):
    data = transform(
        (Actor(args.root / "actor") if dataset == "Actor" else WebKB(args.root, dataset))[0]
    )
    for row in rows:
        scores = evaluate_splits(
            f"{dataset}/{row[0]}", partial(run, row[0], data), CANDIDATES, args
        )
        row += summary(scores)
        for score in scores if row is rows[0] else ():
            plot.response(score.model.prop, lambda_max=data.lambda_max, ax=ax)
    ax.set_title(f"{dataset}: a curve for each split")
print_table(["Model", *(f"{d}, {part}" for d in args.datasets for part in ("val.", "test"))], rows)
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "heterophily.png", dpi=110)
