"""Whether a graph is undirected, and what to say if it is not."""

import torch
from torch import Tensor

from pyg_spectral.graph.checks import is_clear, readable
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import sum_at

# A node's degree and an eigenvalue are exact to about this share of themselves in float32.
ROUNDING = 1e-5
# The share by which an edge's two directions may differ. `cdist` subtracts squared lengths, so in
# float32 it leaves a Gaussian kernel of points around (20, 20) symmetric to only 1.3e-4.
_PAIR_TOLERANCE = 5e-4
_EXACT = 1e-10  # the share of a node's weights that their sum may lose in float64


def scrambled(count: int, device: torch.device | None) -> Tensor:
    """Numbers in [0, 1) without a pattern, the same in every mode and on every run."""
    steps = torch.arange(1, count + 1, dtype=torch.float64, device=device)
    return (43758.5453 * (12.9898 * steps).sin()).remainder(1.0)


def asymmetric_nodes(edges: Edges) -> Tensor:
    """Nodes whose edges in and out differ by more than rounding. An undirected graph has none."""
    edges = edges.for_float64()
    imbalance = _imbalance(edges)
    if edges.edge_weight is None:
        return imbalance > _EXACT
    suspect, certain = imbalance > ROUNDING, imbalance > 2 * _PAIR_TOLERANCE
    if is_clear(suspect & ~certain.any()):  # only a graph between the two needs a sort
        return certain
    return suspect & _has_unequal_pairs(edges)


def is_not_exactly_symmetric(edges: Edges) -> bool:
    """Whether the two directions of the edges differ at all, if only by rounding."""
    return bool((_imbalance(edges.for_float64()) > _EXACT).any())


def symmetric_part(edges: Edges) -> Edges:
    """`(A + Aᵀ) / 2` of a weighted graph in float64, with every edge listed both ways."""
    index, weight = edges[:2]
    assert weight is not None
    both = torch.cat([index, index.flip(0)], dim=1)
    return edges._replace(edge_index=both, edge_weight=(weight.double() / 2).repeat(2))


def pair_numbers(source: Tensor, target: Tensor, nodes: int) -> Tensor:
    """A number for each edge, shared by all edges between the same two nodes either way."""
    keys, order = (source.minimum(target) * nodes + source.maximum(target)).sort()
    return keys.scatter(0, order, (keys > keys.roll(1)).long().cumsum(0))


def _imbalance(edges: Edges) -> Tensor:
    """`|A r − Aᵀ r|` for a scrambled `r`, as a share of each node's `|A| r`."""
    (source, target), nodes = edges.edge_index.unbind(), edges.num_nodes
    probe = scrambled(nodes, source.device) + 1.0
    sent, received = probe.index_select(0, source), probe.index_select(0, target)
    if edges.edge_weight is not None:
        weight = _weights_between_nodes(edges)
        sent, received = sent * weight, received * weight
    difference = sum_at(target, sent, nodes) - sum_at(source, received, nodes)
    return difference.abs() / _size(edges, sent)


def _has_unequal_pairs(edges: Edges) -> Tensor:
    """The nodes at which `A[i, j]` and `A[j, i]` differ by more than `_PAIR_TOLERANCE`."""
    (source, target), nodes = edges.edge_index.long().unbind(), edges.num_nodes
    weight = _weights_between_nodes(edges).double()
    pair = pair_numbers(source, target, nodes)
    gap, both, count = (
        sum_at(pair, part, pair.size(0)).index_select(0, pair)
        for part in (weight.where(source < target, -weight), weight.abs(), torch.ones_like(weight))
    )
    excess = (gap.abs() - _PAIR_TOLERANCE * both / 2).clamp(min=0) / count
    at_ends = sum_at(source, excess, nodes) + sum_at(target, excess, nodes)
    return at_ends > ROUNDING / 2 * _size(edges, weight)  # as the probe may magnify it twofold


def _weights_between_nodes(edges: Edges) -> Tensor:
    """The weights, with zeros for loops, since a heavy loop would hide the other edges."""
    assert edges.edge_weight is not None
    return edges.edge_weight.detach().masked_fill(edges.is_loop(), 0)


def _size(edges: Edges, values: Tensor) -> Tensor:
    """Each node's sum of `|values|`, and at least the size below which a weight loses digits."""
    weight = edges.edge_weight
    dtype = torch.float32 if weight is not None and weight.dtype == torch.float32 else torch.float64
    total = sum_at(edges.edge_index[1], values.abs(), edges.num_nodes)
    return total + torch.finfo(dtype).tiny


def check_symmetric(edges: Edges, user: str) -> None:
    if asymmetric_nodes(edges).any():
        raise ValueError(asymmetry_message(edges, user))


def asymmetry_message(edges: Edges, user: str) -> str:
    """The error for a graph that is not undirected."""
    if edges.samples_directed():
        return (
            f"{user} needs a symmetric adjacency, but the loader's graph is directed. Apply "
            "torch_geometric.transforms.ToUndirected to it first, or use a polynomial such as GPR."
        )
    node = int(readable(asymmetric_nodes(edges).nonzero()[:1]).sum()) if edges.num_nodes else 0
    fault = f"{user} needs a symmetric adjacency, but the edges into node {node} differ from "
    fault += "those out of it."
    sampled = (
        "Call pyg_spectral.convert(loader), which gives a sample its true degrees, as "
        "transforms.AddFullDegree and Graph.from_data also do."
    )
    if _looks_sampled(edges.edge_index):
        return (
            f"{fault} These edges are numbered as a neighbour loader's are, so this is a sample "
            f"without its degrees, and symmetrising it would give wrong results. {sampled} "
            "(If it is a whole graph after all, make it undirected, or pass 'q'.)"
        )
    return (
        f"{fault} If this is a whole graph, apply torch_geometric.transforms.ToUndirected with "
        "reduce='mean', which gives both directions one weight. Or keep its directions: give a "
        "filter layer or an eigenbasis a charge 'q', such as q=0.25. For a sample, do neither. "
        + sampled
    )


def _looks_sampled(edge_index: Tensor) -> bool:
    """A loader lists edges target by target, and numbers each new node as it meets it."""
    source, target = edge_index
    newest = source.cummax(0).values.clamp(min=target.max())
    return bool((target.diff() >= 0).all() and (newest.diff() <= 1).all())
