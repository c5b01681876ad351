"""The one pass from a graph's edges to a sorted, normalised matrix.

`graph/laplacians/` defines the same values in torch's operations, for other devices and for weights
that need a gradient. A test checks that the two agree.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyg_spectral.kernels import degree_table as columns
from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.recipe import GIVEN_LOOPS, NORMALIZATIONS
from pyg_spectral.kernels.cpu.vectors import pointer

PLAIN, SYM, MEAN = map(NORMALIZATIONS.index, (None, "sym", "mean"))
LAST, ADDED_TO, REPLACED = map(GIVEN_LOOPS.index, ("last", "added to", "replaced"))
# What is summed at each node. The first two places then take its factors as sender and receiver.
OTHERS, LOOPS, LOOP_COUNT, RECEIVED = range(4)
SENDS, RECEIVES, DIAGONAL = OTHERS, LOOPS, LOOP_COUNT


def build(real: Any, index: Any) -> Callable[..., None]:
    """The result is the longest row's length, or -1 for weights that are invalid or extreme."""

    def loop(begin: int, end: int, job: jobs.BuildMatrix) -> None:
        job.result = -1
        source, target = pointer(job.source, index), pointer(job.target, index)
        row, col = (source, target) if job.transposed else (target, source)
        weighted, weight = job.weight != 0, pointer(job.weight, real)
        starts, as_given, largest = pointer(job.starts, index), job.as_given != 0, job.largest
        self_loops, kind, laplacian = job.self_loops, job.normalization, job.laplacian != 0
        keeps_last, by_sender = self_loops > 0 and job.given_loops == LAST, job.by_sender != 0
        sums, bad = np.zeros((job.nodes, 4)), False

        for edge in range(job.count):
            node = source[edge] if by_sender else target[edge]
            size, is_loop = weight[edge] if weighted else real(1), source[edge] == target[edge]
            bad |= not abs(size) <= largest
            if is_loop:
                sums[node, LOOPS] = size if keeps_last else sums[node, LOOPS] + size
                sums[node, LOOP_COUNT] += 1
            else:
                sums[node, OTHERS] += size
            sums[target[edge], RECEIVED] += 1
            starts[row[edge] + 1] += as_given or not is_loop

        for node in range(job.nodes):
            others, own, loop_count = sums[node, OTHERS], sums[node, LOOPS], sums[node, LOOP_COUNT]
            share = 1.0  # how many edges of the full graph each edge into this node stands for
            if job.table:
                table, at = pointer(job.table, real), node * job.table_columns
                outgoing = by_sender and job.table_columns > columns.OUTGOING
                others = table[at + (columns.OUTGOING if outgoing else columns.INCOMING)]
                own = table[at + (columns.LAST_LOOP if keeps_last else columns.LOOPS)]
                loop_count = table[at + columns.LOOP_COUNT]
                share = table[at + columns.EDGE_COUNT] / max(sums[node, RECEIVED], 1.0)
            if self_loops < 0:
                own = 0.0
            elif self_loops > 0 and job.given_loops == ADDED_TO:
                own += self_loops
            elif self_loops > 0 and (job.given_loops == REPLACED or loop_count == 0):
                own = self_loops
            elif self_loops > 0 and not weighted:
                own = 1.0

            diagonal, divisor = others if laplacian else own, others + own
            sends = receives = 1.0
            if kind == MEAN:
                divisor = sums[node, RECEIVED]
            elif job.mass:
                divisor = pointer(job.mass, real)[node] or 1.0
            if kind != PLAIN:
                bad |= not abs(divisor) <= largest or (kind == SYM and divisor < 0)
                diagonal = diagonal / divisor if divisor != 0 else 1.0 * laplacian
                inverse = 1 / divisor if divisor != 0 else 0.0
                bad |= abs(inverse) == math.inf  # The definition in torch avoids this overflow.
                if kind == SYM:
                    sends = receives = math.sqrt(inverse)
                else:
                    sends, receives = (inverse, 1.0) if by_sender else (1.0, inverse)
            sums[node, SENDS], sums[node, RECEIVES] = sends, receives * share
            sums[node, DIAGONAL] = job.scale * diagonal + job.shift
        if bad:
            return

        # `starts[row + 1]` is set to the row's start, and filling the row moves it to its end.
        start, longest = 0, 0
        for at in range(1, job.rows + 1):
            length = starts[at] + (not as_given)
            starts[at], start, longest = start, start + length, max(longest, length)
        to_col, to_values = pointer(job.sorted_col, index), pointer(job.sorted_values, real)
        scale = -job.scale if laplacian else job.scale
        for edge in range(job.count):
            if as_given or source[edge] != target[edge]:
                value = sums[source[edge], SENDS] * sums[target[edge], RECEIVES]
                value *= weight[edge] if weighted else real(1)
                place = starts[row[edge] + 1]
                to_col[place], to_values[place] = col[edge], scale * value
                starts[row[edge] + 1] = place + 1
        for node in range(0 if as_given else job.rows):
            place = starts[node + 1]
            to_col[place], to_values[place], starts[node + 1] = (
                node,
                sums[node, DIAGONAL],
                place + 1,
            )
        job.result = longest

    return loop
