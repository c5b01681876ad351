"""Every learnable basis on the citation graphs' public split, beside PyG's GCN and APPNP."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral import filters
from pyg_spectral.nn import DecoupledGNN

from baselines import APPNP, GCN, UNUSED
from common import CITATION_GRAPHS, planetoid, print_table
from study import Score, Settings, evaluate, fit_nodes, summary, task_parser

BASES = "Monomial", "GPR", "Chebyshev", "ChebyshevInterpolant", "Bernstein", "Jacobi", "Spline"
SHARED = {"epochs": 200, "lr": 0.03, "filter_lr": 1e-3}
CANDIDATES = [
    SHARED | {"alpha": 0.1, "input_dropout": 0.5, "filter_dropout": 0.5, "weight_decay": 5e-4},
    SHARED | {"alpha": 0.1, "input_dropout": 0.8, "filter_dropout": 0.0, "weight_decay": 5e-4},
    SHARED | {"alpha": 0.2, "input_dropout": 0.5, "filter_dropout": 0.0, "weight_decay": 2e-3},
]


def appnp_response(alpha: float, eigenvalues: Tensor) -> Tensor:
    step = (1 - alpha) * (1 - eigenvalues)
    return alpha * sum(step**k for k in range(10)) + step**10


def build(name: str, data: Data, settings: Settings) -> torch.nn.Module:
    features, classes = data.num_features, int(data.y.max()) + 1
    if name == "PyG GCNConv":
        return GCN(features, 64, classes, 0.5, settings["input_dropout"])
    sizes = features, 64, 2, classes, 0.5
    rates = {key: settings[key] for key in ("input_dropout", "filter_dropout")}
    if name == "PyG APPNP":
        return APPNP(*sizes, filter=UNUSED, alpha=settings["alpha"], **rates)
    filter = getattr(filters, name)(10, init=partial(appnp_response, settings["alpha"]))
    return DecoupledGNN(*sizes, filter=filter, degree=10, **rates)


def run(name: str, data: Data, x: Tensor, settings: Settings, seed: int) -> Score:
    return fit_nodes(build(name, data, settings), (x, data.edge_index), data, None, settings)


args = task_parser(__doc__, CITATION_GRAPHS, runs=10).parse_args()
rows = [[name] for name in (*BASES, "PyG GCNConv", "PyG APPNP")]
for dataset in args.datasets:
    data = planetoid(dataset, args.root)
    x = data.x.to_sparse_csr()
    for row in rows:
        # A step in the weight of λ¹⁰ moves the response a thousandfold.
        candidates = [c | {"filter_lr": 1e-6} if row[0] == "Monomial" else c for c in CANDIDATES]
        scores = evaluate(f"{dataset}/{row[0]}", partial(run, row[0], data, x), candidates, args, 2)
        row += summary(scores)
print_table(["Filter", *(f"{d}, {part}" for d in args.datasets for part in ("val.", "test"))], rows)
