"""Draw the manual's pictures: reach, a signal's spectrum, and what each generation learns."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch_geometric.utils import grid

from pyg_spectral import Eigenbasis, filters, plot

from common import planetoid
from compare import layer_and_graph
from recipe import TwoLayers, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", type=Path, default="data", help="Planetoid's folder")
parser.add_argument("--out", type=Path, default="runs")
parser.add_argument("--epochs", type=int, default=200)
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)


def panels(count: int, height: float = 3.0) -> tuple[plt.Figure, list[plt.Axes]]:
    return plt.subplots(1, count, figsize=(10.5, height), layout="constrained")


edge_index, pos = grid(15, 15)
edge_index = edge_index[:, (pos[edge_index[0]] - pos[edge_index[1]]).abs().sum(1) == 1]
basis, node = Eigenbasis.from_graph(edge_index), 5 * 15 + 5

figure, axes = panels(3)
free = filters.Free(224, init=torch.randn(225))
plot.impulse_response(free, node, edge_index, basis=basis, pos=pos, ax=axes[0])
axes[0].set_title("v1 with a random θ: everywhere")
for ax, degree in zip(axes[1:], (2, 4), strict=True):
    plot.impulse_response(filters.Monomial(degree), node, edge_index, pos=pos, ax=ax)
    ax.set_title(f"v2 of degree {degree}: {degree} hops")
figure.savefig(args.out / "reach.png", dpi=100)

figure, axes = panels(3)
plot.eigenvector(basis, 3, edge_index, pos=pos, ax=axes[0])
x = 3 * basis.vectors[:, 3] + 0.1 * torch.randn(225)
plot.signal(x, edge_index, pos=pos, ax=axes[1]).set_title("That eigenvector, with noise")
plot.spectrum(x, basis, ax=axes[2]).set_title("Its spectrum")
figure.savefig(args.out / "spectrum.png", dpi=100)

figure, axes = panels(4, 2.8)
data = planetoid("Cora", args.root)
for name, ax in zip(("v1", "v2", "v3", "GCN"), axes, strict=True):
    _, make, graph = layer_and_graph(name, data)
    model = TwoLayers(make, data)
    train(model, data.x.to_sparse_csr(), (graph,), data, args.epochs)
    plot.response(model, basis=graph if name == "v1" else None, ax=ax)
    ax.set_title(f"{name}: {type(model.conv1).__name__}".removeprefix("GCN: "))
figure.savefig(args.out / "cora.png", dpi=100)
