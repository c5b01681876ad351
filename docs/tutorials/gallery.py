# %% [markdown]
# # Gallery of filters
#
# Each picture shows how much of each frequency $\lambda$ a filter keeps. Low frequencies are
# signals that change little between neighbours. [Filters](../../filters/) has the formulas.

# %%
import matplotlib.pyplot as plt
import torch
from torch_geometric.datasets import KarateClub

from pyg_spectral import Eigenbasis, filters, plot

basis = Eigenbasis.from_graph(KarateClub()[0].edge_index)


def gallery(title_of_each, columns=4):
    rows = -(-len(title_of_each) // columns)
    figure = plt.figure(figsize=(11, 2.3 * rows), layout="constrained")
    for place, (filter, title) in enumerate(title_of_each.items(), 1):
        ax = figure.add_subplot(rows, columns, place)
        plot.response(filter, basis=basis if isinstance(filter, filters.Free) else None, ax=ax)
        ax.set(title=title, ylabel=None)
    plt.show()


# %% [markdown]
# ## Filters with a fixed shape
#
# `Heat`, `PPR`, `Tikhonov` and `BandPass` have a few numbers that you set, or that they learn with
# `learnable=True`. Given a list of numbers, they have one curve for each channel.

# %%
low, high = filters.BandPass(high=1.0, softness=0.1), filters.BandPass(low=1.0, softness=0.1)
gallery(
    {
        filters.Heat([0.5, 2, 8]): "Heat([0.5, 2, 8])",
        filters.PPR([0.05, 0.2, 0.5]): "PPR([0.05, 0.2, 0.5])",
        filters.Tikhonov([0.5, 2, 8]): "Tikhonov([0.5, 2, 8])",
        filters.BandPass(0.5, 1.2): "BandPass(0.5, 1.2)",
        filters.BandPass(0.5, 1.2, softness=0.05): "The same, softness=0.05",
        filters.Function(lambda values: torch.cos(5 * values)): "Function: cos 5λ",
        filters.Bank([low, high]): "Bank of two BandPass",
        filters.Wavelets(scales=3): "Wavelets(scales=3)",
    }
)

# %% [markdown]
# ## Filters that learn their shape
#
# This is how each one starts. `Free` has a number for each mode of one graph, so it is drawn as
# points, here on the karate club.

# %%
polynomials = [
    filters.Monomial,
    filters.GPR,
    filters.Chebyshev,
    filters.ChebyshevInterpolant,
    filters.Bernstein,
    filters.Jacobi,
    filters.Favard,
]
gallery(
    {family(4): f"{family.__name__}(4)" for family in polynomials}
    | {filters.Cayley(2): "Cayley(2)", filters.Spline(8): "Spline(8)"}
    | {filters.Free.like(basis): "Free.like(basis)"}
)

# %% [markdown]
# ## What one coefficient does
#
# All the polynomial families of one degree can form the same filters. They differ in how a single
# coefficient changes the response, and so in how they train. Each curve below has one coefficient
# set to 1 and the others to 0.

# %%
gallery(
    {
        filters.Bank([family(4, init=one) for one in torch.eye(5)]): family.__name__
        for family in polynomials
    }
    | {filters.Bank([filters.Spline(6, init=one) for one in torch.eye(6)]): "Spline"}
)
