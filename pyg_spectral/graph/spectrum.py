"""What a filter assumes about the spectrum, checked without computing it."""

import math

import torch
from torch import Tensor

from pyg_spectral.graph.checks import readable, violated
from pyg_spectral.graph.normalization import Entries, Recipe, sum_at

# Weights computed in float32 are symmetric, and eigenvalues exact, to about this.
ROUNDING = 1e-5


def check_symmetric(
    edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int, user: str
) -> None:
    """Compare `A r` with `Aᵀ r` for one scrambled vector `r`, which needs no sorting."""
    source, target = edge_index[0], edge_index[1]
    nodes = torch.arange(num_nodes, dtype=torch.float64, device=edge_index.device)
    probe = (43758.5453 * (12.9898 * nodes).sin()).remainder(1.0) + 1.0
    sent, received = probe.index_select(0, source), probe.index_select(0, target)
    if edge_weight is not None:
        sent, received = sent * edge_weight.detach(), received * edge_weight.detach()
    difference = sum_at(target, sent, num_nodes) - sum_at(source, received, num_nodes)
    tolerance = 1e-10 if edge_weight is None else ROUNDING
    bad = difference.abs() > tolerance * sum_at(target, sent.abs(), num_nodes)
    message = f"{user} needs a symmetric adjacency"
    if violated(bad, message):
        raise ValueError(
            f"{message}, but the edges into node {int(readable(bad).int().argmax())} differ from "
            "those out of it. Apply torch_geometric.transforms.ToUndirected first, and give both "
            "directions of an edge one weight."
        )


def disc_radii(edge_index: Tensor, entries: Entries, reverse: bool = False) -> Tensor:
    """Gershgorin: each eigenvalue lies this close to some diagonal entry."""
    sizes = entries.edges.detach().abs().masked_fill(edge_index[0] == edge_index[1], 0.0)
    return sum_at(edge_index[0 if reverse else 1], sizes, entries.diagonal.size(0))


def check_interval(edge_index: Tensor, entries: Entries, recipe: Recipe) -> None:
    """Refuse a Laplacian whose spectrum may leave the interval that a filter lives on."""
    diagonal = entries.diagonal.detach()
    negative = ((entries.edges > 0) & (edge_index[0] != edge_index[1])).any()
    message = "Negative weights can give negative eigenvalues, where no approximation holds"
    if recipe.symmetric and violated(negative, message):
        raise ValueError(f"{message}. Use a polynomial filter, or FourierConv.")
    if recipe.lambda_max is None:
        message = "The filter lives on [0, 2], which this Laplacian's spectrum may leave"
        # Without negative weights, no eigenvalue exceeds twice the largest diagonal entry.
        bad = negative | (diagonal > 1 + ROUNDING).any()
    else:
        message = "The filter's lambda_max is below the Laplacian's largest eigenvalue"
        bad = diagonal > recipe.lambda_max * (1 + ROUNDING)
    if violated(bad, message):
        bound = float(readable(diagonal + disc_radii(edge_index, entries, recipe.reverse)).max())
        raise ValueError(
            f"{message}. Build the filter with lambda_max={math.ceil(bound * 100) / 100:g}, an "
            "upper bound for this graph, or with the value that transforms.LambdaMax finds."
        )


def check_eigenvalues(values: Tensor, end: float) -> None:
    message = "The basis has negative eigenvalues, below the interval that the filter lives on"
    if violated(values < 0, message):
        raise ValueError(f"{message}. Use non-negative weights, or Free, Monomial or Function.")
    message = "The basis has eigenvalues beyond the interval that the filter lives on"
    if violated(values > end * (1 + ROUNDING), message):
        largest = math.ceil(float(values.max()) * 100) / 100
        raise ValueError(f"{message}. Build the filter with lambda_max={largest:g} or more.")


def onto_unit_interval(
    edge_index: Tensor, entries: Entries, batch: Tensor | None, lambda_max: Tensor | None
) -> Entries:
    """`2L/λ_max − I`. By default each graph's `λ_max` is twice the largest entry of its `L`."""
    edges, diagonal = entries
    if batch is not None and not torch.jit.is_tracing() and batch.shape != diagonal.shape:
        raise ValueError(
            f"'batch' must name the graph of each of the {diagonal.size(0)} nodes, but has "
            f"shape {list(batch.shape)}."
        )
    graph = torch.zeros_like(diagonal, dtype=torch.int64) if batch is None else batch.long()
    if lambda_max is None:
        sizes = torch.cat([edges.masked_fill(edge_index[0] == edge_index[1], 0.0), diagonal])
        # Number the graphs without gaps, so that a slot for each node is enough.
        ordered, order = graph.sort()
        graph = graph.scatter(0, order, (ordered > ordered.roll(1)).long().cumsum(0))
        owner = torch.cat([graph.index_select(0, edge_index[0]), graph])
        largest = torch.zeros_like(diagonal).scatter_reduce(0, owner, sizes, "amax")
        lambda_max = 2 * largest.index_select(0, graph)
    else:
        lambda_max = lambda_max.to(diagonal).flatten()
        message = "'lambda_max' must be finite and not negative"
        if violated(~lambda_max.isfinite() | (lambda_max < 0), message):
            raise ValueError(message + ". transforms.LambdaMax computes it.")
        if lambda_max.size(0) == 1:
            graph = torch.zeros_like(graph)
        elif batch is None:
            raise ValueError("'lambda_max' has a value for each graph, so pass 'batch' too.")
        message = "'batch' names a graph for which 'lambda_max' has no value"
        if violated((graph < 0) | (graph >= lambda_max.size(0)), message):
            raise ValueError(message + ". Pass one value for each graph of this batch.")
        lambda_max = lambda_max.index_select(0, graph)
    # Only L = 0, a graph without edges, has λ_max = 0.
    scale = (2 / lambda_max.masked_fill(lambda_max == 0, 1.0)).masked_fill(lambda_max == 0, 0.0)
    return Entries(edges * scale.index_select(0, edge_index[0]), diagonal * scale - 1)
