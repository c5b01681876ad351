"""Every learnable basis on the citation graphs' public split, beside PyG's GCN and APPNP."""

import statistics
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral import filters
from pyg_spectral.nn import DecoupledGNN

from baselines import APPNP, GCN, UNUSED
from common import planetoid, print_table
from study import Score, Settings, TaskParser, evaluate, fit_nodes, summary

BASES = "Monomial", "GPR", "Chebyshev", "ChebyshevInterpolant", "Bernstein", "Jacobi", "Spline"
BASELINES = "PyG GCNConv", "PyG APPNP"
USUAL = {"epochs": 200, "lr": 0.03, "filter_lr": 1e-3, "alpha": 0.1, "weight_decay": 5e-4}
USUAL |= {"input_dropout": 0.5, "dropout": 0.5, "filter_dropout": 0.0}
HEAVY = USUAL | {"input_dropout": 0.8, "dropout": 0.8}
SHORT = [
    USUAL | {"filter_dropout": 0.5},
    USUAL | {"input_dropout": 0.8},
    USUAL | {"alpha": 0.2, "weight_decay": 2e-3},
]
CANDIDATES = {
    "Cora": [
        *SHORT,
        HEAVY | {"epochs": 400, "weight_decay": 1e-3},
        HEAVY | {"epochs": 600, "weight_decay": 3e-4, "input_dropout": 0.9},
        HEAVY | {"epochs": 800},
    ],
    "CiteSeer": [*SHORT, USUAL | {"alpha": 0.15, "weight_decay": 2e-3}, HEAVY | {"alpha": 0.15}],
    "PubMed": SHORT,
}


def appnp_response(alpha: float, eigenvalues: Tensor) -> Tensor:
    step = (1 - alpha) * (1 - eigenvalues)
    return alpha * sum(step**k for k in range(10)) + step**10


def build(name: str, data: Data, settings: Settings) -> torch.nn.Module:
    features, classes = data.num_features, int(data.y.max()) + 1
    if name == "PyG GCNConv":
        return GCN(features, 64, classes, settings["dropout"], settings["input_dropout"])
    sizes = features, 64, 2, classes, settings["dropout"]
    rates = {key: settings[key] for key in ("input_dropout", "filter_dropout")}
    if name == "PyG APPNP":
        return APPNP(*sizes, filter=UNUSED, alpha=settings["alpha"], **rates)
    filter = getattr(filters, name)(10, init=partial(appnp_response, settings["alpha"]))
    return DecoupledGNN(*sizes, filter=filter, degree=10, **rates)


def run(name: str, data: Data, x: Tensor, settings: Settings, seed: int) -> Score:
    return fit_nodes(build(name, data, settings), (x, data.edge_index), data, None, settings)


args = TaskParser(__doc__, CANDIDATES, runs=10, models=BASES + BASELINES).parse_args()
rows, winners = [[name] for name in args.models], []
for dataset in args.datasets:
    data = planetoid(dataset, args.root)
    x, means = data.x.to_sparse_csr(), {}
    for row in rows:
        name, candidates = row[0], CANDIDATES[dataset]
        if name == "Monomial":  # a step in the weight of λ¹⁰ moves the response a thousandfold
            candidates = [candidate | {"filter_lr": 1e-6} for candidate in candidates]
        scores = evaluate(f"{dataset}/{name}", partial(run, name, data, x), candidates, args, 2)
        row += summary(scores)
        means[name] = [statistics.mean(score[part] for score in scores) for part in (0, 1)]
    if bases := [name for name in means if name in BASES]:
        best = max(bases, key=lambda name: means[name][0])
        winners.append(
            f"{dataset}: {best} is best on validation, and tests at {means[best][1]:.2f}"
        )
print_table(["Filter", *(f"{d}, {part}" for d in args.datasets for part in ("val.", "test"))], rows)
print("", *winners, sep="\n")
