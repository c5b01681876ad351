"""The CPU kernel: a matrix in compressed rows, and how to get one from a `Pattern`."""

import ctypes
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import launch, tasks_for
from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.update import Update

AHEAD = 64  # how many entries ahead a row of x is fetched
ROW_COST = 4  # a row takes about as long as this many entries
# Hubs are summed in segments, which threads share, and which keep rounding errors small.
SEGMENT = 2048
_INTEGERS = {4: np.int32, 8: np.int64}


class Csr:
    """A matrix in one array, since on a small graph each allocation costs more than filling it.

    `col`, `starts` and `values` are the addresses of its parts, which a compiled loop fills.
    """

    __slots__ = "rows", "columns", "memory", "values", "starts", "col", "index_type", "segments"

    def __init__(
        self, rows: int, columns: int, room: int, dtype: torch.dtype, index_type: torch.dtype
    ) -> None:
        """Zeroed, with `room` for so many entries."""
        size = index_type.itemsize
        before_values = room + rows + 1 + (room + rows + 1) % 2  # which aligns them
        length = before_values - (-room * dtype.itemsize // size)
        self.rows, self.columns, self.index_type = rows, columns, index_type
        # Looking ahead of the last column finds other numbers, and fetching any address is safe.
        self.memory = np.zeros(max(length, room + AHEAD + 1), _INTEGERS[size])
        self.col = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))  # type: ignore[arg-type]
        self.starts, self.values = self.col + room * size, self.col + before_values * size
        self.segments: np.ndarray | None = None  # the starts and ends of the hubs' segments

    def filled(self, longest_row: int) -> "Csr":
        if longest_row >= 2 * SEGMENT:
            self.segments = _segments(self.arrays(np.float32)[0])
        return self

    def arrays(self, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each row starts, and the entries' columns and values, which are of `dtype`."""
        starts = self.memory[(self.starts - self.col) // self.memory.itemsize :][: self.rows + 1]
        values = np.frombuffer(self.memory, dtype, starts[-1], self.values - self.col)
        return starts, self.memory[: starts[-1]], values

    def equals(self, other: Any) -> bool:
        alike = self.rows == other.rows and self.memory.size == other.memory.size
        return alike and not np.count_nonzero(self.memory != other.memory)

    def step(self, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        a, b, c, previous, term, coefficient, total, share, other, dot = update
        rows, width = self.rows, x.shape[1]
        out = empty(x, rows, width) if out is None else out
        # The array's length stands in for the number of entries, which is about half of it.
        tasks = tasks_for((self.memory.size // 2 + ROW_COST * rows) * max(width, 16))
        job = jobs.Step(
            tasks=tasks,
            starts=self.starts,
            to_ends=1,
            col=self.col,
            values=self.values,
            x=x.data_ptr(),
            x_size=self.columns * width,
            out=out.data_ptr(),
            rows=rows,
            width=width,
            a=a,
            b=b,
            c=c,
        )
        if self.segments is not None:
            sums = self._segment_sums(x, self.segments, tasks)
            job.segment_sums = sums.data_ptr()
        if previous is not None and c:
            job.previous = previous.data_ptr()
        if term is not None:
            job.term, job.term_size = term.data_ptr(), term.numel()
        if coefficient is not None:
            job.coefficient, job.coefficient_size = coefficient.data_ptr(), coefficient.numel()
        if total is not None and share is not None:
            job.total, job.share, job.share_size = total.data_ptr(), share.data_ptr(), share.numel()
        if other is not None and dot is not None:
            task_dots = x.new_empty(tasks, width)
            job.other, job.task_dots = other.data_ptr(), task_dots.data_ptr()
            job.dot, job.dot_size = dot.data_ptr(), dot.numel()
        launch(job, x.dtype, self.index_type)
        return out

    def _segment_sums(self, x: Tensor, segments: np.ndarray, tasks: int) -> Tensor:
        """The product with a matrix that has each of the hubs' segments as a row."""
        sums = x.new_empty(segments.shape[1], x.shape[1])
        job = jobs.Step(
            tasks=tasks,
            starts=segments.ctypes.data,
            to_ends=len(sums),
            col=self.col,
            values=self.values,
            x=x.data_ptr(),
            x_size=x.numel(),
            out=sums.data_ptr(),
            rows=len(sums),
            width=x.shape[1],
            a=1.0,
            b=0.0,
            c=0.0,
        )
        launch(job, x.dtype, self.index_type)
        return sums


class CpuLayout(Layout):
    __slots__ = ()

    def arrange(self, values: Tensor) -> Csr:
        values, (row, col) = values.contiguous(), self._row_and_col()
        csr = Csr(self.rows, self.columns, self.count, values.dtype, self.index.dtype)
        job = jobs.Sort(
            tasks=1,
            row=row,
            col=col,
            values=values.data_ptr(),
            starts=csr.starts,
            sorted_col=csr.col,
            sorted_values=csr.values,
            rows=self.rows,
            count=self.count,
        )
        return csr.filled(launch(job, values.dtype, self.index.dtype))

    def bind(self, values: Tensor) -> Csr:
        return self.arrange(values)  # which can take a step by itself

    def step(self, arranged: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        return arranged.step(x, update, out)

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        out, width = left.new_empty(self.count), left.size(1)
        row, col = self._row_and_col()
        job = jobs.EntryProducts(
            tasks=tasks_for(self.count * max(width, 16)),
            row=row,
            col=col,
            left=left.data_ptr(),
            right=right.data_ptr(),
            out=out.data_ptr(),
            count=self.count,
            width=width,
        )
        launch(job, left.dtype, self.index.dtype)
        return out

    def _row_and_col(self) -> tuple[int, ...]:
        first = self.index.data_ptr()
        second = first + self.index.stride(0) * self.index.element_size()
        return (first, second) if self.transposed else (second, first)


def _segments(ptr: np.ndarray) -> np.ndarray:
    """Each whole segment from a row's start on, in the slot `start // SEGMENT`."""
    whole = np.diff(ptr) // SEGMENT
    firsts = ptr[:-1] - SEGMENT * (whole.cumsum() - whole)
    starts = firsts.repeat(whole) + SEGMENT * np.arange(whole.sum())
    segments = np.zeros((2, ptr[-1] // SEGMENT + 1), ptr.dtype)
    segments[:, starts // SEGMENT] = starts, starts + SEGMENT
    return segments
