"""Custom operators, and the Python objects that travel between them.

A custom operator takes tensors only. So where torch is watching, an object travels as a
one-element tensor that owns it, from operator to operator and on to the backward pass.
Elsewhere an object is its own handle, and an operator is a plain call.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.modes import are_plain, read_mode

Handle = Any  # an object, or a tensor that owns one
_library = torch.library.Library("pyg_spectral", "FRAGMENT")


def opaque(fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register an operator that compilers call as it is. `fake` gives its results' shapes.

    Its first argument, and its result, may be a handle, which the schema calls a `Tensor`.
    A caller that has read the `Mode` passes its `watched` by name.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        name = function.__name__.lstrip("_")

        def kernel(*arguments: Any) -> Any:
            result = function(*arguments)
            return result if isinstance(result, tuple) else to_handle(result)

        schema = torch.library.infer_schema(function, mutates_args=(), op_name=name)
        _library.define(schema, tags=[torch.Tag.cudagraph_unsafe])  # handles live on the host
        _library.impl(name, torch.compiler.disable(kernel), "CompositeExplicitAutograd")
        torch.library.register_fake(f"pyg_spectral::{name}", fake, lib=_library)
        operator = getattr(torch.ops.pyg_spectral, name).default

        @wraps(function)
        def call(first: Handle, *others: Any, watched: bool | None = None) -> Any:
            watched = read_mode().watched if watched is None else watched
            if watched or not are_plain(first, *others):
                return operator(to_handle(first), *others)
            return function(first, *others)

        return call

    return register


def blank_handle(like: Tensor, *_: object) -> Tensor:
    return torch.empty(1, dtype=torch.int64, device="meta" if like.is_meta else "cpu")


def to_handle(payload: Handle) -> Tensor:
    if isinstance(payload, Tensor):
        return payload
    handle = torch.empty(1, dtype=torch.int64, device="cpu")
    # The storage outlives the views and detached copies that autograd makes.
    vars(handle.untyped_storage())["payload"] = payload
    return handle


def from_handle(handle: Handle) -> Any:
    return vars(handle.untyped_storage())["payload"] if isinstance(handle, Tensor) else handle
