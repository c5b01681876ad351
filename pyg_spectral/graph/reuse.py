"""Prepared graphs, shared between calls and layers, and never stale.

Autograd never sees what is kept here, so it may be built in any gradient mode.
"""

from collections.abc import Hashable
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyg_spectral._torch.tensors import edit_count
from pyg_spectral.graph.checks import check_sides, violated
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.matrix import GraphMatrix, keep
from pyg_spectral.kernels.cpu.graphs import copy_edges, same_contents, starts_with
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Pattern

# The views of one storage that are kept may together be this many times its size. That bounds the
# memory of a tensor which is sliced anew at every call.
_MOST_COPIES = 8


def pattern_of(edge_index: Tensor, sizes: tuple[int, int], kernel: str | None = None) -> Pattern:
    """A checked copy of the edges, followed by the diagonal. `sizes` bound the two rows."""
    count, nodes = edge_index.size(1), max(sizes)
    # With learned weights autograd saves this copy, which it cannot do with an inference tensor.
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
        index = edge_index.new_empty(2, count + nodes, dtype=index_dtype(count + nodes + 1))
    if not (edge_index.is_cpu and copy_edges(index, edge_index, sizes)):
        check_sides(edge_index, sizes)
        index[:, :count] = edge_index
        index[:, count:] = torch.arange(nodes, device=index.device)
    return Pattern(index, (sizes[1], sizes[0]), kernel)


class Prepared:
    """A private copy of a graph with constant weights, and the matrices that were made of it."""

    __slots__ = "pattern", "edges", "by_weight", "version", "kept", "__weakref__"

    def __init__(
        self,
        pattern: Pattern,
        weight: Tensor | None = None,
        full_degree: Tensor | None = None,
        mass: Tensor | None = None,
    ) -> None:
        self.pattern, index, nodes = pattern, pattern.index, max(pattern.shape)
        weight, *rest = [
            t if t is None else t.detach().clone() for t in (weight, full_degree, mass)
        ]
        self.edges = Edges(index.narrow(1, 0, index.shape[1] - nodes), weight, nodes, *rest)
        self.by_weight: WeakKeyDictionary | None = None  # the same edges with each set of weights
        self.version: int | None = None  # of the caller's tensor, when it was last compared
        # Nothing in here refers back to this object, so that all is freed with the caller's graph.
        self.kept: dict[Hashable, Any] = {}

    def matrix_of(self, spec: Spec, reverse: bool) -> GraphMatrix:
        key = (spec, reverse) if reverse else spec
        if (found := self.kept.get(key)) is None:
            targets, sources = self.pattern.shape
            sizes = None if sources == targets else (sources, targets)
            matrix = GraphMatrix(self.edges, spec, reverse, sizes, self.pattern, True)
            found = keep(self.kept, key, matrix)
        return found

    def as_sample(self, table: Tensor) -> "Prepared":
        """These edges with the degrees of a larger graph, shared by the layers that get both."""
        known = self.kept.get("sample")
        if known is None or not same_contents(known.edges.full_degree, table):
            known = self.kept["sample"] = Prepared(self.pattern, self.edges.edge_weight, table)
        return known


def find(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    sizes: tuple[int, int],
    index_owner: Tensor,
    weight_owner: Tensor | None,
    cached: bool = False,
) -> Prepared:
    """The prepared form of a graph, which lives as long as the memory of both owners does.

    The owners are the caller's own tensors, from which the edges and weights were read. Their
    memory only finds a candidate. Comparing contents decides, since an edit through `.data` or
    NumPy leaves no trace. If the user has said that the graph is `cached`, an accelerator compares
    without making the host wait, and fails on such an edit.
    """
    # The storage carries what was prepared. A reference to the tensor would stop torch swapping it.
    storage, view = (
        index_owner.untyped_storage(),
        (index_owner.storage_offset(), edge_index.shape[1]),
    )
    views = storage.__dict__.get("prepared_graphs") or storage.__dict__.setdefault(
        "prepared_graphs", {}
    )
    bare, on_cpu = views.get(view), edge_index.is_cpu
    if bare is None or bare.pattern.shape != (sizes[1], sizes[0]):
        is_same = False
    elif on_cpu:
        is_same = starts_with(bare.pattern.index, edge_index)
    else:
        is_same = cached and _unedited(bare, bare.edges.edge_index, edge_index, index_owner)
        is_same = is_same or torch.equal(bare.edges.edge_index, edge_index)
    if not is_same:
        bare = _keep_view(views, view, Prepared(pattern_of(edge_index, sizes)), index_owner)
    trusts = cached and not on_cpu
    bare.version = edit_count(index_owner) if trusts else None
    if edge_weight is None or weight_owner is None:
        return bare

    if bare.by_weight is None:
        bare.by_weight = WeakKeyDictionary()
    views = bare.by_weight.setdefault(weight_owner.untyped_storage(), {})
    prepared = views.get(view := (weight_owner.storage_offset(), edge_weight.stride(0)))
    if prepared is None or not (
        (trusts and _unedited(prepared, prepared.edges.edge_weight, edge_weight, weight_owner))
        or same_contents(prepared.edges.edge_weight, edge_weight)
    ):
        prepared = _keep_view(views, view, Prepared(bare.pattern, edge_weight), weight_owner)
    prepared.version = edit_count(weight_owner) if trusts else None
    return prepared


def _unedited(known: Prepared, private: Tensor, given: Tensor, owner: Tensor) -> bool:
    """Whether torch has counted no edit. The device then asserts that it has missed none."""
    if known.version is None or known.version != edit_count(owner) or private.shape != given.shape:
        return False
    message = (
        "A cached=True layer's graph was edited through .data. Edit it in place, or pass a copy"
    )
    return not violated((private != given) & (private == private), message, may_wait=False)


def _keep_view(
    views: dict[Any, Any], view: Hashable, prepared: Prepared, owner: Tensor
) -> Prepared:
    """From a storage's second view on, `views["bytes"]` adds up the sizes of those kept."""
    if views and view not in views:
        if views.get("bytes", 0) > _MOST_COPIES * owner.untyped_storage().nbytes():
            views.clear()
        views["bytes"] = views.get("bytes", 0) + owner.nbytes
    views[view] = prepared
    return prepared
