"""The loops that a new graph passes through, and the one that recognises a known graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.graphs import GIVEN_LOOPS, NORMALIZATIONS
from pyg_spectral.kernels.cpu.vectors import count_up, pointer

PLAIN, SYM = NORMALIZATIONS.index(None), NORMALIZATIONS.index("sym")
LAST, ADDED_TO, REPLACED = map(GIVEN_LOOPS.index, ("last", "added to", "replaced"))


def differs(private: Any, given: Any) -> Callable[..., None]:
    """Whether two matrices of integers differ. The private one has contiguous rows."""

    def loop(begin: int, end: int, job: jobs.Compare) -> None:
        count, ours, our_rows = job.count, pointer(job.private, private), job.private_row_stride
        theirs = pointer(job.given, given)
        their_rows, stride = job.given_row_stride, job.given_stride
        for _ in range(job.tasks):
            task = count_up(job, "next_task")
            if task >= job.tasks:
                break
            found = 0
            for row in range(job.rows):
                for at in range(count * task // job.tasks, count * (task + 1) // job.tasks):
                    found |= ours[row * our_rows + at] ^ theirs[row * their_rows + at * stride]
            if found:
                job.result = 1

    return loop


def sort(real: Any, index: Any) -> Callable[..., None]:
    """A stable counting sort by row, into zeroed memory. The result is the longest row's length."""

    def loop(begin: int, end: int, job: jobs.Sort) -> None:
        row, col = pointer(job.row, index), pointer(job.col, index)
        values, ptr = pointer(job.values, real), pointer(job.starts, index)
        to_col, to_values = pointer(job.sorted_col, index), pointer(job.sorted_values, real)
        rows, count, start, longest = job.rows, job.count, 0, 0
        for entry in range(count):
            ptr[row[entry] + 1] += 1
        # `ptr[row + 1]` is set to the row's start, and filling the row moves it to the row's end.
        for at in range(1, rows + 1):
            longest = max(longest, ptr[at])
            ptr[at], start = start, start + ptr[at]
        for entry in range(count):
            place = ptr[row[entry] + 1]
            to_col[place], to_values[place], ptr[row[entry] + 1] = (
                col[entry],
                values[entry],
                place + 1,
            )
        job.result = longest

    return loop


def copy(private: Any, given: Any) -> Callable[..., None]:
    """Copy the edges and add the diagonal. The result is 1 if a node does not exist."""

    def loop(begin: int, end: int, job: jobs.CopyEdges) -> None:
        ours, theirs = pointer(job.private, private), pointer(job.given, given)
        row_stride, stride = job.given_row_stride, job.given_stride
        count, nodes, outside = job.count, max(job.sources, job.targets), False
        for row in range(2):
            size = job.targets if row else job.sources
            for at in range(count):
                node = theirs[row * row_stride + at * stride]
                outside |= (node < 0) | (node >= size)
                ours[row * (count + nodes) + at] = node
            for node in range(nodes):
                ours[row * (count + nodes) + count + node] = node
        job.result = outside

    return loop


def normalize(real: Any, index: Any) -> Callable[..., None]:
    """The values that `graph/entries.py` defines. The result is 1 if that file has to do it."""

    def loop(begin: int, end: int, job: jobs.Normalize) -> None:
        source, target = pointer(job.source, index), pointer(job.target, index)
        weighted, weight = job.weight != 0, pointer(job.weight, real)
        sums, out = pointer(job.sums, np.float64), pointer(job.out, real)
        count, nodes, kind = job.count, job.nodes, job.normalization
        laplacian, as_given = job.laplacian != 0, job.as_given != 0
        self_loops, scale, shift = job.self_loops, job.scale, job.shift
        keeps_last = self_loops > 0 and job.given_loops == LAST
        largest, bad = job.largest, False
        for edge in range(count):  # for each node: its other edges, its loops, and their count
            at, size = 3 * np.int64(target[edge]), weight[edge] if weighted else real(1)
            bad |= not abs(size) <= largest
            if source[edge] == target[edge]:
                sums[at + 1] = size if keeps_last else sums[at + 1] + size
                sums[at + 2] += 1
            else:
                sums[at] += size
        for node in range(nodes):
            others, own = sums[3 * node], sums[3 * node + 1]
            if self_loops < 0:
                own = 0.0
            elif self_loops > 0 and job.given_loops == ADDED_TO:
                own += self_loops
            elif self_loops > 0 and job.given_loops == REPLACED:
                own = self_loops
            elif self_loops > 0:
                own = self_loops if sums[3 * node + 2] == 0 else own if weighted else 1.0
            degree, diagonal = others + own, others if laplacian else own
            sends = receives = 1.0
            if kind != PLAIN:
                bad |= not abs(degree) <= largest or (kind == SYM and degree < 0)
                diagonal = diagonal / degree if degree != 0 else 1.0 * laplacian
                receives = 1 / degree if degree != 0 else 0.0
                bad |= abs(receives) == math.inf  # `entries.py` avoids this overflow.
            if kind == SYM:
                sends = receives = math.sqrt(receives)
            sums[3 * node], sums[3 * node + 1] = sends, receives * (-scale if laplacian else scale)
            out[count + node] = scale * diagonal + shift
        for edge in range(count):
            size = sums[3 * np.int64(source[edge])] * sums[3 * np.int64(target[edge]) + 1]
            moved = source[edge] == target[edge] and not as_given
            out[edge] = 0.0 if moved else size * weight[edge] if weighted else size
        job.result = bad

    return loop
