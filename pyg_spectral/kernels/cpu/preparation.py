"""The loops that copy a new graph, sort given values, and recognise a known graph."""

from collections.abc import Callable
from typing import Any

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.vectors import count_up, pointer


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
