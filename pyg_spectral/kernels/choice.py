"""Which kernel a graph runs on."""

import os
import shutil
from functools import cache

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu.layout import CpuLayout
from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.portable import PortableLayout
from pyg_spectral.kernels.sparse import SparseLayout


@cache
def _triton_runs(device: torch.device) -> bool:
    """torch's builds for Linux bring Triton, but that needs a C compiler and a recent GPU."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    if not any(shutil.which(os.environ.get("CC", name)) for name in ("gcc", "clang")):
        return False  # even if the driver is cached, a launcher may not be
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # which compiles its driver
    except Exception:
        return False
    return True


def layout_class(kernel: str | None, index: Tensor) -> type[Layout]:
    """The kernel of that name, or the default one for the device."""
    if kernel is None and index.is_cuda:
        kernel = "triton" if _triton_runs(index.device) else "sparse"
    if kernel is None:
        return CpuLayout if index.is_cpu else PortableLayout
    if kernel == "portable":
        return PortableLayout
    if kernel == "sparse":
        return SparseLayout
    if kernel == "triton":
        from pyg_spectral.kernels.triton import TritonLayout  # an optional package

        return TritonLayout
    raise ValueError(f"'kernel' must be None, 'portable', 'sparse' or 'triton', but is {kernel!r}.")
