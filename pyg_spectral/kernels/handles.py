"""Python objects that travel as tensors, and the modes in which they cannot.

A custom operator takes tensors only. A handle is a one-element tensor that owns
an object, so `torch.compile` passes a prepared matrix from operator to operator,
and on to the backward pass, without copying it or looking inside.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])
_library = torch.library.Library("pyg_spectral", "FRAGMENT")


def opaque(fake: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register an operator that compilers call as it is. `fake` gives its results' shapes.

    `torch.library.custom_op` would do, but its wrappers cost more than a small product.
    """

    def register(function: Function) -> Function:
        name = function.__name__.lstrip("_")
        schema = torch.library.infer_schema(function, mutates_args=(), op_name=name)
        _library.define(schema, tags=[torch.Tag.cudagraph_unsafe])  # handles live on the host
        _library.impl(name, torch.compiler.disable(function), "CompositeExplicitAutograd")
        torch.library.register_fake(f"pyg_spectral::{name}", fake, lib=_library)
        return cast(Function, getattr(torch.ops.pyg_spectral, name).default)

    return register


def blank_handle(*_: object) -> Tensor:
    return torch.empty(1, dtype=torch.int64, device="cpu")


def to_handle(payload: object) -> Tensor:
    handle = blank_handle()
    # The storage outlives the views and detached copies that autograd makes.
    vars(handle.untyped_storage())["payload"] = payload
    return handle


def from_handle(handle: Tensor) -> Any:
    return vars(handle.untyped_storage())["payload"]


def needs_plain_ops() -> bool:
    """Whether a tracer or a function transform has to see every tensor operation."""
    return (
        torch.jit.is_tracing()
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )
