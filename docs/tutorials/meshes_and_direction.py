# %% [markdown]
# # Meshes and directed graphs
#
# Every filter works on any Laplacian with real eigenvalues. This tutorial uses two that PyG's
# layers do not offer: the Laplacian of a surface, and one that keeps the direction of edges.
#
# ## A mesh
#
# We build a torus out of triangles. `FaceToCotangent` turns the triangles into weighted edges, and
# gives each node a *mass*, which is its share of the surface's area. With those, a filter depends
# on the shape of the surface, and hardly on how it was cut into triangles.

# %%
import matplotlib.pyplot as plt
import torch
from torch_geometric.data import Data

from pyg_spectral import Eigenbasis, Graph, filters, plot
from pyg_spectral.nn import FilterProp, ResidualGNN
from pyg_spectral.transforms import AddEigenbasis, FaceToCotangent

torch.manual_seed(0)
torch.set_num_threads(1)  # on so small a graph, more threads only wait for each other
rings, sides = 60, 24
node = torch.arange(rings * sides).view(rings, sides)
around, across = (2 * torch.pi * part for part in (node // sides / rings, node % sides / sides))
radius = 1 + 0.45 * across.cos()
pos = torch.stack([radius * around.cos(), radius * around.sin(), 0.45 * across.sin()], -1)
ahead, beside, opposite = node.roll(1, 0), node.roll(1, 1), node.roll((1, 1), (0, 1))
face = torch.stack([node, ahead, opposite, node, opposite, beside]).view(2, 3, -1)
mesh = FaceToCotangent()(Data(pos=pos.view(-1, 3), face=torch.cat(list(face), 1)))

# %% [markdown]
# Pass the mesh to a layer as a `Graph`, because a plain `edge_index` cannot carry the masses. With
# `normalization="rw"`, the filter `Heat(t)` is then the flow of heat along the surface for a time
# $t$. The total amount of heat stays the same.

# %%
hot_spot = (mesh.pos[:, :1] > 1.3).float()
warm = FilterProp(filters.Heat(0.2), normalization="rw")(hot_spot, Graph.from_data(mesh))
torch.testing.assert_close(mesh.lumped_mass @ warm, mesh.lumped_mass @ hot_spot, rtol=1e-3, atol=0)

basis = Eigenbasis.from_data(AddEigenbasis(20, normalization="rw")(mesh))
figure, axes = plt.subplots(1, 3, figsize=(10, 2.8), layout="constrained")
plot.signal(hot_spot, pos=mesh.pos, face=mesh.face, ax=axes[0]).set_title("A hot spot")
plot.signal(warm, pos=mesh.pos, face=mesh.face, ax=axes[1]).set_title("After diffusion")
plot.eigenvector(basis, 9, pos=mesh.pos, face=mesh.face, ax=axes[2])
plt.show()

# %% [markdown]
# The third picture is one of the surface's modes, with its frequency.
#
# ## A directed graph
#
# In the next graph, only the direction of the edges says anything. There are three classes of
# nodes. Edges run from class 0 to class 1, from 1 to 2, and from 2 back to 0. We know the class of
# one node in ten, and want the others.

# %%
y = torch.arange(300) % 3
follows = y[None, :] == (y[:, None] + 1) % 3
edge_index = (follows & (torch.rand(300, 300) < 0.04)).nonzero().T
known = torch.arange(300) < 30

# %% [markdown]
# The *magnetic* Laplacian makes each edge two-way, and keeps its direction as a complex phase. The
# *charge* `q` sets the size of that phase. At `q=0` the direction is lost.
#
# Each node has a complex value in this Laplacian's lowest mode. At `q=1/3`, each edge turns that
# value by a third of a circle, so the three classes come apart.

# %%
figure, axes = plt.subplots(1, 2, figsize=(7, 3.2), layout="constrained", sharex=True, sharey=True)
for ax, q in zip(axes, (0.0, 1 / 3), strict=True):
    lowest = Eigenbasis.from_graph(edge_index, num_nodes=300, q=q).vectors[:, 0]
    ax.scatter(lowest.real, lowest.imag, c=y, s=10, cmap="brg")
    ax.set(title=f"q = {q:.2f}", xlabel="real part", ylabel="imaginary part", aspect="equal")
    ax.locator_params(nbins=4)
plt.show()

# %% [markdown]
# You rarely know the charge that fits a graph so well, but a model can work with the usual 0.25. It
# takes `q` in the same way, and still returns real numbers. Its input here is the known labels. In
# each training step we hide half of them, and ask the model for those.

# %%
labels = torch.nn.functional.one_hot(y).float()
accuracy = {}
for q in (0.0, 0.25):
    model = ResidualGNN(3, 16, num_layers=2, out_channels=3, filter=filters.Chebyshev(3), q=q)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(150):
        shown = known & (torch.rand(300) < 0.5)
        out, asked = model(labels * shown[:, None], edge_index), known & ~shown
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(out[asked], y[asked]).backward()
        optimizer.step()
    predicted = model(labels * known[:, None], edge_index).argmax(1)
    accuracy[q] = (predicted == y)[~known].float().mean()
    print(f"q = {q}: {accuracy[q]:.0%} of the other nodes are right")
assert accuracy[0.25] > accuracy[0.0]

# %% [markdown]
# [Directed graphs, signs and meshes](../../laplacians/) has the definitions, and also covers
# negative weights. [Results](../../results/#direction) compares magnetic filters with other layers
# on real graphs.
