"""What torch is doing with the present call, besides running it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import _compat

_PLAIN = {Tensor, torch.nn.Parameter}


def needs_plain_ops() -> bool:
    """Whether a tracer or a function transform has to see every tensor operation."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting() or _compat.in_function_transform()
    return torch.jit.is_tracing() or _compat.in_function_transform() or _compat.in_make_fx()


def is_recording() -> bool:
    """Whether the call is being recorded for other inputs, so that no value may steer it."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or (_compat.dispatch_modes() > 0 and (_compat.in_fake_mode() or _compat.in_make_fx()))
    )


def has_shape_only(tensor: Tensor) -> bool:
    """Whether this is a meta or fake tensor. A compiler's are not, since it can defer a shape."""
    return not torch.compiler.is_compiling() and (
        tensor.is_meta or isinstance(tensor, _compat.FakeTensor)
    )


def is_readable(tensor: Tensor) -> bool:
    return not (is_recording() or has_shape_only(tensor))


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    return nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def is_watched(*arguments: object) -> bool:
    """Whether work on these has to pass torch's dispatcher, for a compiler, mode or wrapper."""
    if torch.compiler.is_compiling() or _compat.dispatch_modes():
        return True
    for argument in arguments:
        # A kernel reads addresses, behind which lies nothing for a meta tensor or a lazy zero.
        if isinstance(argument, Tensor) and not (
            type(argument) in _PLAIN
            and _compat.has_storage(argument)
            and argument.data_ptr()
            and not argument.is_neg()
        ):
            return True
    return False
