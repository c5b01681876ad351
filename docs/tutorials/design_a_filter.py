# %% [markdown]
# # Design and learn a filter
#
# A filter is a function $g(\lambda)$ that says how much of each frequency to keep. In this tutorial
# you remove noise from a signal in three ways: with a ready-made filter, with one that you write,
# and with one that is learned from examples.
#
# The graph joins random points to their nearest neighbours. The clean signals are waves of one
# wavelength that run in random directions.

# %%
import matplotlib.pyplot as plt
import torch
from torch_geometric.utils import to_undirected

from pyg_spectral import Eigenbasis, filters, plot
from pyg_spectral.nn import FilterProp

torch.manual_seed(0)
torch.set_num_threads(1)  # on so small a graph, more threads only wait for each other
pos = torch.rand(800, 2)
neighbours = torch.cdist(pos, pos).topk(11, largest=False).indices[:, 1:]
edge_index = to_undirected(
    torch.stack([torch.arange(800).repeat_interleave(10), neighbours.flatten()])
)


def examples(count):
    """Noisy signals and their clean versions, each as `[nodes, count]`."""
    direction = torch.nn.functional.normalize(torch.randn(2, count), dim=0)
    clean = torch.sin(25 * pos @ direction + 2 * torch.pi * torch.rand(count))
    return clean + torch.randn_like(clean), clean


noisy, clean = examples(100)  # for testing only

# %% [markdown]
# ## Look at the spectrum
#
# The spectrum shows which frequencies a signal contains. The waves lie in a band around 0.3, while
# the noise is spread over all modes. So a good filter keeps that band and little else. The spike at
# 1 is there because many modes share that frequency.

# %%
basis = Eigenbasis.from_graph(edge_index)
figure, axes = plt.subplots(1, 2, figsize=(9, 2.6), layout="constrained", sharey=True)
for ax, name, signals in zip(axes, ("Noisy", "Clean"), examples(32), strict=True):
    plot.spectrum(signals, basis, ax=ax).set_title(name)
plt.show()

# %% [markdown]
# ## Use a ready-made filter
#
# `FilterProp` applies a filter without the eigenbasis, so it also works on very large graphs. It
# replaces $g$ with a polynomial that is close enough, and chooses the degree by itself.

# %%
heat = FilterProp(filters.Heat(3.0))
print(f"The polynomial has degree {heat.num_hops}.")

# %% [markdown]
# ## Write your own
#
# A new filter needs only a `forward` that maps eigenvalues to gains. Numbers that you `register`
# as learnable become its parameters.


# %%
class Bump(filters.Filter):
    def __init__(self, centre, width):
        super().__init__()
        self.register("centre", centre, learnable=True)
        self.register("width", width, learnable=True)

    def forward(self, eigenvalues):
        return torch.exp(-(((eigenvalues - self.centre) / self.width) ** 2))


bump = FilterProp(Bump(centre=0.3, width=0.3))

# %% [markdown]
# ## Learn one of any shape
#
# If you do not know the shape, use a polynomial whose coefficients are all free. We train it and
# the bump in the same way, with new examples at each step.

# %%
free = FilterProp(filters.Chebyshev(20))
for layer in (bump, free):
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.003)
    for _ in range(300):
        inputs, targets = examples(32)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(layer(inputs, edge_index), targets).backward()
        optimizer.step()

layers = {"Heat": heat, "Bump": bump, "Chebyshev": free}
figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
for name, layer in layers.items():
    plot.response(layer, label=name, ax=ax)
plt.show()

# %% [markdown]
# Both learned filters have found the band. This graph has no frequency above 1.3, so it does not
# matter what the polynomial does beyond that.
#
# Here is what each filter does to a signal that it has not seen. The titles give the mean squared
# error over all the test signals.

# %%
results = {"Noisy": noisy} | {name: f(noisy, edge_index).detach() for name, f in layers.items()}
errors = {name: (result - clean).square().mean() for name, result in results.items()}
figure, axes = plt.subplots(1, 4, figsize=(12, 2.8), layout="constrained")
for ax, (name, result) in zip(axes, results.items(), strict=True):
    plot.signal(result[:, 0], edge_index, pos=pos, ax=ax).set_title(f"{name}: {errors[name]:.2f}")
plt.show()
assert errors["Chebyshev"] < errors["Heat"] < errors["Noisy"]

# %% [markdown]
# To use a filter in a network, give it to `FilterConv`, which adds a weight matrix. The
# [gallery](../gallery/) shows every built-in filter, and [Filters](../../filters/) helps you
# choose.
