"""Large tensors that are cheap to fill."""

import ctypes
import mmap
import sys

from torch import Tensor

_HUGE_PAGE = 1 << 21
_MADV_HUGEPAGE = 14  # Linux fixes this number, but Pythons built on old headers lack its name.
if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor with the dtype and device of `like`."""
    out = like.new_empty(*shape)
    # Faulting in small pages takes several times as long as the sparse product that fills them.
    if sys.platform == "linux" and out.nbytes >= 2 * _HUGE_PAGE and out.is_cpu:
        skip = -out.data_ptr() % mmap.PAGESIZE
        _madvise(out.data_ptr() + skip, out.nbytes - skip, _MADV_HUGEPAGE)
    return out
