"""The one implementation of the Laplacian and the normalised adjacency."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.graph.checks import check_weight_values, readable, violated


class Recipe(NamedTuple):
    """Which matrix `scale·M + shift·I` a layer wants, and what it assumes of `M`."""

    normalization: str | None = "sym"
    self_loops: float | None = 1.0
    laplacian: bool = True
    reverse: bool = False  # messages run from edge_index[1] to edge_index[0]
    out_degree: bool = False  # sum degrees over edge_index[0], whatever the flow
    scale: float = 1.0
    shift: float = 0.0
    symmetric: bool = False  # the adjacency has to be symmetric
    bounded: bool = False  # the spectrum has to lie in [0, lambda_max]
    lambda_max: float | None = None


def keeps_edges(recipe: Recipe) -> bool:
    """Whether the matrix has no entries but the given edges."""
    self_loops = recipe.self_loops
    return not recipe.laplacian and self_loops is not None and self_loops == 0


class Entries(NamedTuple):
    """A matrix on a graph. `diagonal` is complete: it includes any loops in `edges`."""

    edges: Tensor
    diagonal: Tensor


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Sums run in at least float32."""
    return torch.promote_types(dtype, torch.float32)


def sum_at(index: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add(0, index, values)


def degree_table(
    source: Tensor, target: Tensor, weight: Tensor | None, num_nodes: int, dtype: torch.dtype
) -> list[Tensor]:
    """For each target: the weight of its other edges, of its loops, and its loop count."""
    is_loop = (source == target).to(dtype)
    loop_count = sum_at(target, is_loop, num_nodes)
    if weight is None:
        return [sum_at(target, is_loop.neg_().add_(1), num_nodes), loop_count, loop_count]
    loop = weight * is_loop
    return [sum_at(target, weight - loop, num_nodes), sum_at(target, loop, num_nodes), loop_count]


def normalized_entries(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    recipe: Recipe,
    full_degree: Tensor | None = None,
) -> Entries:
    """The unscaled matrix `M`. No shape here depends on a tensor's values."""
    source, target = edge_index[0], edge_index[1]
    if (recipe.reverse or recipe.out_degree) and full_degree is None:
        source, target = target, source  # degrees are summed at `target` from here on
    if edge_weight is not None:
        edge_weight = edge_weight.to(dtype)
        check_weight_values(edge_weight)
    degree, loop, loop_count = degree_table(source, target, edge_weight, num_nodes, dtype)
    weight = degree.new_ones(1).expand(source.size(0)) if edge_weight is None else edge_weight
    if full_degree is not None:
        full_degree = full_degree.to(dtype)
        if full_degree.dim() == 1:
            sampled, total, degree = degree, full_degree, full_degree
        else:
            sampled = sum_at(target, torch.ones_like(target, dtype=dtype), num_nodes)
            degree, loop, loop_count, total = full_degree.unbind(1)
        # Each sampled edge stands in for those of its target that were left out.
        weight = weight * (total / _nonzero(sampled)).index_select(0, target)

    self_loops = recipe.self_loops
    if self_loops is None:
        loop = torch.zeros_like(loop)
    elif self_loops != 0:
        if edge_weight is None:
            loop = torch.ones_like(loop)  # repeats count once
        loop = loop.masked_fill(loop_count == 0, self_loops)

    normalization = recipe.normalization
    if normalization is None:
        return Entries(-weight, degree) if recipe.laplacian else Entries(weight, loop)

    degree = degree + loop
    if edge_weight is not None:
        _check_degree(degree, normalization)
    isolated, degree = degree == 0, _nonzero(degree)
    if normalization == "sym":
        factor = degree.rsqrt().masked_fill(isolated, 0.0)
        weight = factor.index_select(0, source).mul_(weight).mul_(factor.index_select(0, target))
    else:
        weight = weight.masked_fill(isolated.index_select(0, target), 0.0)
        weight = weight / degree.index_select(0, target)
    loop = (loop / degree).masked_fill(isolated, 0.0)
    return Entries(weight.neg_(), 1 - loop) if recipe.laplacian else Entries(weight, loop)


def _nonzero(divisor: Tensor) -> Tensor:
    # Masking the quotient alone would still leave a NaN in the gradient.
    return divisor.masked_fill(divisor == 0, 1.0)


def _check_degree(degree: Tensor, normalization: str) -> None:
    message = "A node's degree overflows. Scale 'edge_weight' down"
    if violated(degree.isinf(), message):
        raise ValueError(message + ".")
    message = "Symmetric normalisation takes the square root of a negative degree"
    if normalization == "sym" and violated(degree < 0, message):
        found = readable(degree)
        raise ValueError(
            f"{message}: the weights at node {int(found.argmin())} sum to {float(found.min())}. "
            "Pass non-negative weights, such as edge_weight.abs()."
        )


def with_diagonal(edge_index: Tensor, entries: Entries) -> tuple[Tensor, Tensor]:
    """The non-loop edges as given, then the diagonal."""
    keep = (edge_index[0] != edge_index[1]).nonzero()[:, 0]
    nodes = torch.arange(entries.diagonal.size(0), dtype=edge_index.dtype, device=keep.device)
    return (
        torch.cat([edge_index.index_select(1, keep), torch.stack([nodes, nodes])], dim=1),
        torch.cat([entries.edges.index_select(0, keep), entries.diagonal]),
    )
