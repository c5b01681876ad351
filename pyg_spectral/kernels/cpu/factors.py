"""The loops of a sparse `L D Lᵀ`: one that computes it, and a step that solves with it."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.jobs import LANES
from pyg_spectral.kernels.cpu.vectors import (
    count_up,
    filled,
    load,
    multiply_add,
    pointer,
    prefetch,
    store,
)

_AHEAD = 8  # how many rows ahead the features are fetched


@numba.njit(inline="always")
def _row(work: Any, row: int) -> Any:
    return load(work, row * LANES, (row + 1) * LANES, LANES)


@numba.njit(inline="always")
def _eliminate(work: Any, j: int, rows: Any, values: Any, first: int, stop: int) -> None:
    known = _row(work, j)
    for entry in range(first, stop):
        updated = multiply_add(_row(work, rows[entry]), filled(values[entry], LANES), known)
        store(work, rows[entry] * LANES, LANES, updated)


def factorise(
    matrix: tuple,
    shift: float,
    tree: tuple,
    factor: tuple,
    state: tuple,
    position: tuple,
    allowance: int,
) -> tuple:
    """Go on from a position, for about `allowance` entries, and return the next position.

    The rows come in panels of `LANES`. A position is a panel's first row, and the place in
    `reached` of the next column to eliminate, or -1 before the panel is loaded. `L` is stored
    negated, by columns.
    """
    (ptr, col, entries), (order, place, parent) = matrix, tree
    (starts, rows, values, pivots), (scratch, ends, met_by, reached) = factor, state
    (first, top), n, work = position, len(order), pointer(scratch.ctypes.data, np.float64)
    while first < n:
        stop = min(first + LANES, n)
        if top < 0:  # List the columns that the panel touches in `reached[top:n]`, children first.
            top = n
            for k in range(first, stop):
                scratch[k, k - first] = -shift
                for at in range(ptr[order[k]], ptr[order[k] + 1]):
                    j, path = place[col[at]], 0
                    if j <= k:
                        scratch[j, k - first] += entries[at]
                    while j < first and met_by[j] != first:
                        reached[path], met_by[j], path, j = j, first, path + 1, parent[j]
                    for back in range(path - 1, -1, -1):
                        top -= 1
                        reached[top] = reached[back]
        for at in range(top, n + stop - first):
            if allowance <= 0:
                return first, at
            j = reached[at] if at < n else first + at - n
            if j >= first:
                pivots[j] = scratch[j, j - first]
            for k in range(max(j + 1, first), stop):
                if scratch[j, k - first] != 0 and ends[j] < starts[j + 1]:
                    rows[ends[j]], values[ends[j]] = k, -scratch[j, k - first] / pivots[j]
                    ends[j] += 1
            _eliminate(work, j, rows, values, starts[j], ends[j])
            store(work, j * LANES, LANES, filled(0.0, LANES))
            allowance -= LANES + ends[j] - starts[j]
        first, top = stop, -1
    return first, top


def pad_columns(factor: tuple, ends: ndarray, parent: ndarray, first: int, stop: int) -> None:
    """Put zeros in the room of the entries that cancelled or underflowed."""
    starts, rows, values, _ = factor
    for j in range(first, stop):
        for entry in range(ends[j], starts[j + 1]):
            rows[entry], values[entry] = parent[j], 0.0


def step() -> Callable[..., None]:
    """`Update`'s first six fields, with the inverse as the matrix. A task has `LANES` columns."""
    real = np.float64

    def loop(begin: int, end: int, job: jobs.Solve) -> None:
        order, starts = pointer(job.order, np.int32), pointer(job.starts, np.int64)
        rows, values = pointer(job.rows, np.int32), pointer(job.values, real)
        pivots, x = pointer(job.pivots, real), pointer(job.x, real)
        out, previous = pointer(job.out, real), pointer(job.previous, real)
        term, n, width = pointer(job.term, real), job.nodes, job.width
        a, b, c, size = job.a, job.b, job.c, n * width
        zero = share = filled(0.0, LANES)
        for _ in range(job.stop_column):
            task = count_up(job, "next_task")
            column = job.first_column + task * LANES
            if column >= job.stop_column:
                break
            # Another thread may take up a solve that is unfinished, so its task owns the scratch.
            is_whole = job.forward_stop - job.forward_first == job.back_stop - job.back_first
            work = pointer(job.scratch + (begin if is_whole else task) * n * LANES * 8, real)
            if job.term:
                share = load(pointer(job.coefficient, real), column, width, LANES)
            for j in range(n if job.forward_first == 0 < job.forward_stop else 0):
                for line in (0, 8):
                    prefetch(x, order[min(j + 2 * _AHEAD, n - 1)] * width + column + line)
                store(work, j * LANES, LANES, load(x, order[j] * width + column, size, LANES))
            for j in range(job.forward_first, job.forward_stop):
                _eliminate(work, j, rows, values, starts[j], starts[j + 1])
            for j in range(job.back_stop - 1, job.back_first - 1, -1):
                result = multiply_add(zero, filled(a / pivots[j], LANES), _row(work, j))
                for entry in range(starts[j + 1] - 1, starts[j] - 1, -1):
                    result = multiply_add(
                        result, filled(values[entry], LANES), _row(work, rows[entry])
                    )
                store(work, j * LANES, LANES, result)
                at, later = order[j] * width + column, order[max(j - _AHEAD, 0)] * width + column
                for line in (later, later + 8):
                    prefetch(x, line)
                    prefetch(out, line)
                    prefetch(term if job.term else x, line)
                result = multiply_add(result, filled(b, LANES), load(x, at, size, LANES))
                if job.previous:
                    result = multiply_add(result, filled(c, LANES), load(previous, at, size, LANES))
                if job.term:
                    result = multiply_add(result, share, load(term, at, size, LANES))
                store(out, at, min(width - column, LANES), result)

    return loop
