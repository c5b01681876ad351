"""The loops of the sparse product: one fused step, and the gradient in the entries."""

from collections.abc import Callable
from typing import Any

import numba

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.layout import AHEAD, ROW_COST, SEGMENT
from pyg_spectral.kernels.cpu.vectors import (
    count_up,
    filled,
    load,
    multiply_add,
    pointer,
    prefetch,
    store,
)

_CACHED_ELEMENTS = 1 << 18  # beyond this size, x is worth fetching ahead


def _tile(lanes: int) -> Any:
    """The step on some rows and up to `lanes` columns, whose sums stay in registers."""
    ahead = tuple(range(0, lanes, 16))

    @numba.njit(error_model="numpy")
    def tile(
        job: jobs.Step, task: int, first: int, last: int, column: int, real: Any, index: Any
    ) -> None:
        starts, to_ends = pointer(job.starts, index), job.to_ends
        col, values, x = pointer(job.col, index), pointer(job.values, real), pointer(job.x, real)
        out, total = pointer(job.out, real), pointer(job.total, real)
        width, x_size, sums, term_size = job.width, job.x_size, job.segment_sums, job.term_size
        previous, term, other = job.previous, job.term, job.other
        count, size, far = min(width - column, lanes), job.rows * width, x_size > _CACHED_ELEMENTS
        a, b, c = real(job.a), real(job.b), real(job.c)
        zero, one, accumulates = filled(real(0), lanes), filled(real(1), lanes), job.total != 0
        coefficient, share, dot = one, one, zero
        if job.coefficient_size == 1:
            coefficient = filled(pointer(job.coefficient, real)[0], lanes)
        elif job.coefficient_size:
            coefficient = load(pointer(job.coefficient, real), column, width, lanes)
        if job.share_size == 1:
            share = filled(pointer(job.share, real)[0], lanes)
        elif job.share_size:
            share = load(pointer(job.share, real), column, width, lanes)

        # `previous` and `total` are read a row early, since a load that follows a partial store
        # to the same place has to wait for it.
        earlier = summed = zero
        if previous and first < last:
            earlier = load(pointer(previous, real), first * width + column, size, lanes)
        if accumulates and first < last:
            summed = load(total, first * width + column, size, lanes)
        for row in range(first, last):
            product, entry, end = zero, numba.int64(starts[row]), numba.int64(starts[row + to_ends])
            while sums and end - entry >= SEGMENT:
                at = entry // SEGMENT * width + column
                product = multiply_add(
                    product, one, load(pointer(sums, real), at, at + count, lanes)
                )
                entry += SEGMENT
            waiting = zero
            while entry < end:
                if lanes <= 16:  # Two sums take turns, so that an addition need not wait.
                    product, waiting = waiting, product
                if far:
                    for line in ahead:
                        prefetch(x, col[entry + AHEAD] * width + column + line)
                sent = load(x, col[entry] * width + column, x_size, lanes)
                product = multiply_add(product, filled(values[entry], lanes), sent)
                entry += 1
            product = multiply_add(product, one, waiting) if lanes <= 16 else product

            at, result = row * width + column, multiply_add(zero, filled(a, lanes), product)
            later = at + width if row + 1 < last else at
            if b != 0:
                result = multiply_add(result, filled(b, lanes), load(x, at, size, lanes))
            if previous:
                result = multiply_add(result, filled(c, lanes), earlier)
                earlier = load(pointer(previous, real), later, size, lanes)
            if term:
                summand = load(
                    pointer(term, real), at if term_size > width else column, term_size, lanes
                )
                result = multiply_add(result, coefficient, summand)
            if accumulates:
                added, summed = multiply_add(summed, share, result), load(total, later, size, lanes)
                store(total, at, count, added)
            if other:
                against = (
                    result if other == job.out else load(pointer(other, real), at, size, lanes)
                )
                dot = multiply_add(dot, result, against)
            store(out, at, count, result)
        if other:
            store(pointer(job.task_dots, real), task * width + column, count, dot)

    return tile


_tile_8, _tile_16, _tile_32, _tile_48, _tile_64 = map(_tile, (8, 16, 32, 48, 64))


@numba.njit(error_model="numpy")
def _first_row(job: jobs.Step, task: int, index: Any) -> int:
    """Where a task starts, so that all have equal work."""
    ptr, low, high = pointer(job.starts, index), 0, job.rows
    if job.to_ends > 1 or task == job.tasks:  # The rows are segments, which are equally long.
        return high * task // job.tasks
    goal = (ptr[high] + ROW_COST * high) * task // job.tasks
    while low < high:
        middle = (low + high) // 2
        if ptr[middle] + ROW_COST * middle < goal:
            low = middle + 1
        else:
            high = middle
    return low


def step(real: Any, index: Any) -> Callable[..., None]:
    def loop(begin: int, end: int, job: jobs.Step) -> None:
        width = job.width
        for _ in range(job.tasks):
            task = count_up(job, "next_task")
            if task >= job.tasks:
                break
            first, last = _first_row(job, task, index), _first_row(job, task + 1, index)
            for column in range(0, width, 64):
                if width - column > 48:
                    _tile_64(job, task, first, last, column, real, index)
                elif width - column > 32:
                    _tile_48(job, task, first, last, column, real, index)
                elif width - column > 16:
                    _tile_32(job, task, first, last, column, real, index)
                elif width - column > 8:
                    _tile_16(job, task, first, last, column, real, index)
                else:
                    _tile_8(job, task, first, last, column, real, index)
            # Whichever thread finishes last adds up the dot products, always in one order.
            if job.other and count_up(job, "finished_tasks") == job.tasks - 1:
                parts, dot, together = pointer(job.task_dots, real), pointer(job.dot, real), 0.0
                for column in range(width):
                    together = together if job.dot_size == 1 else 0.0
                    for part in range(job.tasks):
                        together += parts[part * width + column]
                    dot[column % job.dot_size] = together

    return loop


@numba.njit(fastmath={"reassoc", "contract"})
def _inner(left: Any, right: Any, first: int, second: int, width: int, total: Any) -> Any:
    for column in range(width):
        total += left[first + column] * right[second + column]
    return total


def entry_products(real: Any, index: Any) -> Callable[..., None]:
    def loop(begin: int, end: int, job: jobs.EntryProducts) -> None:
        row, col = pointer(job.row, index), pointer(job.col, index)
        left, right = pointer(job.left, real), pointer(job.right, real)
        out, count, width = pointer(job.out, real), job.count, job.width
        for _ in range(job.tasks):
            task = count_up(job, "next_task")
            if task >= job.tasks:
                break
            for entry in range(count * task // job.tasks, count * (task + 1) // job.tasks):
                later = min(entry + AHEAD, count - 1)
                for line in range(0, min(width, 64), 16):
                    prefetch(left, row[later] * width + line)
                    prefetch(right, col[later] * width + line)
                out[entry] = _inner(
                    left, right, row[entry] * width, col[entry] * width, width, real(0)
                )

    return loop
