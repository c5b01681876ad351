"""Private parts of PyG's layers and samplers."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any

from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.sampler import NeighborSampler

# Where PyG keeps what `cached=True` reuses, and what `reset_parameters` sets to None.
CACHED_GRAPH, CACHED_POWER, CACHED_MEAN = "_cached_edge_index", "_cached_x", "_cached_h"


class _Absent:
    def __get__(self, *_: object) -> None:
        raise AttributeError


class GenericMessagePassing(MessagePassing):
    """With PyG's generic `propagate`, since a generated one loses a subclass's override.

    These names hide the generated ones of any later base class.
    """

    propagate = MessagePassing.propagate
    _orig_propagate = _jinja_propagate = _Absent()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass


def observers(layer: MessagePassing) -> tuple[type | None, bool]:
    """What watches a layer's message passing.

    The first result is the class of its aggregation, or `None` if something needs single messages.
    The second says whether `message_and_aggregate` has hooks, which need none.
    """
    aggregation = layer._modules.get("aggr_module")
    if (
        aggregation is None
        or layer._explain
        or layer._decomposed_layers > 1
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or aggregation._forward_hooks
        or aggregation._forward_pre_hooks
        or aggregation._backward_hooks
        or aggregation._backward_pre_hooks
    ):
        return None, False
    before = layer._message_and_aggregate_forward_pre_hooks
    return type(aggregation), bool(before or layer._message_and_aggregate_forward_hooks)


def fused_hooks(layer: MessagePassing) -> tuple[Iterable[Any], Iterable[Any]]:
    """The hooks before and after `message_and_aggregate`."""
    return (
        list(layer._message_and_aggregate_forward_pre_hooks.values()),
        list(layer._message_and_aggregate_forward_hooks.values()),
    )


def explainer_masks(layer: MessagePassing) -> tuple[Tensor | None, Tensor]:
    """The factor of each edge that is being explained, and which of those edges are no loops."""
    mask = layer._edge_mask
    return mask.sigmoid() if mask is not None and layer._apply_sigmoid else mask, layer._loop_mask


def take_cached_graph(layer: MessagePassing) -> tuple[Any, Tensor | None] | None:
    """Remove and return the normalised graph and weights that one of PyG's layers has cached."""
    if CACHED_GRAPH not in vars(layer):
        return None
    found = layer._cached_edge_index if layer._cached_adj_t is None else (layer._cached_adj_t, None)
    layer._cached_edge_index = layer._cached_adj_t = None
    return found


def is_pygs_binding(layer: MessagePassing, name: str) -> bool:
    """PyG binds one of its versions of `propagate` to a layer that it explains or decomposes."""
    own = [
        getattr(type(layer), version, None) for version in ("_orig_propagate", "_jinja_propagate")
    ]
    return getattr(vars(layer).get(name), "__func__", vars) in own


def change_class(layer: MessagePassing, kind: Any) -> None:
    """Make a layer an instance of `kind`, with what PyG derives from a layer's class."""
    blank = kind.__new__(kind)
    MessagePassing.__init__(blank)
    if is_pygs_binding(layer, "propagate"):
        del layer.propagate
    explain, parts = layer.explain, layer.decomposed_layers
    layer._explain, layer._decomposed_layers, layer.__class__ = None, 1, kind
    layer.inspector, layer._fused_user_args = blank.inspector, blank._fused_user_args
    layer._user_args = blank._user_args
    layer.explain, layer.decomposed_layers = explain, parts


def with_sampling(sampler: Any, draw: Callable[..., Any] | None) -> Any:
    """A copy of a `NeighborSampler` that finds the seeds' neighbours by `draw`, or by itself."""
    twin = copy(sampler)
    vars(twin).pop("_sample", None)
    if draw is not None:
        twin._sample = partial(draw, twin)
    return twin


def overrides_sampling(sampler: Any) -> bool:
    return type(sampler)._sample is not NeighborSampler._sample
