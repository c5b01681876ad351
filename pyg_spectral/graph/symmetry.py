"""Whether a graph is undirected, and what to say if it is not."""

import torch
from torch import Tensor

from pyg_spectral.graph.checks import readable
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import sum_at

# Weights computed in float32 are symmetric, and eigenvalues exact, to about this.
ROUNDING = 1e-5


def scrambled(count: int, device: torch.device | None) -> Tensor:
    """Numbers in [0, 1) without a pattern, the same in every mode and on every run."""
    steps = torch.arange(1, count + 1, dtype=torch.float64, device=device)
    return (43758.5453 * (12.9898 * steps).sin()).remainder(1.0)


def unbalanced(edges: Edges) -> Tensor:
    """The nodes at which `A r` and `Aᵀ r` differ for a scrambled `r`. This needs no sorting."""
    index, weight, num_nodes = edges.for_float64()[:3]
    source, target, probe = index[0], index[1], scrambled(num_nodes, index.device) + 1.0
    sent, received = probe.index_select(0, source), probe.index_select(0, target)
    if weight is not None:
        weight = weight.detach().masked_fill(source == target, 0)  # a heavy loop would hide others
        sent, received = sent * weight, received * weight
    difference = sum_at(target, sent, num_nodes) - sum_at(source, received, num_nodes)
    tolerance = 1e-10 if weight is None else ROUNDING
    return difference.abs() > tolerance * sum_at(target, sent.abs(), num_nodes)


def check_symmetric(edges: Edges, user: str) -> None:
    if unbalanced(edges).any():
        raise ValueError(asymmetry(edges, user))


def asymmetry(edges: Edges, user: str) -> str:
    """The error for a graph that is not undirected."""
    if edges.samples_directed():
        return (
            f"{user} needs a symmetric adjacency, but the loader's graph is directed. Apply "
            "torch_geometric.transforms.ToUndirected to it first, or use a polynomial such as GPR."
        )
    node = int(readable(unbalanced(edges).nonzero()[:1]).sum()) if edges.num_nodes else 0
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
