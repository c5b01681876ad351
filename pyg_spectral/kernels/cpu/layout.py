"""The CPU kernel as `Matrix` sees it."""

import torch
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu.launch import compiled, launch, tasks_for
from pyg_spectral.kernels.layout import Csr, Layout
from pyg_spectral.kernels.update import Update

AHEAD = 12  # how many entries ahead a row of x is fetched. `col` is padded for that.
ROW_COST = 4  # a row takes about as long as this many entries
# Hubs are summed in segments, which threads share, and which keep rounding errors small.
SEGMENT = 2048


class CpuLayout(Layout):
    segments: Tensor | None = None  # the starts and ends of those in the hubs

    def arrange(self, values: Tensor) -> Csr:
        rows, count, values = self.shape[0], values.size(0), values.contiguous()
        ptr, col = self.row.new_empty(rows + 1), self.row.new_empty(count + AHEAD)
        csr, sort = (
            Csr(ptr, col, torch.empty_like(values)),
            compiled("preparation.sort", values.dtype, ptr.dtype),
        )
        longest = launch(sort, 1, self.row, self.col, ptr, col, values, csr.values, rows, count)
        if longest >= 2 * SEGMENT and self.segments is None:
            self.segments = _segments(ptr, count)
        return csr

    def step(self, csr: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        width, sums = x.size(1), None
        if self.segments is not None:
            sums = x.new_empty(self.segments.size(1), width)
            _step(self.segments, self.segments.size(1), csr, None, x, Update(), sums)
        out = empty(x, self.shape[0], width) if out is None else out
        _step(csr.ptr, 1, csr, sums, x, update, out)
        return out

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        count, width = self.row.size(0), left.size(1)
        loop, out = (
            compiled("products.entry_products", left.dtype, self.row.dtype),
            left.new_empty(count),
        )
        launch(
            loop,
            tasks_for(count * max(width, 16)),
            self.row,
            self.col,
            left,
            right,
            out,
            count,
            width,
        )
        return out


def _segments(ptr: Tensor, count: int) -> Tensor:
    """Each whole segment from a row's start on, in the slot `start // SEGMENT`."""
    whole = ptr.diff() // SEGMENT
    row = torch.repeat_interleave(whole.long())
    starts = ptr[row] + SEGMENT * (
        torch.arange(len(row), device="cpu") - (whole.cumsum(0) - whole)[row]
    )
    segments = ptr.new_zeros(2, count // SEGMENT + 1)
    segments[:, starts // SEGMENT] = torch.stack([starts, starts + SEGMENT]).to(ptr.dtype)
    return segments


def _step(
    starts: Tensor,
    to_ends: int,
    csr: Csr,
    sums: Tensor | None,
    x: Tensor,
    update: Update,
    out: Tensor,
) -> None:
    a, b, c, previous, term, coefficient, total, share, other, dot = update
    rows, width = out.shape
    tasks = tasks_for((csr.values.size(0) + ROW_COST * rows) * max(width, 16))
    launch(
        compiled("products.step", x.dtype, starts.dtype),
        tasks,
        *(starts, to_ends, csr.col, csr.values, rows, sums, x, x.numel(), width, out),
        *(previous, term, 0 if term is None or term.dim() == 1 else width),
        *(coefficient, _count(coefficient), total, share, _count(share)),
        *(other, None if other is None else x.new_empty(tasks, width), dot, _count(dot)),
        numbers=(a, b, c),
    )


def _count(numbers: Tensor | None) -> int:
    return 0 if numbers is None else numbers.numel()


def equal(private: Tensor, given: Tensor) -> bool:
    """Whether two matrices of integers hold the same values, in whatever types."""
    if private.shape != given.shape:
        return False
    loop, shape = compiled("preparation.differs", private.dtype, given.dtype), given.shape
    fields = *shape, private, private.stride(0), given, *given.stride()
    return not launch(loop, tasks_for(4 * given.numel()), *fields)
