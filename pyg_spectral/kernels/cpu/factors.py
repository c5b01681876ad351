"""The loops of a sparse `L D Lᵀ`: one that computes it, and a step that solves with it."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.inverse import LANES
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
    matrix: tuple, shift: float, tree: tuple, factor: tuple, pivots: ndarray, scratch: ndarray
) -> None:
    """Row by row, for a panel of rows at a time. `L` is stored negated, by columns."""
    (ptr, col, entries), (order, parent), (starts, rows, values) = matrix, tree, factor
    n, work = len(order), pointer(scratch.ctypes.data, np.float64)
    place, met_by, ends = np.empty(n, np.int32), np.full(n, -1, np.int32), starts.copy()
    reached = np.empty(n + 1, np.int32)  # the columns that a panel touches, children first
    for k in range(n):
        place[order[k]] = k
    for first in range(0, n, LANES):
        stop, top = min(first + LANES, n), n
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
            j = reached[at] if at < n else first + at - n
            if j >= first:
                pivots[j] = scratch[j, j - first]
            for k in range(max(j + 1, first), stop):
                if scratch[j, k - first] != 0 and ends[j] < starts[j + 1]:
                    rows[ends[j]], values[ends[j]] = k, -scratch[j, k - first] / pivots[j]
                    ends[j] += 1
            _eliminate(work, j, rows, values, starts[j], ends[j])
            store(work, j * LANES, LANES, filled(0.0, LANES))
    for j in range(n):  # entries that cancelled or underflowed
        for entry in range(ends[j], starts[j + 1]):
            rows[entry], values[entry] = parent[j], 0.0


def step() -> Callable[..., None]:
    """`Update`'s first six fields, with the inverse as the matrix. Tasks share the columns."""
    real = np.float64

    def loop(begin: int, end: int, job: jobs.Solve) -> None:
        order, starts = pointer(job.order, np.int32), pointer(job.starts, np.int64)
        rows, values = pointer(job.rows, np.int32), pointer(job.values, real)
        pivots, x = pointer(job.pivots, real), pointer(job.x, real)
        out, previous = pointer(job.out, real), pointer(job.previous, real)
        term, n, width = pointer(job.term, real), job.nodes, job.width
        work, size = pointer(job.scratch + begin * n * LANES * 8, real), n * width
        a, b, c = job.a, job.b, job.c
        zero = share = filled(0.0, LANES)
        for _ in range(width):
            column = count_up(job, "next_task") * LANES
            if column >= width:
                break
            if job.term:
                share = load(pointer(job.coefficient, real), column, width, LANES)
            for j in range(n):
                for line in (0, 8):
                    prefetch(x, order[min(j + 2 * _AHEAD, n - 1)] * width + column + line)
                store(work, j * LANES, LANES, load(x, order[j] * width + column, size, LANES))
            for j in range(n):
                _eliminate(work, j, rows, values, starts[j], starts[j + 1])
            for j in range(n - 1, -1, -1):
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
