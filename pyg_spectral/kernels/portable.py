"""A kernel from torch's dense operations, for any device that has none of its own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.update import Update

_LEAST_CHUNK = 256


class PortableLayout(Layout):
    """It needs no sparse tensor, never waits for the device, and repeats bit for bit."""

    def __init__(self, *pattern: Any) -> None:
        super().__init__(*pattern)
        row, col = self.row_and_col()
        row, order = row.sort(stable=True)
        starts = torch.arange(self.rows + 1, dtype=row.dtype, device=row.device)
        self.ptr = torch.searchsorted(row, starts, out_int32=row.dtype == torch.int32)
        self.order, self.sorted_col = order.to(row.dtype), col.index_select(0, order)

    def arrange(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.order)

    def step(self, arranged: Tensor, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        product = F.embedding_bag(
            self.sorted_col,
            x.detach(),
            self.ptr,
            mode="sum",
            per_sample_weights=arranged,
            include_last_offset=True,
        )
        return update.accumulate(update.finish(product, x, product if out is None else out))

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        """In chunks that are no larger than the operands."""
        out, size = left.new_empty(self.count), max(len(left), len(right), _LEAST_CHUNK)
        for part, row, col in zip(
            *(t.split(size) for t in (out, *self.row_and_col())), strict=True
        ):
            torch.sum(left.index_select(0, row).mul_(right.index_select(0, col)), 1, out=part)
        return out
