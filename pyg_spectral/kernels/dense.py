"""Products of a tall matrix and a layer's weights, unseen by autograd."""

import torch
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import launch, tasks_for


def _own_loop_is_faster() -> bool:
    """On AMD's processors with AVX-512, MKL takes two or three times as long on tall matrices.

    With AVX2 our loop is the slower one, and it has not been measured against another BLAS or on
    Intel's processors.
    """
    processor = torch.cpu.get_capabilities()
    is_amd = processor.get("cpu_name", "").startswith("AMD")
    # torch's own report heeds ATEN_CPU_CAPABILITY, by which a user may rule AVX-512 out.
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_amd and has_avx512 and torch.backends.mkl.is_available()


_LEAST_WORK = 6e5 if _own_loop_is_faster() else float("inf")
_LEAST_ROWS, _MOST_PARTS = 192, 64


def is_tall(x: Tensor, outputs: int) -> bool:
    """Whether a product of `x` with this many output columns runs on our own loop."""
    size = x.numel()
    return (
        x.dtype in (torch.float32, torch.float64)
        and size * max(outputs, 16) >= _LEAST_WORK
        and size >= _LEAST_ROWS * x.shape[-1]
        and outputs > 0
        and x.is_cpu
    )


def linear(x: Tensor, weight: Tensor, start: Tensor | None, out: Tensor | None = None) -> Tensor:
    """`start + x Wᵀ` for a matrix `x`. `start` is a contiguous row or matrix, and may be `out`."""
    (rows, depth), width = x.shape, weight.shape[0]
    out = empty(x, rows, width) if out is None else out
    if not is_tall(x, width):
        beta = int(start is not None)
        return torch.addmm(out if start is None else start, x, weight.t(), beta=beta, out=out)
    # The loop gets bare addresses, so a mismatch would make it read outside the tensors.
    if weight.shape[1] != depth or weight.dtype != x.dtype or not weight.is_cpu:
        raise ValueError(f"{weight.dtype} {list(weight.shape)} does not fit {list(x.shape)}.")
    if not (x.data_ptr() and weight.data_ptr() and (start is None or start.data_ptr())):
        raise ValueError("The memory of the features or weights has been freed.")
    right, (row_stride, stride) = weight, weight.stride()
    if (row_stride, stride) != (1, width):
        right = x.new_empty(depth, width)
        transpose = jobs.Transpose(
            tasks=1,
            given=weight.data_ptr(),
            row_stride=row_stride,
            stride=stride,
            out=right.data_ptr(),
            rows=width,
            columns=depth,
        )
        launch(transpose, x.dtype)
    row_stride, stride = x.stride()
    job = jobs.DenseProduct(
        tasks=min(tasks_for(rows * depth * max(width, 16) // 8), 1 + rows // 48),
        left=x.data_ptr(),
        left_row_stride=row_stride,
        left_stride=stride,
        right=right.data_ptr(),
        out=out.data_ptr(),
        rows=rows,
        depth=depth,
        width=width,
    )
    if start is not None:
        job.start, job.start_row_stride = start.data_ptr(), width if start.dim() == 2 else 0
    launch(job, x.dtype)
    return out


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`gradᵀ x`."""
    (depth, rows), width = grad.shape, x.shape[1]
    if not is_tall(x, rows):
        return x.new_empty(rows, width).addmm_(grad.T, x, beta=0)  # Autocast skips this form.
    if not x.data_ptr():
        raise ValueError("The features' memory has been freed.")
    tasks = min(tasks_for(depth * rows * max(width, 16) // 16), depth // (4 * min(rows, width)))
    tasks = min(max(2, min(tasks, _MOST_PARTS) // 2 * 2), depth)
    x, parts = x.contiguous(), x.new_empty(tasks, rows, width)
    stride, row_stride = grad.stride()  # swapped, since the left factor is the transpose
    job = jobs.DenseProduct(
        tasks=tasks,
        left=grad.data_ptr(),
        left_row_stride=row_stride,
        left_stride=stride,
        right=x.data_ptr(),
        out=parts.data_ptr(),
        rows=rows,
        depth=depth,
        width=width,
        splits_depth=True,
    )
    launch(job, x.dtype)
    return parts.sum(0)
