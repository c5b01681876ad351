"""Prepared graphs, shared between calls and layers, and never stale.

Autograd never sees what is kept here, so it may be built in any gradient mode.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyg_spectral.graph.checks import check_index_range
from pyg_spectral.graph.edges import Edges
from pyg_spectral.kernels.cpu.graphs import copy_edges, equal
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Pattern

Made = TypeVar("Made")
# These bound the memory of a graph that meets a new lambda_max, or is sliced anew, at every call.
_MOST_KEPT, _MOST_COPIES = 16, 8


class Prepared:
    """A checked private copy of a graph with constant weights, and what has been made of it."""

    __slots__ = "edges", "pattern", "by_weight", "_kept", "__weakref__"

    def __init__(self, edges: Edges, pattern: Pattern) -> None:
        self.edges, self.pattern = edges, pattern  # which has the edges, then the diagonal
        self.by_weight: WeakKeyDictionary | None = None
        self._kept: dict[Hashable, Any] = {}

    @staticmethod
    def of(edge_index: Tensor, num_nodes: int, kernel: str | None = None) -> "Prepared":
        count = edge_index.size(1)
        index = edge_index.new_empty(2, count + num_nodes, dtype=index_dtype(count + num_nodes + 1))
        if not (edge_index.is_cpu and copy_edges(index, edge_index)):
            check_index_range(edge_index, num_nodes)
            index[:, :count] = edge_index
            index[:, count:] = torch.arange(num_nodes, device=index.device)
        pattern = Pattern(index, (num_nodes, num_nodes), kernel)
        # One tensor serves as both, since a second would cost a small graph more than its edges.
        return Prepared(
            Edges(index.as_strided_((2, count), (count + num_nodes, 1)), None, num_nodes), pattern
        )

    def weighted(self, edge_weight: Tensor | None, full_degree: Tensor | None = None) -> "Prepared":
        weight, degree = (
            t if t is None else t.detach().clone() for t in (edge_weight, full_degree)
        )
        return Prepared(self.edges._replace(edge_weight=weight, full_degree=degree), self.pattern)

    def once(self, key: Hashable, make: Callable[..., Made], *arguments: Any) -> Made:
        made = self._kept.get(key)
        if made is None:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            made = self._kept[key] = make(*arguments)
        return made


# The storage of the caller's edges -> a view of it -> its Prepared, and likewise for its weights.
# A weak reference to a tensor would stop torch from swapping it. One to its storage does not.
_known: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()


def find(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: int,
    index_owner: Tensor,
    weight_owner: Tensor | None,
) -> Prepared:
    """The prepared form of a graph, which lives as long as the memory of both owners does.

    An address only finds a candidate. Comparing contents decides, since an edit through
    `.data` or NumPy leaves no trace on a tensor's version counter.
    """
    views, view = _views(_known, index_owner)
    bare = views.get(view)
    if (
        bare is None
        or bare.edges.num_nodes != num_nodes
        or not _equal(bare.edges.edge_index, edge_index)
    ):
        bare = _keep(views, view, Prepared.of(edge_index, num_nodes), index_owner)
    if edge_weight is None or weight_owner is None:
        return bare

    if bare.by_weight is None:
        bare.by_weight = WeakKeyDictionary()
    views, view = _views(bare.by_weight, weight_owner)
    prepared = views.get(view)
    if (
        prepared is None
        or prepared.edges.edge_weight.dtype != edge_weight.dtype
        or not _equal(prepared.edges.edge_weight, edge_weight)
    ):
        prepared = _keep(views, view, bare.weighted(edge_weight), weight_owner)
    return prepared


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


def _equal(private: Tensor, given: Tensor) -> bool:
    if private.is_cpu and given.is_cpu and given.dim() == 2:
        return equal(private, given)  # torch would widen a copy first
    return private.device == given.device and torch.equal(private, given)
