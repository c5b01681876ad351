"""The CPU kernel as `Matrix` sees it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import launch, tasks_for
from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.update import Update

AHEAD = 24  # how many entries ahead a row of x is fetched. The columns are padded for that.
ROW_COST = 4  # a row takes about as long as this many entries
# Hubs are summed in segments, which threads share, and which keep rounding errors small.
SEGMENT = 2048


class Csr(NamedTuple):
    """A matrix in one array, since on a small graph each allocation costs more than filling it."""

    memory: np.ndarray  # the values, where each row starts, then the columns
    address: int
    segments: np.ndarray | None  # the starts and ends of the hubs' segments


class CpuLayout(Layout):
    __slots__ = ()

    def arrange(self, values: Tensor) -> Csr:
        values, size = values.contiguous(), self.index.element_size()
        start = -(-values.nbytes // size)
        memory = np.zeros(start + self.rows + 1 + self.count + AHEAD, f"i{size}")
        address = memory.__array_interface__["data"][0]
        row, col = self._row_and_col()
        starts, sorted_col, sorted_values = self._parts(address, values)
        job = jobs.Sort(
            tasks=1,
            row=row,
            col=col,
            values=values.data_ptr(),
            starts=starts,
            sorted_col=sorted_col,
            sorted_values=sorted_values,
            rows=self.rows,
            count=self.count,
        )
        has_hubs = launch(job, values.dtype, self.index.dtype) >= 2 * SEGMENT
        return Csr(
            memory, address, _segments(memory[start:][: self.rows + 1]) if has_hubs else None
        )

    def same(self, arranged: Csr, other: Csr | None) -> bool:
        square = self.rows == self.columns
        return square and other is not None and np.array_equal(arranged.memory, other.memory)

    def step(self, arranged: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        width, segments, sums = x.shape[1], arranged.segments, None
        ptr, col, values = self._parts(arranged.address, x)
        if segments is not None:
            sums = x.new_empty(segments.shape[1], width)
            self._step((segments.ctypes.data, col, values, len(sums)), None, x, Update(), sums)
        out = empty(x, self.rows, width) if out is None else out
        self._step((ptr, col, values, 1), sums, x, update, out)
        return out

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

    def _parts(self, address: int, like: Tensor) -> tuple[int, int, int]:
        """The addresses of a `Csr`'s row starts, columns and values."""
        size = self.index.element_size()
        ptr = address - (-self.count * like.element_size() // size) * size
        return ptr, ptr + (self.rows + 1) * size, address

    def _step(
        self, matrix: tuple[int, ...], sums: Tensor | None, x: Tensor, update: Update, out: Tensor
    ) -> None:
        a, b, c, previous, term, coefficient, total, share, other, dot = update
        (starts, col, values, to_ends), (rows, width) = matrix, out.shape
        tasks = tasks_for((self.count + ROW_COST * rows) * max(width, 16))
        job = jobs.Step(
            tasks=tasks,
            starts=starts,
            to_ends=to_ends,
            col=col,
            values=values,
            x=x.data_ptr(),
            x_size=x.numel(),
            out=out.data_ptr(),
            rows=rows,
            width=width,
            a=a,
            b=b,
            c=c,
        )
        if sums is not None:
            job.segment_sums = sums.data_ptr()
        if previous is not None and c:
            job.previous = previous.data_ptr()
        if term is not None:
            job.term, job.term_size = term.data_ptr(), term.numel()
        if coefficient is not None:
            job.coefficient, job.coefficient_size = coefficient.data_ptr(), coefficient.numel()
        if total is not None:
            job.total = total.data_ptr()
        if share is not None:
            job.share, job.share_size = share.data_ptr(), share.numel()
        if other is not None and dot is not None:
            task_dots = x.new_empty(tasks, width)
            job.other, job.task_dots = other.data_ptr(), task_dots.data_ptr()
            job.dot, job.dot_size = dot.data_ptr(), dot.numel()
        launch(job, x.dtype, self.index.dtype)


def _segments(ptr: np.ndarray) -> np.ndarray:
    """Each whole segment from a row's start on, in the slot `start // SEGMENT`."""
    whole = np.diff(ptr) // SEGMENT
    firsts = ptr[:-1] - SEGMENT * (whole.cumsum() - whole)
    starts = firsts.repeat(whole) + SEGMENT * np.arange(whole.sum())
    segments = np.zeros((2, ptr[-1] // SEGMENT + 1), ptr.dtype)
    segments[:, starts // SEGMENT] = starts, starts + SEGMENT
    return segments
