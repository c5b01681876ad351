# %% [markdown]
# # From one machine to many
#
# When a graph is too large to train on in one piece, there are three ways forward: precompute the
# filtering, sample neighbourhoods, or spread the nodes over several processes. This tutorial tries
# each on a small graph, where we can check it against the result for the whole graph.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_module, distribute_tensor
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph, to_undirected

from pyg_spectral import Graph, filters
from pyg_spectral.nn import FilterProp, GCNConv, ResidualGNN, TermProp
from pyg_spectral.transforms import AddChebyshevTerms, AddFullDegree

torch.manual_seed(0)
data = Data(torch.randn(2000, 16), to_undirected(torch.randint(2000, (2, 10_000))))
scratch, errors = tempfile.TemporaryDirectory(), {}

# %% [markdown]
# ## Precompute the filtering
#
# This suits a model that filters its input once, and then treats each node by itself. Any
# polynomial filter is a weighted sum of a few *terms*, and the terms do not change in training.
# `AddChebyshevTerms` writes them to disk once. After that, a batch reads only its own rows and
# needs no graph, while the filter can still learn.

# %%
terms = AddChebyshevTerms(10, path=Path(scratch.name) / "terms")(data).terms
batch, filter = torch.arange(64), filters.GPR(10)
whole = FilterProp(filter)(data.x, data.edge_index)
errors["Precomputed terms"] = TermProp(filter)(terms[batch]) - whole[batch]

# %% [markdown]
# ## Sample neighbourhoods
#
# This suits a model of several layers that each reach a hop or two. There is a trap. A node at the
# edge of a sample has lost neighbours, so its degree is too small. GCN divides by degrees, and
# gives a different result even if the sample holds every neighbour of the batch.

# %%
conv = GCNConv(16, 8)
whole = conv(data.x, data.edge_index)
nodes, edges, seeds, _ = k_hop_subgraph(batch, 1, data.edge_index, relabel_nodes=True)
errors["Sample, its own degrees"] = conv(data.x[nodes], edges)[seeds] - whole[batch]

# %% [markdown]
# The cure is to give the sample the degrees that its nodes have in the full graph.

# %%
sample = Graph(edges, degree=AddFullDegree()(data).full_degree[nodes])
errors["Sample, true degrees"] = conv(data.x[nodes], sample)[seeds] - whole[batch]

# %% [markdown]
# With one of PyG's loaders, `convert` does that for you, and the training loop stays as it is:
#
# ```python
# loader = convert(NeighborLoader(data, num_neighbors=[-1], batch_size=64), model=conv)
# ```
#
# ## Spread the nodes over processes
#
# This suits a model that filters in every layer, at any degree. Each process holds the whole graph,
# but only its share of the features. You pass the features as a `DTensor`, which is torch's type
# for a tensor that is split between processes, and the layers exchange what they need.

# %%
model = ResidualGNN(16, 32, num_layers=2, out_channels=4, filter=filters.GPR(5))
whole, output = model(data.x, data.edge_index), torch.zeros(2000, 4).share_memory_()


def work(rank, processes):
    torch.set_num_threads(1)
    meeting_point = (Path(scratch.name) / "group").as_uri()
    dist.init_process_group("gloo", meeting_point, rank=rank, world_size=processes)
    mesh = init_device_mesh("cpu", (processes,))

    x = distribute_tensor(data.x, mesh, [Shard(0)])  # each process keeps half of the rows
    out = distribute_module(model, mesh)(x, data.edge_index)

    output.chunk(processes)[rank].copy_(out.to_local().detach())
    dist.barrier()


# "fork" lets the processes share this script's variables. Windows does not have it.
torch.multiprocessing.start_processes(work, (2,), nprocs=2, start_method="fork")
errors["Two processes"] = output - whole

# %% [markdown]
# ## How exact are they?
#
# All three ways give the whole graph's result up to rounding. The sample that uses its own degrees
# does not.

# %%
largest = {name: error.abs().max().item() for name, error in errors.items()}
figure, ax = plt.subplots(figsize=(7, 2.2), layout="constrained")
ax.barh(list(largest), list(largest.values()))
ax.set(xscale="log", xlim=(1e-9, 100), xlabel="largest difference from the whole graph's result")
ax.invert_yaxis()
plt.show()
scratch.cleanup()
assert [error < 1e-4 for error in largest.values()] == [True, False, True, True]

# %% [markdown]
# ## Several machines
#
# For real work, let `torchrun` start the processes. `examples/distributed.py` is a complete
# training script with checkpoints. Run this on each of two machines, with `--work` on a file system
# that both can see:
#
# ```sh
# torchrun --nnodes 2 --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint FIRST_MACHINE:29400 \
#     examples/distributed.py --full-batch --work runs/distributed
# ```
#
# [Large graphs](../../large-graphs/) helps you choose between the three ways, and gives their
# limits.
