"""The loop of the dense product, which keeps six rows of the result in AVX-512's registers."""

from collections.abc import Callable
from typing import Any

import numba

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.vectors import count_up, filled, load, multiply_add, pointer, store

# The blocks are sized so that data which is read again is still in the cache.
_DEPTH_BLOCK, _ROW_BLOCK, _CACHED = 128, 96, 1 << 16


def _block(lanes: int) -> Any:
    """Some rows and up to `lanes` columns of `start + left · right`, over some of the depth."""

    @numba.njit(error_model="numpy")
    def block(
        job: jobs.DenseProduct,
        out: Any,
        start: int,
        step: int,
        rows: Any,
        depths: Any,
        column: int,
        real: Any,
    ) -> None:
        left, right, width = pointer(job.left, real), pointer(job.right, real), job.width
        row_stride, stride, size = job.left_row_stride, job.left_stride, job.depth * width
        count, last, given = min(width - column, lanes), rows[1] - 1, pointer(start, real)
        for r0 in range(rows[0], rows[1], 6):  # the last row stands in for any that are missing
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            r4, r5, end = min(r0 + 4, last), min(r0 + 5, last), last * step + width
            s0 = s1 = s2 = s3 = s4 = s5 = filled(real(0), lanes)
            if start:
                s0 = load(given, r0 * step + column, end, lanes)
                s1 = load(given, r1 * step + column, end, lanes)
                s2 = load(given, r2 * step + column, end, lanes)
                s3 = load(given, r3 * step + column, end, lanes)
                s4 = load(given, r4 * step + column, end, lanes)
                s5 = load(given, r5 * step + column, end, lanes)
            for k in range(depths[0], depths[1]):
                row, at = load(right, k * width + column, size, lanes), k * stride
                s0 = multiply_add(s0, filled(left[r0 * row_stride + at], lanes), row)
                s1 = multiply_add(s1, filled(left[r1 * row_stride + at], lanes), row)
                s2 = multiply_add(s2, filled(left[r2 * row_stride + at], lanes), row)
                s3 = multiply_add(s3, filled(left[r3 * row_stride + at], lanes), row)
                s4 = multiply_add(s4, filled(left[r4 * row_stride + at], lanes), row)
                s5 = multiply_add(s5, filled(left[r5 * row_stride + at], lanes), row)
            store(out, r0 * width + column, count, s0)
            store(out, r1 * width + column, count, s1)
            store(out, r2 * width + column, count, s2)
            store(out, r3 * width + column, count, s3)
            store(out, r4 * width + column, count, s4)
            store(out, r5 * width + column, count, s5)

    return block


_block_16, _block_32, _block_48, _block_64 = map(_block, (16, 32, 48, 64))


def multiply(real: Any) -> Callable[..., None]:
    """Tasks share the rows, or else the depth, and then each has a result of its own."""
    itemsize = real().itemsize
    most = 256 // itemsize  # columns whose six rows fit the registers

    def loop(begin: int, end: int, job: jobs.DenseProduct) -> None:
        tasks, width = job.tasks, job.width
        stretch = _DEPTH_BLOCK if job.splits_depth else max(_DEPTH_BLOCK, _CACHED // width)
        for _ in range(tasks):
            task = count_up(job, "next_task")
            if task >= tasks:
                break
            first, last, low, high, address = 0, job.rows, 0, job.depth, job.out
            if job.splits_depth:
                low, high = high * task // tasks, high * (task + 1) // tasks
                address += task * last * width * itemsize
            else:
                first, last = last * task // tasks, last * (task + 1) // tasks
            out = pointer(address, real)
            for row in range(first, last, _ROW_BLOCK):
                rows = row, min(row + _ROW_BLOCK, last)
                start, step = job.start, job.start_row_stride
                for depth in range(low, high, stretch):
                    depths = depth, min(depth + stretch, high)
                    for column in range(0, width, most):
                        if most == 64 and width - column > 48:
                            _block_64(job, out, start, step, rows, depths, column, real)
                        elif most == 64 and width - column > 32:
                            _block_48(job, out, start, step, rows, depths, column, real)
                        elif width - column > 16:
                            _block_32(job, out, start, step, rows, depths, column, real)
                        else:
                            _block_16(job, out, start, step, rows, depths, column, real)
                    start, step = address, width

    return loop


def transpose(real: Any) -> Callable[..., None]:
    """A contiguous transpose, in a fraction of the time that torch takes for a layer's weights."""

    def loop(begin: int, end: int, job: jobs.Transpose) -> None:
        given, row_stride, stride = pointer(job.given, real), job.row_stride, job.stride
        out, rows, columns = pointer(job.out, real), job.rows, job.columns
        for first in range(0, rows, 8):
            for column in range(columns):
                for row in range(first, min(first + 8, rows)):
                    out[column * rows + row] = given[row * row_stride + column * stride]

    return loop
