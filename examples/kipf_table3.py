"""Every row of Table 3 in Kipf and Welling, ICLR 2017, with S = D^-½ A D^-½."""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral import filters
from pyg_spectral.nn import ChebConv, FilterConv, GCNConv
from pyg_spectral.transforms import LambdaMax

from common import CITATION_GRAPHS, mean_and_spread, planetoid, print_table
from recipe import TwoLayers, train


class Chebyshev(ChebConv):
    """`ChebConv` of a degree, called with the graph's true λ_max."""

    def __init__(self, in_channels: int, out_channels: int, degree: int) -> None:
        super().__init__(in_channels, out_channels, degree + 1, bias=False)

    def forward(self, x: Tensor, edge_index: Tensor, lambda_max: float) -> Tensor:
        return super().forward(x, edge_index, lambda_max=lambda_max)


def single_parameter(in_channels: int, out_channels: int) -> FilterConv:
    one_plus_s = filters.GPR(1, init=[1, 1], learnable=False)
    return FilterConv(in_channels, out_channels, one_plus_s, self_loops=None, bias=False)


# The layer, and the published accuracy on Cora, CiteSeer and PubMed.
ROWS = {
    "Chebyshev, degree 3": (lambda i, o: Chebyshev(i, o, 3), (79.5, 69.8, 74.4)),
    "Chebyshev, degree 2": (lambda i, o: Chebyshev(i, o, 2), (81.2, 69.6, 73.8)),
    # At λ_max = 2 the first term is -S, and W₁ absorbs the sign.
    "First order, `X W₀ + S X W₁`": (
        lambda i, o: ChebConv(i, o, 2, bias=False),
        (80.0, 68.3, 77.5),
    ),
    "Single parameter, `(I + S) X W`": (single_parameter, (79.2, 69.3, 77.4)),
    "Renormalisation (GCN)": (lambda i, o: GCNConv(i, o, bias=False), (81.5, 70.3, 79.0)),
    "First-order term only, `S X W`": (
        lambda i, o: GCNConv(i, o, add_self_loops=False, bias=False),
        (80.5, 68.7, 77.8),
    ),
    "MLP": (lambda i, o: ChebConv(i, o, 1, bias=False), (55.1, 46.5, 71.4)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", choices=CITATION_GRAPHS, default=CITATION_GRAPHS)
    parser.add_argument("--root", type=Path, default="data", help="Planetoid's folder")
    parser.add_argument("--row", default="", help="only the rows whose name contains this")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    rows = [[label] for label in ROWS if args.row in label]
    for name in args.datasets:
        data = LambdaMax()(planetoid(name, args.root))
        x = data.x.to_sparse_csr()
        for row in tqdm(rows, name, leave=False):
            make, published = ROWS[row[0]]
            graph = (data.edge_index, data.lambda_max)[: 1 + row[0].startswith("Chebyshev")]
            accuracies = []
            for seed in range(args.seeds):
                torch.manual_seed(seed)
                run = train(TwoLayers(make, data), x, graph, data, args.epochs, patience=10)
                accuracies.append(run.accuracy)
            row.append(f"{mean_and_spread(accuracies)} ({published[CITATION_GRAPHS.index(name)]})")
    print(f"Test accuracy over {args.seeds} seeds, and in brackets as published\n")
    print_table(["Propagation", *args.datasets], rows)


if __name__ == "__main__":
    main()
