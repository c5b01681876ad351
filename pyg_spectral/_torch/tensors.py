"""Private parts of torch's tensors and of autograd."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor

assert_later = torch._assert_async
MPS_ASSERTS = torch.__version__ >= "2.13"
no_torch_function = torch._C._disabled_torch_function_impl
without_dispatch = torch._C._DisableTorchDispatch
wrapper_tensor = Tensor._make_wrapper_subclass
COPY_OPERATOR = "_to_copy"


def as_array(tensor: Tensor) -> np.ndarray:
    """A tensor's values, also within `torch.func`. Under `vmap` they have the batch's axes too."""
    tensor = torch.func.debug_unwrap(tensor.detach().cpu())
    with torch._C._DisableFuncTorch():
        return tensor.numpy()


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without torch's preparations for `torch.func`, which double its cost."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def edit_count(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def coo_parts(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and detached values of a COO matrix that need not be coalesced."""
    return matrix._indices(), matrix._values()


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


def saved_by(node: Any, name: str) -> Tensor | None:
    """What an autograd node saved, unless an earlier backward pass has freed it."""
    with suppress(RuntimeError):
        return getattr(node, f"_saved_{name}")
    return None


def subclass_on(kind: Any, tensor: Tensor) -> Any:
    """An instance of a dispatching subclass, on that tensor's memory if it has any."""
    if type(tensor) is Tensor and not torch._is_functional_tensor(tensor):
        return Tensor._make_subclass(kind, tensor)
    options: Any = {"dtype": tensor.dtype, "device": tensor.device}
    return wrapper_tensor(kind, tensor.shape, tensor.stride(), tensor.storage_offset(), **options)
