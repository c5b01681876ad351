"""The loops of a sparse `L D Lᵀ`: one that computes it, and a step that solves with it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from pyg_spectral.kernels.cpu.launch import FIRST_FIELD, NEXT_TASK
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

F = FIRST_FIELD
PANEL, LANES, _AHEAD = 16, 8, 16  # rows factorised at once, and columns solved at once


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
    for first in range(0, n, PANEL):
        stop, top = min(first + PANEL, n), n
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
            known = load(work, j * PANEL, n * PANEL, PANEL)
            for entry in range(starts[j], ends[j]):
                to = rows[entry] * PANEL
                updated = multiply_add(
                    load(work, to, to + PANEL, PANEL), filled(values[entry], PANEL), known
                )
                store(work, to, PANEL, updated)
            store(work, j * PANEL, PANEL, filled(0.0, PANEL))
    for j in range(n):  # entries that cancelled or underflowed
        for entry in range(ends[j], starts[j + 1]):
            rows[entry], values[entry] = parent[j], 0.0


def step() -> Callable[..., None]:
    """`Update`'s first six fields, with the inverse as the matrix. Tasks share the columns."""
    real = np.float64

    def loop(begin: int, end: int, job: Any) -> None:
        order, starts = pointer(job[F], np.int32), pointer(job[F + 1], np.int64)
        rows, values = pointer(job[F + 2], np.int32), pointer(job[F + 3], real)
        pivots, x, out = (
            pointer(job[F + 4], real),
            pointer(job[F + 5], real),
            pointer(job[F + 6], real),
        )
        previous, term = pointer(job[F + 7], real), pointer(job[F + 8], real)
        n, width = job[F + 11], job[F + 12]
        a, b, c = (
            as_float(job[F + 13]),
            filled(as_float(job[F + 14]), LANES),
            filled(as_float(job[F + 15]), LANES),
        )
        zero = filled(0.0, LANES)
        work = pointer(job[F + 10] + begin * n * LANES * 8, real)
        for _ in range(width // LANES):
            column = count_up(job, NEXT_TASK) * LANES
            if column >= width:
                break
            for j in range(n):
                prefetch(x, order[min(j + _AHEAD, n - 1)] * width + column)
                at = order[j] * width + column
                store(work, j * LANES, LANES, load(x, at, at + LANES, LANES))
            for j in range(n):
                known = load(work, j * LANES, (j + 1) * LANES, LANES)
                for entry in range(starts[j], starts[j + 1]):
                    to = rows[entry] * LANES
                    summed = load(work, to, to + LANES, LANES)
                    store(
                        work, to, LANES, multiply_add(summed, filled(values[entry], LANES), known)
                    )
            for j in range(n - 1, -1, -1):
                known = load(work, j * LANES, (j + 1) * LANES, LANES)
                result, waiting = multiply_add(zero, filled(a / pivots[j], LANES), known), zero
                for entry in range(starts[j + 1] - 1, starts[j] - 1, -1):
                    to = rows[entry] * LANES
                    known = load(work, to, to + LANES, LANES)
                    result, waiting = (
                        multiply_add(waiting, filled(values[entry], LANES), known),
                        result,
                    )
                result = multiply_add(result, filled(1.0, LANES), waiting)
                store(work, j * LANES, LANES, result)
                at, later = order[j] * width + column, order[max(j - _AHEAD, 0)] * width + column
                prefetch(x, later)
                prefetch(out, later)
                result = multiply_add(result, b, load(x, at, at + LANES, LANES))
                if job[F + 7]:
                    result = multiply_add(result, c, load(previous, at, at + LANES, LANES))
                if job[F + 8]:
                    prefetch(term, later)
                    share = load(pointer(job[F + 9], real), column, width, LANES)
                    result = multiply_add(result, share, load(term, at, at + LANES, LANES))
                store(out, at, LANES, result)

    return loop
