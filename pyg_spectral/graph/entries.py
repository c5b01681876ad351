"""The Laplacian and adjacency in torch. `kernels/cpu/normalization.py` must agree with them."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral._torch.modes import has_shape_only
from pyg_spectral.graph.checks import check_weight_values, is_clear, readable, violated


class Entries(NamedTuple):
    """A matrix on a graph. Loops count in `diagonal`, unless the spec `needs_no_diagonal`."""

    edges: Tensor
    diagonal: Tensor


def sum_at(index: Tensor, values: Tensor, size: int) -> Tensor:
    # The TorchScript exporter to ONNX turns `index_add` into an assignment, which loses repeats.
    return values.new_zeros(size).scatter_add(0, index.long(), values)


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


def last_loops(source: Tensor, target: Tensor, weight: Tensor, num_nodes: int) -> Tensor:
    """The weight of each node's last loop, or 0."""
    numbers = torch.arange(1, source.size(0) + 1, device=source.device) * (source == target)
    last = numbers.new_zeros(num_nodes).scatter_reduce(0, target.long(), numbers, "amax")
    return torch.cat([weight.new_zeros(1), weight]).index_select(0, last)


def normalized_entries(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    normalization: str | None,
    self_loops: float | None,
    laplacian: bool,
    full_degree: Tensor | None = None,
    given_loops: str = "summed",
) -> Entries:
    """Degrees are summed over `edge_index[1]`. No shape here depends on a tensor's values.

    The options are those of the specs `Adjacency` and `Laplacian`.
    """
    source, target = edge_index[0], edge_index[1]
    if edge_weight is not None:
        edge_weight = edge_weight.to(dtype)
        if normalization is None or full_degree is not None:
            check_weight_values(edge_weight)
    degree, loop, loop_count = degree_table(source, target, edge_weight, num_nodes, dtype)
    weight = degree.new_ones(1).expand(source.size(0)) if edge_weight is None else edge_weight
    if full_degree is not None:
        full_degree = full_degree.to(dtype)
        if full_degree.dim() == 1:
            sampled, total, degree = degree, full_degree, full_degree
        else:
            sampled = sum_at(target, torch.ones_like(target, dtype=dtype), num_nodes)
            # TorchScript cannot read the columns' names, which are in `kernels/degree_table.py`.
            degree, loop, loop_count, total = full_degree[:, :4].unbind(1)
        # Each sampled edge stands in for those of its target that were left out.
        weight = weight * (total / _nonzero(sampled)).index_select(0, target)

    if self_loops is None:
        loop = torch.zeros_like(loop)
    elif self_loops != 0 and given_loops == "added to":
        loop = loop + self_loops
    elif self_loops != 0 and given_loops == "replaced":
        loop = torch.full_like(loop, self_loops)
    elif self_loops != 0:
        if edge_weight is None:
            loop = torch.ones_like(loop)  # repeats count once
        elif given_loops == "last" and full_degree is not None and full_degree.dim() == 2:
            loop = _last_loops_of_table(full_degree)
        elif given_loops == "last":
            loop = last_loops(source, target, edge_weight, num_nodes)
        loop = loop.masked_fill(loop_count == 0, self_loops)

    if normalization is None:
        return Entries(-weight, degree) if laplacian else Entries(weight, loop)

    others, degree = degree, degree + loop
    if edge_weight is not None and not is_clear(~degree.isfinite() | (degree < 0)):
        check_weight_values(edge_weight)
        _check_degree(degree, normalization)
    isolated, degree = degree == 0, _nonzero(degree)
    if normalization == "sym":
        factor = degree.rsqrt().masked_fill(isolated, 0.0)
        weight = factor.index_select(0, source).mul_(weight).mul_(factor.index_select(0, target))
    else:
        weight = weight.masked_fill(isolated.index_select(0, target), 0.0)
        weight = weight / degree.index_select(0, target)
    if laplacian:  # 1 − loop/degree would cancel under a heavy loop
        return Entries(weight.neg_(), (others / degree).masked_fill(isolated, 1.0))
    return Entries(weight, (loop / degree).masked_fill(isolated, 0.0))


def _last_loops_of_table(full_degree: Tensor) -> Tensor:
    """A loader's table has a column for them. That of `AddFullDegree` has only their sum."""
    if full_degree.size(1) > 4:
        return full_degree[:, 4]
    message = "A converted layer keeps the last of a node's loops, but 'degree' holds their sum"
    if violated(full_degree[:, 2] > 1, message):
        raise ValueError(message + ". Coalesce the full graph, or convert with strict=False.")
    return full_degree[:, 1]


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
            "Pass signed=True, to a filter layer or an eigenbasis, or non-negative weights: "
            "edge_weight.abs() keeps their sizes and drops their signs."
        )


def with_diagonal(edge_index: Tensor, entries: Entries) -> tuple[Tensor, Tensor]:
    """The non-loop edges as given, then the diagonal."""
    other = edge_index[0] != edge_index[1]
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a bare test)
        if has_shape_only(edge_index):  # so loops cannot be counted, and stay with no weight
            index = torch.arange(entries.diagonal.size(0), device=other.device).expand(2, -1)
            weight = torch.cat([entries.edges * other, entries.diagonal])
            return torch.cat([edge_index, index], dim=1), weight
    keep = other.nonzero()[:, 0]
    nodes = torch.arange(entries.diagonal.size(0), dtype=edge_index.dtype, device=keep.device)
    return (
        torch.cat([edge_index.index_select(1, keep), torch.stack([nodes, nodes])], dim=1),
        torch.cat([entries.edges.index_select(0, keep), entries.diagonal]),
    )
