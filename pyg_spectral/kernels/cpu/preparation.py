"""The loops that a new graph passes through, and the one that recognises a known graph."""

from collections.abc import Callable
from typing import Any

from pyg_spectral.kernels.cpu.launch import FIRST_FIELD, NEXT_TASK, RESULT, TASKS
from pyg_spectral.kernels.cpu.layout import AHEAD
from pyg_spectral.kernels.cpu.vectors import count_up, pointer


def differs(private: Any, given: Any) -> Callable[..., None]:
    """Whether two matrices differ. The private one has contiguous rows."""

    def loop(begin: int, end: int, job: Any) -> None:
        rows, columns, private_stride = job[FIRST_FIELD], job[FIRST_FIELD + 1], job[FIRST_FIELD + 3]
        row_stride, stride = job[FIRST_FIELD + 5], job[FIRST_FIELD + 6]
        ours, theirs = pointer(job[FIRST_FIELD + 2], private), pointer(job[FIRST_FIELD + 4], given)
        for _ in range(job[TASKS]):
            task = count_up(job, NEXT_TASK)
            if task >= job[TASKS]:
                break
            first, last, found = columns * task // job[TASKS], columns * (task + 1) // job[TASKS], 0
            for row in range(rows):
                for at in range(first, last):
                    found |= (
                        ours[row * private_stride + at] != theirs[row * row_stride + at * stride]
                    )
            if found:
                job[RESULT] = 1

    return loop


def sort(real: Any, index: Any) -> Callable[..., None]:
    """A stable counting sort by row. The result is the length of the longest."""

    def loop(begin: int, end: int, job: Any) -> None:
        row, col = pointer(job[FIRST_FIELD], index), pointer(job[FIRST_FIELD + 1], index)
        ptr, to_col = pointer(job[FIRST_FIELD + 2], index), pointer(job[FIRST_FIELD + 3], index)
        values, to_values = pointer(job[FIRST_FIELD + 4], real), pointer(job[FIRST_FIELD + 5], real)
        rows, count, start, longest = job[FIRST_FIELD + 6], job[FIRST_FIELD + 7], 0, 0
        for at in range(rows + 1):
            ptr[at] = 0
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
        for entry in range(count, count + AHEAD):
            to_col[entry] = 0
        job[RESULT] = longest

    return loop
