"""Large allocations: made cheaply, or refused in time."""

import math

import numpy as np
import psutil
import torch
from torch import Tensor

_HUGE_PAGE = 1 << 21


def empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor with the dtype and device of `like`."""
    size = math.prod(shape) * like.element_size()
    if not like.is_cpu or size < 2 * _HUGE_PAGE:
        return like.new_empty(shape)
    # NumPy asks Linux for huge pages and torch does not. Faulting in small pages
    # takes several times as long as the sparse product that fills them.
    raw = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    start = -raw.ctypes.data % _HUGE_PAGE
    storage = torch.from_numpy(raw[start : start + size]).untyped_storage()
    return like.new_empty(0).set_(storage).resize_(shape)  # not a view, so autograd may add to it


def require_memory(size: float, what: str, fix: str) -> None:
    """Refuse work that needs more than the free memory. `size` is in bytes."""
    available = psutil.virtual_memory().available
    if size > available:
        raise MemoryError(
            f"{what} needs about {size / 1e9:,.1f} GB, but only "
            f"{available / 1e9:,.1f} GB of memory is free. {fix}"
        )
