"""The loops that a new graph passes through, and the one that recognises a known graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyg_spectral.kernels.cpu.graphs import NORMALIZATIONS
from pyg_spectral.kernels.cpu.launch import FIRST_FIELD, NEXT_TASK, RESULT, TASKS
from pyg_spectral.kernels.cpu.vectors import as_float, count_up, pointer

F = FIRST_FIELD
PLAIN, SYM = NORMALIZATIONS.index(None), NORMALIZATIONS.index("sym")


def differs(private: Any, given: Any) -> Callable[..., None]:
    """Whether two matrices of integers differ. The private one has contiguous rows."""

    def loop(begin: int, end: int, job: Any) -> None:
        count, ours, our_rows = job[F], pointer(job[F + 1], private), job[F + 2]
        theirs, their_rows, stride = pointer(job[F + 3], given), job[F + 4], job[F + 5]
        for _ in range(job[TASKS]):
            task = count_up(job, NEXT_TASK)
            if task >= job[TASKS]:
                break
            found = 0
            for row in range(job[F + 6]):
                for at in range(count * task // job[TASKS], count * (task + 1) // job[TASKS]):
                    found |= ours[row * our_rows + at] ^ theirs[row * their_rows + at * stride]
            if found:
                job[RESULT] = 1

    return loop


def sort(real: Any, index: Any) -> Callable[..., None]:
    """A stable counting sort by row, into zeroed memory. The result is the longest row's length."""

    def loop(begin: int, end: int, job: Any) -> None:
        row, col = pointer(job[F], index), pointer(job[F + 1], index)
        values, ptr = pointer(job[F + 2], real), pointer(job[F + 3], index)
        to_col, to_values = pointer(job[F + 4], index), pointer(job[F + 5], real)
        rows, count, start, longest = job[F + 6], job[F + 7], 0, 0
        for entry in range(count):
            ptr[row[entry] + 1] += 1
        for at in range(1, rows + 1):  # each row's start, one place on, where its end will be
            longest = max(longest, ptr[at])
            ptr[at], start = start, start + ptr[at]
        for entry in range(count):
            place = ptr[row[entry] + 1]
            to_col[place], to_values[place], ptr[row[entry] + 1] = (
                col[entry],
                values[entry],
                place + 1,
            )
        job[RESULT] = longest

    return loop


def copy(private: Any, given: Any) -> Callable[..., None]:
    """Copy the edges and add the diagonal. The result is 1 if a node does not exist."""

    def loop(begin: int, end: int, job: Any) -> None:
        ours, theirs = pointer(job[F], private), pointer(job[F + 1], given)
        row_stride, stride = job[F + 2], job[F + 3]
        count, nodes, outside = job[F + 4], max(job[F + 5], job[F + 6]), False
        for row in range(2):
            size = job[F + 5 + row]
            for at in range(count):
                node = theirs[row * row_stride + at * stride]
                outside |= (node < 0) | (node >= size)
                ours[row * (count + nodes) + at] = node
            for node in range(nodes):
                ours[row * (count + nodes) + count + node] = node
        job[RESULT] = outside

    return loop


def normalize(real: Any, index: Any) -> Callable[..., None]:
    """What `graph/entries.py` defines. The result is 1 where that has to take over."""

    def loop(begin: int, end: int, job: Any) -> None:
        source, target = pointer(job[F], index), pointer(job[F + 1], index)
        weighted, weight = job[F + 2] != 0, pointer(job[F + 2], real)
        sums, out = pointer(job[F + 3], np.float64), pointer(job[F + 4], real)
        count, nodes, kind, laplacian = job[F + 5], job[F + 6], job[F + 7], job[F + 8] != 0
        as_given = job[F + 9] != 0
        self_loops, scale = as_float(job[F + 10]), as_float(job[F + 11])
        shift, largest, bad = as_float(job[F + 12]), as_float(job[F + 13]), False
        for edge in range(count):  # for each node: its other edges, its loops, and their count
            at, size = 3 * np.int64(target[edge]), weight[edge] if weighted else real(1)
            bad |= not abs(size) <= largest
            if source[edge] == target[edge]:
                sums[at + 1] += size
                sums[at + 2] += 1
            else:
                sums[at] += size
        for node in range(nodes):
            others, own = sums[3 * node], sums[3 * node + 1]
            if self_loops < 0:
                own = 0.0
            elif self_loops > 0:
                own = self_loops if sums[3 * node + 2] == 0 else own if weighted else 1.0
            degree, diagonal = others + own, others if laplacian else own
            sends = receives = 1.0
            if kind != PLAIN:
                bad |= not abs(degree) <= largest or (kind == SYM and degree < 0)
                diagonal = diagonal / degree if degree != 0 else 1.0 * laplacian
                receives = 1 / degree if degree != 0 else 0.0
                bad |= abs(receives) == math.inf  # which a root or a division would survive
            if kind == SYM:
                sends = receives = math.sqrt(receives)
            sums[3 * node], sums[3 * node + 1] = sends, receives * (-scale if laplacian else scale)
            out[count + node] = scale * diagonal + shift
        for edge in range(count):
            size = sums[3 * np.int64(source[edge])] * sums[3 * np.int64(target[edge]) + 1]
            moved = source[edge] == target[edge] and not as_given
            out[edge] = 0.0 if moved else size * weight[edge] if weighted else size
        job[RESULT] = bad

    return loop
