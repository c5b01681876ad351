"""Learn five filters on a 100 × 100 grid from 25 images, and test them on 25 others.

The task is BernNet's (He et al., 2021). The error is the sum of squares inside the mask,
averaged over the images.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.io
import torch
from torch import Tensor

from pyg_spectral import Eigenbasis, filters
from pyg_spectral.nn import FilterProp

from common import existing, print_table

RESPONSES = {
    "low": lambda x: torch.exp(-10 * x**2),
    "high": lambda x: 1 - torch.exp(-10 * x**2),
    "band": lambda x: torch.exp(-10 * (x - 1) ** 2),
    "rejection": lambda x: 1 - torch.exp(-10 * (x - 1) ** 2),
    "comb": lambda x: torch.sin(torch.pi * x).abs(),
}


def exact_targets(edge_index: Tensor, images: Tensor, cache: Path) -> Tensor:
    """`[responses, nodes, images]`. The full basis takes minutes, so the result is kept."""
    if not cache.exists():
        print(f"Solving for all {len(images):,} modes, once.")
        basis = Eigenbasis.from_graph(edge_index, self_loops=None, dtype=torch.float64)
        gains = torch.stack([response(basis.values) for response in RESPONSES.values()])
        partial = cache.with_suffix(".partial")
        torch.save(basis.igft(gains[..., None] * basis.gft(images)), partial)
        partial.replace(cache)
    return torch.load(cache)


def learn(
    degree: int, edge_index: Tensor, images: Tensor, targets: Tensor, mask: Tensor, steps: int
) -> float:
    layer = FilterProp(filters.Chebyshev(degree), self_loops=None)

    def error(chosen: slice) -> Tensor:
        return (
            mask * (layer(images[:, chosen], edge_index) - targets[:, chosen])
        ).square().sum() / 25

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = error(slice(0, 25))
        loss.backward()
        return loss

    # Images are mostly smooth, so the loss is a long narrow valley: L-BFGS follows it, Adam crawls.
    optimizer = torch.optim.LBFGS(
        layer.parameters(), max_iter=steps, tolerance_change=1e-12, line_search_fn="strong_wolfe"
    )
    optimizer.step(closure)
    return error(slice(25, 50)).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default="data", help="holds 2Dgrid/raw/2Dgrid.mat")
    parser.add_argument("--degrees", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--side", type=int, default=100, help="crop the images, for a quick run")
    args = parser.parse_args()

    grid = scipy.io.loadmat(existing(args.root / "2Dgrid" / "raw" / "2Dgrid.mat"))
    nodes = np.arange(10_000).reshape(100, 100)[: args.side, : args.side].flatten()
    edge_index = torch.from_numpy(np.stack(grid["A"][nodes][:, nodes].nonzero()))
    images, mask = torch.from_numpy(grid["F"][nodes]), torch.from_numpy(grid["mask"][nodes])
    targets = exact_targets(edge_index, images, args.root / "2Dgrid" / f"targets-{args.side}.pt")
    rows = []
    for degree in args.degrees:
        errors = [
            learn(degree, edge_index, images.float(), y.float(), mask, args.steps) for y in targets
        ]
        rows.append([degree, *(f"{error:.3g}" for error in errors)])
    print_table(["Degree", *RESPONSES], rows)


if __name__ == "__main__":
    main()
