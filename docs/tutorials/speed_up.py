# %% [markdown]
# # Speed up an existing model
#
# You have a model that is built on PyG's layers. In this tutorial you convert it with one line,
# check that its results stay the same, and time it on your own machine.
#
# We start with a random graph, and with PyG's own three-layer GCN.

# %%
import copy
import time

import matplotlib.pyplot as plt
import torch
from torch_geometric.nn import GCN, GCNConv
from torch_geometric.utils import to_undirected

from pyg_spectral import convert

torch.manual_seed(0)
num_nodes = 10_000
edge_index = to_undirected(torch.randint(num_nodes, (2, 50_000)))
x, y = torch.randn(num_nodes, 64), torch.randint(8, (num_nodes,))
original = GCN(64, 64, num_layers=3, out_channels=8)

# %% [markdown]
# ## Convert it
#
# `convert` changes a model in place. We convert a copy here, only so that we can compare the two.
# With `verbose=True` it says what it did to each layer.

# %%
converted = convert(copy.deepcopy(original), verbose=True)

# %% [markdown]
# The model has the same parameters as before, so your checkpoints and your optimizer still work.
# Its output differs only by rounding. The first call on a machine takes a few seconds, because it
# compiles the kernel.

# %%
difference = (converted(x, edge_index) - original(x, edge_index)).abs().max().item()
print(f"The largest difference is {difference:.0e}.")
assert difference < 1e-4

# %% [markdown]
# ## Time it
#
# PyG builds one message for each edge, and normalises the graph again in every layer. A converted
# layer prepares the graph once, and then multiplies by it as a sparse matrix.


# %%
def step_time(model):
    """The milliseconds that one forward and backward pass takes."""
    start = time.perf_counter()
    torch.nn.functional.cross_entropy(model(x, edge_index), y).backward()
    return 1000 * (time.perf_counter() - start)


# The two take turns, so that a busy moment on the machine slows both.
rounds = torch.tensor([[step_time(original), step_time(converted)] for _ in range(9)])
figure, ax = plt.subplots(figsize=(6, 1.8), layout="constrained")
bars = ax.barh(["PyG", "Converted"], rounds.median(0).values, color=["0.6", "C0"])
ax.bar_label(bars, fmt=" %.0f")
ax.set(xlabel="milliseconds for a training step")
ax.margins(x=0.1)
plt.show()

# %% [markdown]
# ## When it raises an error
#
# On a few inputs, PyG's layers return a wrong result without saying so. For example, a layer with
# `cached=True` goes on using the first graph that it saw. A converted layer stops at such a call,
# because it will neither repeat the fault nor change your numbers without telling you.

# %%
conv = convert(GCNConv(64, 8, cached=True))
conv(x, edge_index)
another_graph = edge_index[:, ::2]
try:
    conv(x, another_graph)
except ValueError as error:
    print(error)

# %% [markdown]
# To get the result that the layer's formula gives, convert with `strict=False`.

# %%
print(convert(conv, strict=False)(x, another_graph).shape)

# %% [markdown]
# [Coming from PyG](../../migrating/) lists the layers that `convert` handles, and every case in
# which results differ. [Performance](../../performance/) says what to expect on other graphs.
