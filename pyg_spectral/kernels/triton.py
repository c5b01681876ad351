"""The recurrence step as a Triton kernel: no atomics, so results repeat bit for bit.

A few threads sum each row. So that a hub does not hold up the rest, the sorted entries are cut into
equal chunks. A first launch sums those that lie within one row, and the row then adds their sums.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_spectral.kernels.portable import PortableLayout
from pyg_spectral.kernels.update import Update

HUB = 512  # without a longer row, a step is one launch


class Rows(NamedTuple):
    """What one launch sums."""

    ptr: Tensor
    order: Tensor | None  # the rows to take, if not all in turn
    size: int


class TritonLayout(PortableLayout):
    def __init__(self, *pattern: Any) -> None:
        super().__init__(*pattern)
        ptr, self.all_rows = self.ptr, Rows(self.ptr, None, self.rows)
        self.chunks: Rows | None = None
        if (longest := int(ptr.diff().max()) if self.rows else 0) > HUB:
            # Neither of a hub's two sums is long then, and the chunks' sums are no larger than x.
            mean = self.count // max(self.rows, self.columns)
            self.chunk = max(HUB // 8, math.isqrt(longest // 2), mean + 1)
            cuts = torch.arange(0, self.count + 1, self.chunk, dtype=ptr.dtype, device=ptr.device)
            row_end = ptr[torch.searchsorted(ptr, cuts[:-1], right=True)]
            whole = (cuts[1:] <= row_end).nonzero()[:, 0].to(ptr.dtype)
            self.chunks = Rows(cuts, whole, len(whole)) if len(whole) else None

    def step(self, arranged: Tensor, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        sums = None
        if self.chunks is not None:
            sums = x.new_empty(self.count // self.chunk, x.shape[1])
            self._launch(self.chunks, arranged, x, None, Update(), sums)
        out = x.new_empty(self.rows, x.shape[1]) if out is None else out
        self._launch(self.all_rows, arranged, x, sums, update, out)
        return out

    def _launch(
        self,
        rows: Rows,
        values: Tensor,
        x: Tensor,
        sums: Tensor | None,
        update: Update,
        out: Tensor,
    ) -> None:
        a, b, c, previous, term, coefficient, total, share, other, dot = update
        width = x.shape[1]
        vector, height, columns, unroll, warps = _tile(width)
        grid = -(-rows.size // height), -(-width // columns)
        dot_width = 0 if other is None or dot is None else dot.numel()
        dots = x.new_empty(grid if dot_width == 1 else (grid[0], width)) if dot_width else None
        with torch.cuda.device(x.get_device()):  # Triton launches on the current one
            _step_kernel[(grid[0] * grid[1],)](  # only the first axis may be long
                *rows, self.sorted_col, values, x, sums, previous if c else None, term,
                coefficient, out, total, None if total is None else share, other, dots,
                a, b, c, width // vector, 1 if sums is None else self.chunk,
                b != 0,
                term is not None and term.dim() == 1,
                coefficient is not None and coefficient.numel() > 1,
                share is not None and share.numel() > 1,
                dot_width > 1,
                vector, height, columns, unroll, num_warps=warps,
            )  # fmt: skip
        if dots is not None:
            torch.sum(dots.view(-1, dot_width), 0, out=dot)

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        count, width = self.count, left.shape[1]
        out, (vector, height, columns, _, warps) = left.new_empty(count), _tile(width)
        with torch.cuda.device(left.get_device()):
            _entry_products_kernel[(-(-count // (4 * height)),)](
                *self.row_and_col(), left, right, out, count, width // vector,
                vector, 4 * height, columns, num_warps=warps,
            )  # fmt: skip
        return out


class Tile(NamedTuple):
    """How a program is shaped."""

    vector: int  # the columns that a thread loads at once
    rows: int
    columns: int
    unroll: int
    warps: int


def _tile(width: int) -> Tile:
    """The shapes that were fastest on an H100."""
    vector, columns = math.gcd(width, 4), min(1 << (width - 1).bit_length(), 128)
    unroll, warps = (4, 2) if vector == 4 else (8, 1)
    return Tile(vector, max(1, 32 * warps * vector // columns), columns, unroll, warps)


@triton.jit(do_not_specialize=["count", "vectors", "chunk"])
def _step_kernel(
    ptr: tl.tensor,
    order: tl.tensor,
    count: tl.int64,
    col: tl.tensor,
    values: tl.tensor,
    x: tl.tensor,
    sums: tl.tensor,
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
    vectors: tl.int32,
    chunk: tl.int32,
    HAS_B: tl.constexpr,
    TERM_IS_ROW: tl.constexpr,
    COEFFICIENT_BY_COLUMN: tl.constexpr,
    SHARE_BY_COLUMN: tl.constexpr,
    DOT_BY_COLUMN: tl.constexpr,
    VECTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    width = vectors * VECTOR  # which tells the compiler how a row is aligned
    # All rows take one tile of columns before the next, which then may stay in the cache.
    programs = tl.num_programs(0) // tl.cdiv(width, COLUMNS)
    program, tile = (tl.program_id(0) % programs).to(tl.int64), tl.program_id(0) // programs
    row = (program * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tile * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    exists, within = row < count, column < width
    if order is not None:
        row = tl.load(order + row, mask=exists, other=0).to(tl.int64)
    start, end = (
        tl.load(ptr + row, mask=exists, other=0),
        tl.load(ptr + row + 1, mask=exists, other=0),
    )
    length = end - start
    if sums is not None:  # a row is `head` entries, `whole` chunks, and the remaining entries
        head = (chunk - start % chunk) % chunk
        first, whole = (start + head) // chunk, tl.maximum(length - head, 0) // chunk
        length -= whole * (chunk - 1)

    dtype = out.dtype.element_ty
    total = tl.zeros((ROWS, COLUMNS), dtype)
    done, longest = 0, tl.max(length)
    while done < longest:
        for ahead in tl.static_range(UNROLL):  # so that several loads are under way at once
            k = done + ahead
            active = k < length
            if sums is None:
                source = tl.load(col + start + k, mask=active, other=0)
                weight = tl.load(values + start + k, mask=active, other=0.0)
                begin = x + source.to(tl.int64) * width
            else:
                is_sum = (k >= head) & (k < head + whole)
                place = start + k + tl.where(k < head, 0, whole * (chunk - 1))
                source = tl.load(col + place, mask=active & ~is_sum, other=0)
                weight = tl.load(values + place, mask=active & ~is_sum, other=1.0)
                offset = tl.where(is_sum, first + k - head, source).to(tl.int64) * width
                begin = tl.where(is_sum, sums, x) + offset
            total += weight * tl.load(begin + column, mask=active & within, other=0.0)
        done += UNROLL

    at, mask = row * width + column, exists & within
    total *= tl.full((1, 1), a, dtype)
    if HAS_B:
        total += tl.full((1, 1), b, dtype) * tl.load(x + at, mask=mask)
    if previous is not None:
        total += tl.full((1, 1), c, dtype) * tl.load(previous + at, mask=mask)
    if term is not None:
        summand = tl.load(term + (0 * row + column if TERM_IS_ROW else at), mask=mask)
        if coefficient is not None:
            summand *= _factors(coefficient, column, within, COEFFICIENT_BY_COLUMN)
        total += summand
    tl.store(out + at, total, mask=mask)
    if running is not None:
        added = _factors(share, column, within, SHARE_BY_COLUMN) * total
        tl.store(running + at, tl.load(running + at, mask=mask) + added, mask=mask)
    if dots is not None:  # each program's part of the dot products, which torch adds up
        products = tl.where(mask, total * tl.load(other + at, mask=mask), 0.0)
        if DOT_BY_COLUMN:
            tl.store(dots + program * width + column, tl.sum(products, 0)[None, :], mask=within)
        else:
            tl.store(dots + tl.program_id(0), tl.sum(products))


@triton.jit
def _factors(
    numbers: tl.tensor, column: tl.tensor, within: tl.tensor, BY_COLUMN: tl.constexpr
) -> tl.tensor:
    return tl.load(numbers + column, mask=within) if BY_COLUMN else tl.load(numbers)


@triton.jit(do_not_specialize=["row", "col", "count", "vectors"])
def _entry_products_kernel(
    row: tl.tensor,
    col: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    vectors: tl.int32,
    VECTOR: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    width = vectors * VECTOR
    entry = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    exists = entry < count
    left_rows = left + tl.load(row + entry, mask=exists, other=0).to(tl.int64)[:, None] * width
    right_rows = right + tl.load(col + entry, mask=exists, other=0).to(tl.int64)[:, None] * width
    total = tl.zeros((ENTRIES, COLUMNS), out.dtype.element_ty)
    tile = 0
    while tile * COLUMNS < width:
        column = (tile * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        mask = exists[:, None] & (column < width)
        own = tl.load(left_rows + column, mask=mask, other=0.0)
        total += own * tl.load(right_rows + column, mask=mask, other=0.0)
        tile += 1
    tl.store(out + entry, tl.sum(total, axis=1), mask=exists)
