"""The degrees that let a sampled subgraph stand for the whole graph."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import degree_table, last_loops, sum_at
from pyg_spectral.graph.symmetry import asymmetric_nodes
from pyg_spectral.kernels.degree_table import (
    EDGE_COUNT,
    INCOMING,
    LOADER_COLUMNS,
    LOOP_COUNT,
    LOOPS,
    STORED_COLUMNS,
)

# Stored datasets depend on this name and on the columns of `full_degree_table`.
DEGREE_ATTR = "full_degree"


def full_degree_table(edges: Edges, dtype: torch.dtype) -> Tensor:
    """`[nodes, 4]`: degree without loops, loop weight, loop count, and edges in all."""
    device, edges = edges.edge_index.device, edges.for_float64()
    source, target = edges.edge_index
    ones = torch.ones_like(source, dtype=torch.float64)
    weight = None if edges.edge_weight is None else edges.edge_weight.detach().double()
    columns = degree_table(source, target, weight, edges.num_nodes, torch.float64)
    return (
        torch.stack([*columns, sum_at(target, ones, edges.num_nodes)], dim=1).to(dtype).to(device)
    )


def loader_table(edges: Edges, dtype: torch.dtype) -> Tensor:
    """That table, with the further columns that `kernels/degree_table.py` names."""
    table, (source, target) = full_degree_table(edges, dtype), edges.edge_index
    directed, last = bool(asymmetric_nodes(edges).any()), table[:, LOOP_COUNT].clamp(max=1)
    if edges.edge_weight is not None:
        last = last_loops(source, target, edges.edge_weight.to(dtype), edges.num_nodes)
    outgoing = (full_degree_table(edges.flipped(), dtype) if directed else table)[:, INCOMING]
    return torch.column_stack([table, last, outgoing, torch.full_like(last, directed)])


def is_sample(data: Data) -> bool:
    """Whether one of PyG's neighbour loaders made this."""
    return "root_n_id" in data or ("n_id" in data and "input_id" in data)


def stored_degree(data: Data) -> Tensor | None:
    if DEGREE_ATTR in data:
        return data[DEGREE_ATTR]
    if is_sample(data):
        raise ValueError(
            "This batch is a sample, and normalising it by its own degrees gives wrong results. "
            "Call pyg_spectral.convert(loader), or apply transforms.AddFullDegree to the full "
            "graph before you build the loader."
        )
    return None


def check_current(edges: Edges, data: Data) -> None:
    """Refuse stored degrees that the graph has outgrown, as far as its edges show that."""
    index, weight, num_nodes, stored, _ = edges
    assert stored is not None
    sample = is_sample(data)
    if sample:  # with replacement, an edge may have been drawn several times
        ids = data.e_id if "edge_index" in data and "e_id" in data else index[0]
        ids = ids if len(ids) == index.size(1) else index[0]  # edges were dropped since
        distinct, slot = torch.unique(ids.long() * num_nodes + index[1], return_inverse=True)
        first = slot.new_empty(len(distinct)).scatter_(
            0, slot, torch.arange(len(slot), device=slot.device)
        )
        index, weight = index[:, first], weight if weight is None else weight[first]
    found = full_degree_table(Edges(index, weight, num_nodes), stored.dtype)
    seen_whole = (found[:, EDGE_COUNT] >= stored[:, EDGE_COUNT]) | (not sample)
    if not torch.allclose(found[seen_whole], stored[seen_whole], rtol=1e-4, atol=0):
        raise ValueError(
            f"The edges or weights have changed since '{DEGREE_ATTR}' was stored. Apply "
            "AddFullDegree again, after any split. If these edges are a sample of that graph, "
            f"pass Graph(edge_index, edge_weight, degree=data.{DEGREE_ATTR})."
        )


def check_full_degree(
    degree: Tensor, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int
) -> None:
    if (
        degree.shape not in ((num_nodes,), (num_nodes, STORED_COLUMNS), (num_nodes, LOADER_COLUMNS))
        or degree.device != edge_index.device
    ):
        raise ValueError(
            f"'degree' must have shape [{num_nodes}] and lie on {edge_index.device}, but has "
            f"shape {list(degree.shape)} on {degree.device}. Index the full graph's degrees with "
            "the sampled nodes, as degree[batch.n_id]."
        )
    if not degree.isfinite().all():
        raise ValueError("'degree' holds NaN or infinite values. Pass the full graph's degrees.")
    source, target = edge_index
    if degree.shape[1:] == (LOADER_COLUMNS,):  # a loader's, which was checked against its edges
        return
    if degree.dim() == 1:
        used = source != target if edge_weight is None else (source != target) & (edge_weight != 0)
        mismatch = bool((degree[target[used]] <= 0).any())
    else:
        unit = torch.equal(degree[:, INCOMING] + degree[:, LOOPS], degree[:, EDGE_COUNT])
        other_weights = not unit if edge_weight is None else unit and (edge_weight != 1).any()
        mismatch = bool(other_weights or (degree[target, EDGE_COUNT] == 0).any())
    if mismatch:
        raise ValueError(
            "The degrees do not belong to these edges and weights. Compute them last, after "
            "every transform that changes the graph, and with the same 'weight_attr'."
        )
