"""A node attribute for a `Batch`, computed graph by graph."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.utils import cumsum

from pyg_spectral.graph.edges import Edges


def for_each_graph(compute: Callable[[Edges], Tensor], edges: Edges, data: Batch) -> Tensor:
    """The rows that `compute` gives each graph, in the order of the batch's nodes."""
    index, weight = edges.edge_index.long(), edges.edge_weight
    owner, other = data.batch[index]
    if not torch.equal(owner, other):
        raise ValueError("An edge joins two graphs of this batch. Give both its ends one 'batch'.")
    sizes, counts = (t.bincount(minlength=data.num_graphs) for t in (data.batch, owner))
    place = data.batch.argsort(stable=True).argsort()
    local = place[index] - cumsum(sizes)[owner]
    rows = [
        compute(Edges(local[:, own], None if weight is None else weight[own], size))
        for own, size in zip(
            owner.argsort(stable=True).split(counts.tolist()), sizes.tolist(), strict=True
        )
    ]
    return torch.cat(rows)[place]


def rebatched(data: Batch, name: str) -> Batch:
    """The same batch, whose `to_data_list` also splits a node attribute that was added to it."""
    try:
        graphs = data.to_data_list()
    except RuntimeError:  # it was put together by hand or has lost edges, so it never splits
        return data
    sizes = data.batch.bincount(minlength=data.num_graphs).tolist()
    for graph, rows in zip(graphs, data[name].split(sizes), strict=True):
        graph[name] = rows
    return Batch.from_data_list(graphs).update(data)
