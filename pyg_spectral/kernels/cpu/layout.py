"""The CPU kernel as `Matrix` sees it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu.launch import compiled, launch, tasks_for
from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.update import Update

AHEAD = 24  # how many entries ahead a row of x is fetched. The columns are padded for that.
ROW_COST = 4  # a row takes about as long as this many entries
# Hubs are summed in segments, which threads share, and which keep rounding errors small.
SEGMENT = 2048


class Csr(NamedTuple):
    """One array, since a small graph's would each cost more than their contents."""

    memory: np.ndarray  # the values, where each row starts, then the columns
    address: int
    segments: np.ndarray | None  # the starts and ends of those in the hubs


class CpuLayout(Layout):
    __slots__ = ()

    def arrange(self, values: Tensor) -> Csr:
        values, size = values.contiguous(), self.index.element_size()
        start = -(-values.nbytes // size)
        memory = np.zeros(start + self.rows + 1 + self.count + AHEAD, f"i{size}")
        address = memory.__array_interface__["data"][0]
        sort, fields = (
            compiled("preparation.sort", values.dtype, self.index.dtype),
            self._row_and_col(),
        )
        fields += (values.data_ptr(), *self._parts(address, values), self.rows, self.count)
        has_hubs = launch(sort, 1, *fields) >= 2 * SEGMENT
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
        loop = compiled("products.entry_products", left.dtype, self.index.dtype)
        arrays = *self._row_and_col(), left.data_ptr(), right.data_ptr(), out.data_ptr()
        launch(loop, tasks_for(self.count * max(width, 16)), *arrays, self.count, width)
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
        rows, width = out.shape
        tasks = tasks_for((self.count + ROW_COST * rows) * max(width, 16))
        task_dots = None if other is None else x.new_empty(tasks, width)
        arrays = x, out, sums, previous if c else None, term, coefficient, total, share, other, dot
        launch(
            compiled("products.step", x.dtype, self.index.dtype),
            tasks,
            *matrix,
            *[0 if t is None else t.data_ptr() for t in (*arrays, task_dots)],
            *[0 if t is None else t.numel() for t in (x, term, coefficient, share, dot)],
            rows,
            width,
            numbers=(a, b, c),
        )


def _segments(ptr: np.ndarray) -> np.ndarray:
    """Each whole segment from a row's start on, in the slot `start // SEGMENT`."""
    whole = np.diff(ptr) // SEGMENT
    firsts = ptr[:-1] - SEGMENT * (whole.cumsum() - whole)
    starts = firsts.repeat(whole) + SEGMENT * np.arange(whole.sum())
    segments = np.zeros((2, ptr[-1] // SEGMENT + 1), ptr.dtype)
    segments[:, starts // SEGMENT] = starts, starts + SEGMENT
    return segments
