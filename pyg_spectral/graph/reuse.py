"""Prepared graphs, shared between calls and layers, and never stale.

Autograd never sees what is kept here, so it may be built in any gradient mode.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyg_spectral._compat import edit_count
from pyg_spectral.graph.checks import check_sides, violated
from pyg_spectral.graph.edges import Edges
from pyg_spectral.kernels.cpu.graphs import copy_edges, same_contents, starts_with
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Pattern

Made = TypeVar("Made")
# These bound the memory of a graph that meets a new lambda_max, or is sliced anew, at every call.
_MOST_KEPT, _MOST_COPIES = 16, 8


def pattern_of(edge_index: Tensor, sizes: tuple[int, int], kernel: str | None = None) -> Pattern:
    """A checked copy of the edges, followed by the diagonal. `sizes` bound the two rows."""
    count, nodes = edge_index.size(1), max(sizes)
    with torch.inference_mode(False):  # learned weights make autograd keep it
        index = edge_index.new_empty(2, count + nodes, dtype=index_dtype(count + nodes + 1))
    if not (edge_index.is_cpu and copy_edges(index, edge_index, sizes)):
        check_sides(edge_index, sizes)
        index[:, :count] = edge_index
        index[:, count:] = torch.arange(nodes, device=index.device)
    return Pattern(index, (sizes[1], sizes[0]), kernel)


class Prepared:
    """A private copy of a graph with constant weights, and what has been made of it."""

    __slots__ = "pattern", "edges", "by_weight", "version", "_kept", "__weakref__"

    def __init__(
        self, pattern: Pattern, weight: Tensor | None = None, *of_nodes: Tensor | None
    ) -> None:
        """`of_nodes` are the last fields of `Edges`."""
        self.pattern, index, nodes = pattern, pattern.index, max(pattern.shape)
        weight, *rest = (t if t is None else t.detach().clone() for t in (weight, *of_nodes))
        self.edges = Edges(index.narrow(1, 0, index.shape[1] - nodes), weight, nodes, *rest)
        self.by_weight: WeakKeyDictionary | None = None
        self.version: int | None = None  # of the caller's tensor, when it was last compared
        self._kept: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[..., Made], *arguments: Any) -> Made:
        made: Any = self._kept.get(key, self)
        if made is self:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            made = self._kept[key] = make(*arguments)
        return made

    def as_sample(self, table: Tensor) -> "Prepared":
        """These edges with the degrees of a larger graph, shared by the layers that get both."""
        known = self._kept.get("sample")
        if known is None or not same_contents(known.edges.full_degree, table):
            known = self._kept["sample"] = Prepared(self.pattern, self.edges.edge_weight, table)
        return known


# The storage of the caller's edges -> a view of it -> its Prepared, and likewise for its weights.
# A weak reference to a tensor would stop torch from swapping it. One to its storage does not.
_known: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()


def find(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    sizes: tuple[int, int],
    index_owner: Tensor,
    weight_owner: Tensor | None,
    cached: bool = False,
) -> Prepared:
    """The prepared form of a graph, which lives as long as the memory of both owners does.

    An address only finds a candidate. Comparing contents decides, since an edit through
    `.data` or NumPy leaves no trace on a tensor's version counter. If the user has said
    that the graph is `cached`, a device does that in its own time, and fails on such an edit.
    """
    views, view = _views(_known, index_owner)
    bare = views.get(view)
    trusts = cached and not edge_index.is_cpu
    unedited = (
        trusts
        and bare is not None
        and bare.pattern.shape[::-1] == sizes
        and _unedited(bare, 0, edge_index, index_owner)
    )
    if bare is None or not (unedited or _same_edges(bare, edge_index, sizes)):
        bare = _keep(views, view, Prepared(pattern_of(edge_index, sizes)), index_owner)
    bare.version = edit_count(index_owner) if trusts else None
    if edge_weight is None or weight_owner is None:
        return bare

    if bare.by_weight is None:
        bare.by_weight = WeakKeyDictionary()
    views, view = _views(bare.by_weight, weight_owner)
    prepared = views.get(view)
    unedited = trusts and prepared is not None and _unedited(prepared, 1, edge_weight, weight_owner)
    if prepared is None or not (unedited or same_contents(prepared.edges.edge_weight, edge_weight)):
        prepared = _keep(views, view, Prepared(bare.pattern, edge_weight), weight_owner)
    prepared.version = edit_count(weight_owner) if trusts else None
    return prepared


def _unedited(known: Prepared, field: int, given: Tensor, owner: Tensor) -> bool:
    private: Any = known.edges[field]
    if known.version is None or known.version != edit_count(owner) or private.shape != given.shape:
        return False
    message = (
        "A cached=True layer's graph was edited through .data. Edit it in place, or pass a copy"
    )
    return not violated((private != given) & (private == private), message, may_wait=False)


def _views(known: WeakKeyDictionary, owner: Tensor) -> tuple[dict[Hashable, Any], Hashable]:
    views = known.setdefault(owner.untyped_storage(), {})
    return views, (owner.storage_offset(), *owner.shape, *owner.stride())


def _keep(views: dict[Hashable, Any], view: Hashable, value: Made, owner: Tensor) -> Made:
    """The views of a storage may together be `_MOST_COPIES` times its size, which `None` counts."""
    if view not in views:
        if views.get(None, 0) > _MOST_COPIES * owner.untyped_storage().nbytes():
            views.clear()
        views[None] = views.get(None, 0) + owner.nbytes
    views[view] = value
    return value


def _same_edges(known: Prepared, edge_index: Tensor, sizes: tuple[int, int]) -> bool:
    index = known.edges.edge_index
    if known.pattern.shape[::-1] != sizes or index.shape != edge_index.shape:
        return False
    if index.is_cpu and edge_index.is_cpu:
        return starts_with(index, edge_index)  # torch would widen a copy first
    return index.device == edge_index.device and torch.equal(index, edge_index)
