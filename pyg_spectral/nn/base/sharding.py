"""A layer's call on a `DTensor`: its `forward` runs on this rank's rows, as plain tensors."""

from inspect import signature
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.nn.parameter import is_lazy

from pyg_spectral._torch.modes import SHARDS
from pyg_spectral.operators.sharded import Shards

_OF_NODES = "x", "y", "x_0", "mask"  # the arguments that have a row for each node
_POOLS = "BatchNorm", "InstanceNorm", "Graph", "PairNorm", "MeanSubtractionNorm", "GroupNorm"


@torch.compiler.disable
def sharded_call(layer: Any, x: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor:
    _check(layer, x)
    mesh, dim = x.device_mesh, layer.node_dim % x.dim()
    nodes, ranks = x.size(dim), mesh.size()
    most = -(-nodes // ranks)
    rows = [min(most, max(nodes - rank * most, 0)) for rank in range(ranks)]
    shards = Shards(mesh.get_group(), mesh.get_local_rank(), rows)

    def whole(local: Tensor) -> Tensor:
        shape = torch.Size([*local.shape[:dim], nodes, *local.shape[dim + 1 :]])
        stride = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(
            local.contiguous(), mesh, [Shard(dim)], shape=shape, stride=stride
        )

    def localised(name: str, value: Any) -> Any:
        if name == "post_step" and value is not None:
            return lambda local: localised("y", value(whole(local)))
        if (name not in _OF_NODES and value is not x) or not isinstance(value, Tensor):
            return _replicated(value, mesh)
        axis = 0 if name == "mask" else dim
        if value.size(axis) != nodes or (name == "mask" and value.dtype != torch.bool):
            raise ValueError(
                f"On shards, '{name}' needs a row or a Boolean for each of {nodes} nodes."
            )
        if isinstance(value, DTensor):
            return value.redistribute(mesh, [Shard(axis)]).to_local()
        return _replicated(value, mesh).split(rows, axis)[shards.rank]

    bound = signature(layer.forward).bind(*args, **kwargs)
    bound.arguments.update(
        {name: localised(name, value) for name, value in bound.arguments.items()}
    )
    named = chain(layer.named_parameters(), layer.named_buffers())
    state = {name: _replicated(value, mesh) for name, value in named}
    token = SHARDS.set(shards)
    try:
        return whole(torch.func.functional_call(layer, state, bound.args, bound.kwargs))
    finally:
        SHARDS.reset(token)


def _replicated(value: Any, mesh: Any) -> Any:
    """A value that each rank uses whole, so that its gradient is the sum over the ranks."""
    value = value.full_tensor() if isinstance(value, DTensor) else value
    if not (isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()):
        return value
    return DTensor.from_local(value, mesh, [Replicate()]).to_local(grad_placements=[Partial()])


def _check(layer: Any, x: Any) -> None:
    name = type(layer).__name__
    if x.dim() < 2 or x.device_mesh.ndim != 1:
        raise ValueError(
            f"{name} takes a DTensor of [nodes, channels] over one dimension of ranks, but this "
            f"one has shape {list(x.shape)} and {x.placements}. Pass "
            "distribute_tensor(x, mesh, [Shard(0)])."
        )
    if not layer._is_linear():
        raise ValueError(
            f"With aggr={layer.aggr!r}, {name} cannot run on shards. Use a sum or mean."
        )
    if any(map(is_lazy, layer.parameters())):
        raise ValueError(
            f"{name} is lazy, and the ranks would draw different weights. Give its in_channels."
        )
    for part in layer.modules():
        kind, in_training = (
            type(part).__name__,
            part.training or getattr(part, "running_mean", None) is None,
        )
        pools = (kind.startswith(_POOLS) and "Norm" in kind) or getattr(
            part, "mode", None
        ) == "graph"
        if pools and in_training and not list(part.children()):
            raise ValueError(
                f"The {kind} within this {name} would see one rank's nodes only. Move it out of "
                "the layer, or use torch.nn.LayerNorm."
            )
