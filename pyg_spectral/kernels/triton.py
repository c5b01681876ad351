"""The recurrence step as a Triton kernel: no atomics, so results repeat bit for bit."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch_geometric.utils import cumsum

from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.update import Update

SEGMENT = 128  # a longer row is a hub, and is split between programs
_TILE = 2048


class Csr(NamedTuple):
    col: Tensor
    values: Tensor


class Work(NamedTuple):
    """What each output row sums. Longest first, so that a tile's rows end together."""

    row: Tensor
    start: Tensor
    length: Tensor
    is_hub: Tensor  # its range is one of partial sums, not of entries


def _by_length(start: Tensor, length: Tensor, is_hub: Tensor) -> Work:
    row = length.argsort(descending=True, stable=True)
    return Work(row, start[row], length[row].int(), is_hub[row].to(torch.int8))


class TritonLayout(Layout):
    def __init__(self, *pattern: Any) -> None:
        super().__init__(*pattern)
        row, col = self.row_and_col()
        self.order = row.argsort(stable=True).to(row.dtype)
        self.sorted_col = col.index_select(0, self.order)
        length = torch.bincount(row, minlength=self.rows)
        self.ptr = cumsum(length)

        # With segments of √length, neither of a hub's two sums is long.
        size = max(SEGMENT, math.isqrt(int(length.max()) if self.rows else 0))
        is_hub = length > size
        count = (length + size - 1) // size * is_hub
        first, owner = cumsum(count)[:-1], torch.repeat_interleave(count)
        offset = (torch.arange(len(owner), device=row.device) - first[owner]) * size
        self.segments = _by_length(
            self.ptr[owner] + offset, (length[owner] - offset).clamp(max=size), ~is_hub[owner]
        )
        self.whole_rows = _by_length(
            torch.where(is_hub, first, self.ptr[:-1]), torch.where(is_hub, count, length), is_hub
        )

    def arrange(self, values: Tensor) -> Csr:
        return Csr(self.sorted_col, values.index_select(0, self.order))

    def step(self, arranged: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        csr, partial = arranged, x
        if len(self.segments.row):
            partial = x.new_empty(len(self.segments.row), x.size(1))
            _launch(self.segments, csr, x, x, Update(), partial)
        out = x.new_empty(self.rows, x.size(1)) if out is None else out
        _launch(self.whole_rows, csr, x, partial, update, out)
        return out

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        count, width = self.count, left.size(1)
        out, (entries, columns) = left.new_empty(count), _tile(width)
        with _on_device_of(left):
            _entry_products_kernel[(triton.cdiv(count, entries),)](
                *self.row_and_col(), left, right, out, count, width, entries, columns
            )
        return out


def _tile(width: int) -> tuple[int, int]:
    columns = min(triton.next_power_of_2(width), 128)
    return min(_TILE // columns, 128), columns


def _on_device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    # Triton launches on the current device. Its interpreter takes CPU tensors.
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


def _launch(work: Work, csr: Csr, x: Tensor, partial: Tensor, update: Update, out: Tensor) -> None:
    a, b, c, previous, term, coefficient, total, share, other, dot = update
    count, width = len(work.row), x.size(1)
    previous = previous if c else None
    term = None if term is None else term.expand_as(out).contiguous()
    rows, columns = _tile(width)
    programs = triton.cdiv(count, rows)
    dots = None if other is None else x.new_empty(programs, width)
    with _on_device_of(x):
        _step_kernel[programs, triton.cdiv(width, columns)](
            *work,
            csr.col,
            csr.values,
            x,
            partial,
            previous,
            term,
            coefficient,
            out,
            total,
            None if total is None else share,
            other,
            dots,
            a,
            b,
            c,
            count,
            width,
            HAS_B=b != 0,
            COEFFICIENT_STRIDE=int(coefficient is not None and coefficient.numel() > 1),
            SHARE_STRIDE=int(share is not None and share.numel() > 1),
            ROWS=rows,
            COLUMNS=columns,
        )
    if dots is not None and dot is not None:
        torch.sum(dots.view(-1, dot.numel()), 0, out=dot)


@triton.jit
def _step_kernel(
    work_row: tl.tensor,
    work_start: tl.tensor,
    work_length: tl.tensor,
    work_is_hub: tl.tensor,
    col: tl.tensor,
    values: tl.tensor,
    x: tl.tensor,
    partial: tl.tensor,
    previous: tl.tensor,
    term: tl.tensor,
    coefficient: tl.tensor,
    out: tl.tensor,
    running: tl.tensor,
    share: tl.tensor,
    other: tl.tensor,
    dots: tl.tensor,
    a: tl.float64,
    b: tl.float64,
    c: tl.float64,
    count: tl.int64,
    width: tl.tensor,
    HAS_B: tl.constexpr,
    COEFFICIENT_STRIDE: tl.constexpr,
    SHARE_STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    exists, within = item < count, (column < width)[None, :]
    start = tl.load(work_start + item, mask=exists, other=0)
    length = tl.load(work_length + item, mask=exists, other=0)
    is_hub = tl.load(work_is_hub + item, mask=exists, other=0) != 0

    dtype = out.dtype.element_ty
    total = tl.zeros((ROWS, COLUMNS), dtype)
    done, longest = 0, tl.max(length)
    while done < longest:
        active, place = done < length, start + done
        is_entry = active & ~is_hub
        source = tl.load(col + place, mask=is_entry, other=0).to(tl.int64)
        weight = tl.load(values + place, mask=is_entry, other=0.0)
        at = source[:, None] * width + column[None, :]
        total += weight[:, None] * tl.load(x + at, mask=is_entry[:, None] & within, other=0.0)
        at = place[:, None] * width + column[None, :]
        total += tl.load(partial + at, mask=(active & is_hub)[:, None] & within, other=0.0)
        done += 1

    row = tl.load(work_row + item, mask=exists, other=0)
    at, mask = row[:, None] * width + column[None, :], exists[:, None] & within
    total *= tl.full((1, 1), a, dtype)
    if HAS_B:
        total += tl.full((1, 1), b, dtype) * tl.load(x + at, mask=mask)
    if previous is not None:
        total += tl.full((1, 1), c, dtype) * tl.load(previous + at, mask=mask)
    if term is not None:
        summand = tl.load(term + at, mask=mask)
        if coefficient is not None:
            summand *= tl.load(coefficient + column[None, :] * COEFFICIENT_STRIDE, mask=within)
        total += summand
    tl.store(out + at, total, mask=mask)
    if running is not None:
        factor = tl.load(share + column[None, :] * SHARE_STRIDE, mask=within)
        tl.store(running + at, tl.load(running + at, mask=mask) + factor * total, mask=mask)
    if other is not None:  # each program's part of the dot products, which torch adds up
        products = tl.where(mask, total * tl.load(other + at, mask=mask), 0.0)
        part = dots + tl.program_id(0).to(tl.int64) * width + column
        tl.store(part, tl.sum(products, axis=0), mask=column < width)


@triton.jit
def _entry_products_kernel(
    row: tl.tensor,
    col: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    width: tl.tensor,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    entry = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    exists = entry < count
    left_rows = left + tl.load(row + entry, mask=exists, other=0).to(tl.int64)[:, None] * width
    right_rows = right + tl.load(col + entry, mask=exists, other=0).to(tl.int64)[:, None] * width
    total = tl.zeros((ENTRIES, COLUMNS), out.dtype.element_ty)
    first = 0
    while first < width:
        column = (first + tl.arange(0, COLUMNS))[None, :]
        mask = exists[:, None] & (column < width)
        own = tl.load(left_rows + column, mask=mask, other=0.0)
        total += own * tl.load(right_rows + column, mask=mask, other=0.0)
        first += COLUMNS
    tl.store(out + entry, tl.sum(total, axis=1), mask=exists)
