"""Smooth a noisy mesh by heat diffusion, and draw its heat kernel signatures."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch_geometric.data import Data

from pyg_spectral import Eigenbasis, Graph, filters, plot
from pyg_spectral.nn import FilterProp
from pyg_spectral.transforms import AddEigenbasis, FaceToCotangent

from common import existing, read_mesh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", type=Path, default=Path("data"))
parser.add_argument("--mesh", default="spot_low_resolution.obj", help="a file in meshes/raw")
parser.add_argument("--out", type=Path, default=Path("."), help="the folder for mesh.png")
args = parser.parse_args()

torch.manual_seed(0)
mesh = FaceToCotangent()(read_mesh(existing(args.root / "meshes" / "raw" / args.mesh)))
area = float(mesh.lumped_mass.sum())  # times scale with it
noise = 0.004 * area**0.5 * torch.randn_like(mesh.pos)
noisy = FaceToCotangent()(Data(pos=mesh.pos + noise, face=mesh.face))
heat = FilterProp(filters.Heat(1e-4 * area), normalization="rw")
smoothed = FaceToCotangent()(Data(pos=heat(noisy.pos, Graph.from_data(noisy)), face=mesh.face))


def curvature(surface: Data) -> torch.Tensor:
    """The Laplace–Beltrami operator turns positions into twice the mean curvature's normal."""
    laplacian = FilterProp(filters.Monomial(1, init=[0, 1], learnable=False), normalization="rw")
    return laplacian(surface.pos, Graph.from_data(surface)).norm(dim=1) / 2


basis = Eigenbasis.from_data(AddEigenbasis(64, normalization="rw")(mesh))
times = [0.003 * area, 0.03 * area]
panels = {
    "Mean curvature, noisy": (noisy, curvature(noisy)),
    "Mean curvature, smoothed": (smoothed, curvature(smoothed)),
}
for time, signature in zip(times, basis.diagonal(filters.Heat(times)).T, strict=True):
    panels[f"Heat kernel signature, t = {time:.2g}"] = mesh, signature

figure, axes = plt.subplots(1, 4, figsize=(15, 3.6), layout="constrained")
for ax, (title, (surface, values)) in zip(axes, panels.items(), strict=True):
    plot.signal(values, pos=surface.pos.flip(1), face=mesh.face, ax=ax).set_title(title)
for ax in axes[:2]:
    ax.collections[0].set_clim(0, curvature(noisy).quantile(0.95))
figure.savefig(args.out / "mesh.png", dpi=90)
for name, surface in (("clean", mesh), ("noisy", noisy), ("smoothed", smoothed)):
    print(f"Median curvature, {name}: {curvature(surface).median():.2f}")
print(f"Wrote {args.out / 'mesh.png'}")
