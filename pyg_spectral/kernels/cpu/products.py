"""The loops of the sparse product: one fused step, and the gradient in the entries."""

from collections.abc import Callable
from typing import Any

import numba

from pyg_spectral.kernels.cpu.launch import FINISHED, FIRST_FIELD, NEXT_TASK, TASKS
from pyg_spectral.kernels.cpu.layout import AHEAD, ROW_COST, SEGMENT
from pyg_spectral.kernels.cpu.vectors import (
    as_float,
    count_up,
    filled,
    load,
    multiply_add,
    pointer,
    prefetch,
    store,
)

# The fields of a step's job, in the order in which `CpuLayout` passes them.
STARTS, COL, VALUES, TO_ENDS, X, OUT, SEGMENT_SUMS, PREVIOUS = range(FIRST_FIELD, FIRST_FIELD + 8)
TERM, COEFFICIENT, TOTAL, SHARE, OTHER, DOT, TASK_DOTS = range(PREVIOUS + 1, PREVIOUS + 8)
X_SIZE, TERM_SIZE, COEFFICIENTS, SHARES, DOTS = range(TASK_DOTS + 1, TASK_DOTS + 6)
ROWS, WIDTH, A, B, C = range(DOTS + 1, DOTS + 6)
_CACHED_ELEMENTS = 1 << 18  # beyond this size, x is worth fetching ahead


def _tile(lanes: int) -> Any:
    """The step on some rows and up to `lanes` columns, whose sums stay in registers."""
    ahead = tuple(range(0, lanes, 16))

    @numba.njit(error_model="numpy")
    def tile(
        job: Any, task: int, first: int, last: int, column: int, real: Any, index: Any
    ) -> None:
        starts, to_ends = pointer(job[STARTS], index), job[TO_ENDS]
        col, values, x = pointer(job[COL], index), pointer(job[VALUES], real), pointer(job[X], real)
        out, total = pointer(job[OUT], real), pointer(job[TOTAL], real)
        width, x_size, sums, term_size = job[WIDTH], job[X_SIZE], job[SEGMENT_SUMS], job[TERM_SIZE]
        previous, term, other = job[PREVIOUS], job[TERM], job[OTHER]
        count, size, far = min(width - column, lanes), job[ROWS] * width, x_size > _CACHED_ELEMENTS
        a, b, c = real(as_float(job[A])), real(as_float(job[B])), real(as_float(job[C]))
        zero, one, accumulates = filled(real(0), lanes), filled(real(1), lanes), job[TOTAL] != 0
        coefficient, share, dot = one, one, zero
        if job[COEFFICIENTS] == 1:
            coefficient = filled(pointer(job[COEFFICIENT], real)[0], lanes)
        elif job[COEFFICIENTS]:
            coefficient = load(pointer(job[COEFFICIENT], real), column, width, lanes)
        if job[SHARES] == 1:
            share = filled(pointer(job[SHARE], real)[0], lanes)
        elif job[SHARES]:
            share = load(pointer(job[SHARE], real), column, width, lanes)

        # These two are read a row early, since a load right behind a partial store waits for it.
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
                if lanes <= 16:  # two sums in turn, as one short vector would wait for itself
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
                    result if other == job[OUT] else load(pointer(other, real), at, size, lanes)
                )
                dot = multiply_add(dot, result, against)
            store(out, at, count, result)
        if other:
            store(pointer(job[TASK_DOTS], real), task * width + column, count, dot)

    return tile


_tile_8, _tile_16, _tile_32, _tile_48, _tile_64 = map(_tile, (8, 16, 32, 48, 64))


@numba.njit(error_model="numpy")
def _first_row(job: Any, task: int, index: Any) -> int:
    """Where a task starts, so that all have equal work."""
    ptr, low, high = pointer(job[STARTS], index), 0, job[ROWS]
    if job[TO_ENDS] > 1 or task == job[TASKS]:  # segments are equally long
        return high * task // job[TASKS]
    goal = (ptr[high] + ROW_COST * high) * task // job[TASKS]
    while low < high:
        middle = (low + high) // 2
        if ptr[middle] + ROW_COST * middle < goal:
            low = middle + 1
        else:
            high = middle
    return low


def step(real: Any, index: Any) -> Callable[..., None]:
    def loop(begin: int, end: int, job: Any) -> None:
        width = job[WIDTH]
        for _ in range(job[TASKS]):
            task = count_up(job, NEXT_TASK)
            if task >= job[TASKS]:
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
            if job[OTHER] and count_up(job, FINISHED) == job[TASKS] - 1:
                parts, dot, together = pointer(job[TASK_DOTS], real), pointer(job[DOT], real), 0.0
                for column in range(width):
                    together = together if job[DOTS] == 1 else 0.0
                    for part in range(job[TASKS]):
                        together += parts[part * width + column]
                    dot[column % job[DOTS]] = together

    return loop


@numba.njit(fastmath={"reassoc", "contract"})
def _inner(left: Any, right: Any, first: int, second: int, width: int, total: Any) -> Any:
    for column in range(width):
        total += left[first + column] * right[second + column]
    return total


def entry_products(real: Any, index: Any) -> Callable[..., None]:
    def loop(begin: int, end: int, job: Any) -> None:
        row, col = pointer(job[FIRST_FIELD], index), pointer(job[FIRST_FIELD + 1], index)
        left, right = pointer(job[FIRST_FIELD + 2], real), pointer(job[FIRST_FIELD + 3], real)
        out, count, width = (
            pointer(job[FIRST_FIELD + 4], real),
            job[FIRST_FIELD + 5],
            job[FIRST_FIELD + 6],
        )
        for _ in range(job[TASKS]):
            task = count_up(job, NEXT_TASK)
            if task >= job[TASKS]:
                break
            for entry in range(count * task // job[TASKS], count * (task + 1) // job[TASKS]):
                later = min(entry + AHEAD, count - 1)
                for line in range(0, min(width, 64), 16):
                    prefetch(left, row[later] * width + line)
                    prefetch(right, col[later] * width + line)
                out[entry] = _inner(
                    left, right, row[entry] * width, col[entry] * width, width, real(0)
                )

    return loop
