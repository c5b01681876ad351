"""The loops of the sparse product: one fused step, and the gradient in the entries."""

from collections.abc import Callable
from math import prod
from typing import Any

import numba
from numba.extending import intrinsic

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.layout import AHEAD, ROW_COST, SEGMENT
from pyg_spectral.kernels.cpu.vectors import (
    add_scaled,
    count_up,
    keep_rolled,
    load_factors,
    load_span,
    multiply_add,
    pointer,
    prefetch,
    prefetch_span,
    store_span,
    widest_piece,
    zeros,
)

_CACHED_ELEMENTS = 1 << 18  # beyond this size, x is worth fetching ahead
_LONG_ROW = 16  # entries. The processor overlaps the additions of shorter rows by itself.
# Each tile adds to the compile time, and each pass over a row to the running time. Thirteen sums
# leave three of AVX2's registers for the other operands.
_PIECES_IN_A_TILE, _WIDEST_TILE = (2, 3, 4, 5, 6, 7, 8, 10, 13), 128


def _tile(real: Any, index: Any, piece: int, pieces: int) -> Callable[..., None]:
    """The step on some rows and `count` columns, whose sums stay in registers."""
    itemsize, takes_turns = real.bitwidth // 8, pieces <= 2
    long_row = _LONG_ROW if takes_turns else SEGMENT

    def tile(job: jobs.Step, task: int, first: int, last: int, column: int, count: int) -> None:
        starts, to_ends, width = pointer(job.starts, index), job.to_ends, job.width
        col, values = pointer(job.col, index), pointer(job.values, real)
        x, far = job.x + column * itemsize, job.x_size > _CACHED_ELEMENTS
        a, b, c, has_b = real(job.a), real(job.b), real(job.c), job.b != 0
        term_stride = width * (job.term_size > width)
        dot = zero = zeros(real, piece, pieces)
        coefficient = load_factors(job.coefficient, job.coefficient_size, column, count, zero)
        share = load_factors(job.share, job.share_size, column, count, zero)

        for row in range(first, last):
            product, entry, end = zero, numba.int64(starts[row]), numba.int64(starts[row + to_ends])
            if end - entry >= long_row:
                while job.segment_sums and end - entry >= SEGMENT:
                    at = entry // SEGMENT * width + column
                    product = add_scaled(product, 1, load_span(job.segment_sums, at, count, zero))
                    entry += SEGMENT
                if takes_turns:  # Two sums take turns, so that an addition need not wait.
                    second = zero
                    while entry + 1 < end:
                        if far:
                            prefetch_span(x, col[entry + AHEAD] * width, count, zero)
                            prefetch_span(x, col[entry + AHEAD + 1] * width, count, zero)
                        sent = load_span(x, col[entry] * width, count, zero)
                        product = add_scaled(product, values[entry], sent)
                        sent = load_span(x, col[entry + 1] * width, count, zero)
                        second = add_scaled(second, values[entry + 1], sent)
                        entry += 2
                    product = add_scaled(product, 1, second)
            while entry < end:
                keep_rolled()  # Unrolling adds branches that short rows mispredict.
                if far:
                    prefetch_span(x, col[entry + AHEAD] * width, count, zero)
                sent = load_span(x, col[entry] * width, count, zero)
                product = add_scaled(product, values[entry], sent)
                entry += 1

            at, result = row * width + column, add_scaled(zero, a, product)
            if has_b:
                result = add_scaled(result, b, load_span(job.x, at, count, zero))
            if job.previous:
                result = add_scaled(result, c, load_span(job.previous, at, count, zero))
            if job.term:
                summand = load_span(job.term, row * term_stride + column, count, zero)
                result = multiply_add(result, coefficient, summand)
            if job.other:
                against = result if job.other == job.out else load_span(job.other, at, count, zero)
                dot = multiply_add(dot, result, against)
            store_span(job.out, at, count, result)
            if job.total:
                added = multiply_add(load_span(job.total, at, count, zero), share, result)
                store_span(job.total, at, count, added)
        if job.other:
            store_span(job.task_dots, task * width + column, count, dot)

    return tile


def _tile_shapes(widest: int) -> list[tuple[int, int]]:
    """The lanes in a piece and the number of pieces for each tile, with the widest tile last."""
    narrow = [(piece, 2) for piece in (2, 4, 8) if piece < widest]
    wide = [(widest, pieces) for pieces in _PIECES_IN_A_TILE if widest * pieces <= _WIDEST_TILE]
    return [(1, 1), (widest, 1), *narrow, *wide]


@intrinsic
def _run_tile(
    _: Any,
    job: Any,
    task: Any,
    first: Any,
    last: Any,
    column: Any,
    rest: Any,
    real: Any,
    index: Any,
) -> Any:
    """Run the first tile that suits the `rest` of the columns, and return how many it took."""
    shapes = _tile_shapes(widest_piece(real.dtype))
    tile_type = numba.void(job, *[numba.int64] * 5)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        *place, rest = args[:6]
        most, done = rest.type(prod(shapes[-1])), builder.append_basic_block()
        count = builder.select(builder.icmp_signed("<", rest, most), rest, most)
        for piece, pieces in shapes:
            relation = "<=" if pieces > 1 else "=="  # A single piece has nothing to overlap.
            with builder.if_then(builder.icmp_signed(relation, count, count.type(piece * pieces))):
                tile = _tile(real.dtype, index.dtype, piece, pieces)
                context.compile_internal(builder, tile, tile_type, [*place, count])
                builder.branch(done)
        builder.unreachable()
        builder.position_at_end(done)
        return count

    return numba.int64(*tile_type.args, real, index), build


@numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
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
            column = 0
            while column < width:
                column += _run_tile(job, task, first, last, column, width - column, real, index)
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
