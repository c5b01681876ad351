"""Python objects that travel as tensors, and the modes in which they cannot.

A custom operator takes tensors only. A handle is a one-element tensor that owns
an object, so `torch.compile` passes a prepared matrix from operator to operator,
and on to the backward pass, without copying it or looking inside.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def blank_handle() -> Tensor:
    return torch.empty(1, dtype=torch.int64, device="cpu")


def to_handle(payload: object) -> Tensor:
    with torch.inference_mode(False):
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
