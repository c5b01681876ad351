"""What torch is doing with the present call, besides running it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import _compat

_PLAIN = {Tensor, torch.nn.Parameter}
_NO_TENSORS = {type(None), bool, int, float, list}


def needs_plain_ops() -> bool:
    """Whether a tracer or a function transform has to see every tensor operation."""
    if torch.compiler.is_compiling():
        return _compat.is_exporting() or _compat.in_function_transform()
    return _compat.is_transformed()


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


def is_autocast(like: Tensor) -> bool:
    device = "cpu" if like.is_cpu else like.device.type  # which is quicker
    return not like.is_meta and torch.is_autocast_enabled(device)


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(like.device.type, enabled=False) if is_autocast(like) else nullcontext()


def is_watched(*arguments: object) -> bool:
    """Whether work on these has to pass torch's dispatcher, for a compiler, mode or wrapper."""
    if torch.compiler.is_compiling() or _compat.dispatch_modes():
        return True
    for argument in arguments:  # noqa: SIM110 (a generator would take twice as long)
        if type(argument) not in _NO_TENSORS and not is_plain_tensor(argument):
            return True
    return False


def is_plain_tensor(value: Any) -> bool:
    """Whether a kernel may read it. Behind the address of a lazy zero, say, lies nothing."""
    if type(value) not in _PLAIN:
        return not isinstance(value, Tensor)
    lazy = value.is_neg() or _compat.is_lazy_zero(value)
    return not lazy and _compat.has_storage(value) and value.data_ptr() != 0


def constant(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep a function's results, except where torch has to see them being made."""
    kept = lru_cache(maxsize=32)(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*arguments: Any) -> Tensor:
        return make(*arguments) if is_watched() or needs_plain_ops() else kept(*arguments)

    return get
