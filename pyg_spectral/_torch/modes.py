"""What torch is doing with the present call, besides running it.

A layer reads the `Mode` once, and passes it down. Work that is done once for a graph, and the
backward pass, read it for themselves.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as torch_module
from torch.utils._python_dispatch import _disable_current_modes

from pyg_spectral._torch.tensors import FakeTensor

Function = TypeVar("Function", bound=Callable[..., Any])
# During a layer's call on a DTensor, how its nodes are shared among the ranks.
SHARDS: ContextVar[Any] = ContextVar("shards", default=None)
_C, _KEYS = torch._C, torch._C._TorchDispatchModeKey
_PLAIN = {Tensor, torch.nn.Parameter}
_NO_TENSORS = {type(None), bool, int, float, list}


class Mode(NamedTuple):
    grad: bool  # autograd is recording
    autocast: bool  # on the device of the features
    compiling: bool  # by torch.compile or torch.export
    watched: bool  # a compiler or dispatch mode has to see each kernel as a custom operator
    tracing: bool  # by torch.jit.trace, under which even a size is a tensor
    plain_ops: bool  # a tracer or function transform has to see ordinary tensor operations
    recording: bool  # the call will be replayed on other inputs, so no value may steer it
    global_hooks: bool  # calling any module runs more than its `forward`
    shards: Any  # the value of `SHARDS`


def read_mode(like: Tensor | None = None) -> Mode:
    """The mode for features `like` these. Without any, autocast counts as off."""
    autocast = False
    if like is not None and not like.is_meta:
        autocast = torch.is_autocast_enabled("cpu" if like.is_cpu else like.device.type)
    grad, hooks = (
        torch.is_grad_enabled(),
        bool(
            torch_module._global_forward_hooks
            or torch_module._global_forward_pre_hooks
            or torch_module._global_backward_hooks
            or torch_module._global_backward_pre_hooks
        ),
    )
    transformed = _C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if is_dynamo_compiling() or torch.compiler._is_compiling_flag:
        # In torch 2.11, `torch.compiler.is_exporting()` is also true under `torch.compile`.
        plain_ops = torch.compiler._is_exporting_flag or transformed
        return Mode(grad, autocast, True, True, False, plain_ops, True, hooks, None)
    watched, tracing = _C._len_torch_dispatch_stack() > 0, _C._is_tracing()
    traced = tracing or (watched and _C._get_dispatch_mode(_KEYS.PROXY) is not None)
    recording = traced or (watched and _C._get_dispatch_mode(_KEYS.FAKE) is not None)
    plain_ops, shards = traced or transformed, SHARDS.get()
    fields = grad, autocast, False, watched, tracing, plain_ops, recording, hooks, shards
    return tuple.__new__(Mode, fields)  # which takes half the time of `Mode(...)`


def has_shape_only(tensor: Tensor) -> bool:
    """Whether this is a meta or fake tensor. A compiler's are not, since it can defer a shape."""
    return (tensor.is_meta or isinstance(tensor, FakeTensor)) and not torch.compiler.is_compiling()


def is_readable(tensor: Tensor, mode: Mode | None = None) -> bool:
    """Whether the tensor's values may steer the call."""
    return not ((mode or read_mode()).recording or has_shape_only(tensor))


def are_plain(*arguments: Any) -> bool:
    """Whether a kernel may read each tensor among these at its address.

    It may not read a wrapper or a subclass, nor a lazily negated or lazily zero tensor.
    """
    for value in arguments:
        if type(value) in _PLAIN:
            if value.is_neg() or value._is_zerotensor() or not _C._has_storage(value):
                return False
            if value.data_ptr() == 0:
                return False
        elif type(value) not in _NO_TENSORS and isinstance(value, Tensor):
            return False
    return True


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    enabled = not like.is_meta and torch.is_autocast_enabled(like.device.type)
    return torch.autocast(like.device.type, enabled=False) if enabled else nullcontext()


def unobserved() -> AbstractContextManager[Any]:
    """Hide work from dispatch modes, since one that checkpoints would expect it to recur alike."""
    return _disable_current_modes() if _C._len_torch_dispatch_stack() else nullcontext()


def remembered(function: Function) -> Function:
    """Keep the results of a pure function of plain values. A compiler traces it instead."""
    kept = lru_cache(maxsize=1024, typed=True)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return function(*arguments) if is_dynamo_compiling() else kept(*arguments)

    return cast(Function, call)


def constant(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep the tensors that a function makes, except where torch has to see them being made."""
    kept = lru_cache(maxsize=32)(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*arguments: Any) -> Tensor:
        mode = read_mode()
        return make(*arguments) if mode.watched or mode.plain_ops else kept(*arguments)

    return get
