# %% [markdown]
# # From the Fourier transform to GCN
#
# GCN is the last of four steps that begin with the Fourier transform of a graph. We take each step
# on a graph of six nodes, where every number can be checked, and then train all four layers on a
# real graph.
#
# ## The graph Fourier transform
#
# The Laplacian is $L = D - A$, the degrees minus the adjacency matrix. Its eigenvectors are the
# graph's *modes*, and its eigenvalues are their *frequencies*.

# %%
import matplotlib.pyplot as plt
import torch
from torch_geometric.datasets import KarateClub
from torch_geometric.utils import to_undirected

from pyg_spectral import Eigenbasis, filters, plot
from pyg_spectral.nn import ChebConv, FilterProp, FourierConv, GCNConv, PolyConv

edge_index = to_undirected(torch.tensor([[0, 0, 1, 1, 2, 3, 3], [1, 4, 2, 4, 3, 4, 5]]))
pos = torch.tensor([[0, 0.5], [1, 0], [2, 0], [2, 1], [1, 1], [3, 1]])
basis = Eigenbasis.from_graph(edge_index, normalization=None)

figure, axes = plt.subplots(2, 3, figsize=(9, 3.6), layout="constrained")
for mode, ax in enumerate(axes.flat):
    plot.eigenvector(basis, mode, edge_index, pos=pos, ax=ax)
plt.show()

# %% [markdown]
# The mode of frequency zero is constant. The higher the frequency, the more a mode differs between
# neighbours.
#
# Put the modes into the columns of a matrix $U$. The Fourier transform $U^T x$ says how much of
# each mode a signal $x$ contains, and multiplying by $U$ gives the signal back.

# %%
x = torch.tensor([1.0, 0, 0, 0, 0, 0])  # an impulse on the leftmost node
spectrum = basis.gft(x)
print(spectrum.abs())
torch.testing.assert_close(basis.igft(spectrum), x)

# %% [markdown]
# ## v1: a number for each frequency
#
# To *filter* a signal, transform it, multiply each frequency $\lambda$ by a number $g(\lambda)$,
# and transform it back. The first generation learns those numbers freely. Here we choose them
# ourselves: we keep the three lowest frequencies and drop the rest.

# %%
theta = torch.tensor([1.0, 1, 1, 0, 0, 0])
print(basis.igft(theta * spectrum))

# %% [markdown]
# The impulse has reached every node. That is the trouble with v1: it is not local, it needs all of
# $U$, and its numbers belong to this one graph.
#
# ## v2: a polynomial
#
# If $g$ is a polynomial, the eigenvectors drop out, because $U g(\Lambda) U^T = g(L)$. Take
# $g(\lambda) = \lambda^2$. Filtering in the basis then gives the same as multiplying twice by $L$,
# which is what `FilterProp` does.

# %%
square = FilterProp(filters.Monomial(2, init=[0, 0, 1], learnable=False), normalization=None)
matrix = square(torch.eye(6), edge_index)
print(matrix)
torch.testing.assert_close(matrix @ x, basis.igft(basis.values**2 * spectrum))

# %% [markdown]
# Look at the zeros in the corners. The first and last nodes are three hops apart, and a polynomial
# of degree 2 reaches only two hops.
#
# ## v3: Chebyshev's polynomials
#
# From here on we use the normalised Laplacian, whose frequencies lie between 0 and 2. High powers
# of $\lambda$ are huge at one end of that range and look alike, which makes them hard to train.
# Chebyshev's polynomials can build the same filters, but they all stay between −1 and 1. ChebNet
# uses them, and gives each one its own weight matrix.

# %%
figure, axes = plt.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
for ax, family in zip(axes, (filters.Monomial, filters.Chebyshev), strict=True):
    for degree, coefficients in enumerate(torch.eye(5)):
        plot.response(family(4, init=coefficients), label=f"degree {degree}", ax=ax)
    ax.set_title(family.__name__)
axes[1].get_legend().remove()
plt.show()

# %% [markdown]
# ## GCN: one fixed filter
#
# GCN goes down to degree 1, and no longer learns the filter at all. It applies
# $g(\lambda) = 1 - \lambda$ to the graph with self loops, and learns only a weight matrix.

# %%
gcn = GCNConv(6, 6, bias=False)
torch.nn.init.eye_(gcn.lin.weight)
one_minus_lambda = FilterProp(filters.Monomial(1, init=[1, -1]))
torch.testing.assert_close(
    gcn(torch.eye(6), edge_index), one_minus_lambda(torch.eye(6), edge_index)
)

# %% [markdown]
# ## All four on a real graph
#
# Zachary's karate club has 34 members in four communities, and one member of each is labelled.
# Every layer is called with the features and the graph, except that `FourierConv` takes the graph's
# eigenbasis.

# %%
torch.manual_seed(0)
data = KarateClub()[0]
basis = Eigenbasis.from_graph(data.edge_index)
generations = {
    "v1": lambda i, o: FourierConv(i, o, filters.Free.like(basis)),
    "v2": lambda i, o: PolyConv(i, o, degree=2),
    "v3": lambda i, o: ChebConv(i, o, K=3),
    "GCN": GCNConv,
}

figure, axes = plt.subplots(1, 4, figsize=(11, 2.8), layout="constrained")
for ax, (name, layer) in zip(axes, generations.items(), strict=True):
    first, second = layer(34, 16), layer(16, 4)
    graph = basis if name == "v1" else data.edge_index
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        out = second(first(data.x, graph).relu(), graph)
        torch.nn.functional.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    accuracy = (out.argmax(1) == data.y)[~data.train_mask].float().mean()
    plot.response(first, basis=basis if name == "v1" else None, ax=ax)
    ax.set_title(f"{name}: {accuracy:.0%} right")
plt.show()

# %% [markdown]
# The curves are the filters of each model's first layer. `ChebConv` has one curve for each output
# channel. It also has a weight matrix for the node's own features, with which it can memorise four
# labels without using the graph. A test this small cannot rank the layers, so see
# [Results](../../results/) for that. [From Fourier to GCN](../../theory/) has the derivations, and
# says what each layer costs.
