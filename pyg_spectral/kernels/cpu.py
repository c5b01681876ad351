"""The CPU kernel: `embedding_bag` is a vectorised CSR product on torch's threads."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_spectral.kernels.layout import Layout, Update

# A block of the product stays in cache while the rest of the update is applied.
BLOCK_ELEMENTS = 1 << 19


def row_blocks(rows: int, width: int) -> list[tuple[int, int]]:
    """Equal row ranges of about `BLOCK_ELEMENTS` elements each."""
    count = min(rows, max(1, rows * width // BLOCK_ELEMENTS))
    return [(rows * i // count, rows * (i + 1) // count) for i in range(count)]


class CpuLayout(Layout):
    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(row, col, shape)
        count, keys = len(row), row.numpy()
        self.order: Tensor | None = None
        if (keys[1:] >= keys[:-1]).all():
            ptr = keys.searchsorted(np.arange(shape[0] + 1, dtype=keys.dtype))
            self.sorted_col = col
        else:
            # With one entry to a column, SciPy's CSC to CSR is a stable counting sort.
            columns = np.arange(count + 1, dtype=keys.dtype)
            by_row = scipy.sparse.csc_array(
                (col.numpy(), keys, columns), shape=(shape[0], count)
            ).tocsr()
            ptr = by_row.indptr
            self.order = torch.from_numpy(by_row.indices)
            self.sorted_col = torch.from_numpy(by_row.data)
        self.ptr = ptr.astype(keys.dtype, copy=False)

    def share(self, other: Layout) -> bool:
        if (
            isinstance(other, CpuLayout)
            and np.array_equal(self.ptr, other.ptr)
            and torch.equal(self.sorted_col, other.sorted_col)
        ):
            self.ptr, self.sorted_col = other.ptr, other.sorted_col
            return True
        return False

    def arrange(self, values: Tensor) -> Tensor:
        if self.order is None:
            return values.contiguous()
        return values.index_select(0, self.order)

    def step(self, values: Tensor, x: Tensor, update: Update, out: Tensor) -> None:
        a, b, c, previous, term, coefficient = update
        for start, stop in row_blocks(out.size(0), out.size(1)):
            ptr = self.ptr[start : stop + 1]
            entries = slice(int(ptr[0]), int(ptr[-1]))
            block = embedding_bag(
                self.sorted_col[entries],
                x,
                torch.from_numpy(ptr - ptr[0]),
                mode="sum",
                per_sample_weights=values[entries],
                include_last_offset=True,
            )
            rows = slice(start, stop)
            target = out[rows]
            if previous is not None and a + c == 1:  # Chebyshev's step, in one pass
                block = torch.lerp(previous[rows], block, a, out=target)
            elif previous is not None:
                block = torch.mul(previous[rows], c, out=target).add_(block, alpha=a)
            elif a != 1:
                block = torch.mul(block, a, out=target)
            if b != 0:
                block = torch.add(block, x[rows], alpha=b, out=target)
            if term is not None and coefficient is not None:
                block = torch.addcmul(block, term[rows], coefficient, out=target)
            elif term is not None:
                block = torch.add(block, term[rows], out=target)
            if block is not target:
                target.copy_(block)

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        # The backward of embedding_bag's weights; mode 0 is the sum.
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            left, right, self.col, torch.from_numpy(self.ptr), self.row, 0
        )
