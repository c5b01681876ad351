"""The CPU kernel: `embedding_bag` is a vectorised CSR product on torch's threads."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse._sparsetools import coo_tocsr
from torch import Tensor

from pyg_spectral.kernels.layout import Csr, Layout, Update
from pyg_spectral.kernels.memory import empty

# A block of the product stays in cache while the rest of the update is applied.
BLOCK_ELEMENTS = 1 << 19
_UNSPLIT_BLOCKS = 4  # so few fit in the cache together


def row_blocks(rows: int, width: int) -> list[tuple[int, int]]:
    """Row ranges of about `BLOCK_ELEMENTS` elements each."""
    count = min(rows, rows * width // BLOCK_ELEMENTS)
    if count < _UNSPLIT_BLOCKS:
        return [(0, rows)]
    # glibc reuses freed memory for an aligned request only if that is a little smaller,
    # so each block is a few rows shorter than the one before.
    taper = 3 * (rows > 6 * count**2)
    bounds = [rows * i // count + taper * i * (count - i) // 2 for i in range(count + 1)]
    return list(pairwise(bounds))


class CpuLayout(Layout):
    def arrange(self, values: Tensor) -> Csr:
        row = self.row.numpy()
        if (row[1:] >= row[:-1]).all():  # as sparse features are
            ptr = row.searchsorted(np.arange(self.shape[0] + 1, dtype=row.dtype))
            return Csr(torch.from_numpy(ptr.astype(row.dtype)), self.col, values.contiguous())
        # The counting sort behind SciPy's tocsr(), whose checks take longer than sorting
        # a small graph. It is so fast that keeping its permutation is not worth the memory.
        given = row, self.col.numpy(), values.contiguous().numpy()
        csr = np.empty(self.shape[0] + 1, row.dtype), *map(np.empty_like, given[1:])
        coo_tocsr(*self.shape, len(row), *given, *csr)
        return Csr(*map(torch.from_numpy, csr))

    def product_blocks(self, csr: Csr, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        blocks = row_blocks(self.shape[0], x.size(1))
        if len(blocks) == 1:
            yield slice(None), _product(csr, x)
            return
        for start, stop in blocks:
            ptr = csr.ptr.numpy()[start : stop + 1]
            entries = slice(ptr[0], ptr[-1])
            part = Csr(torch.from_numpy(ptr - ptr[0]), csr.col[entries], csr.values[entries])
            yield slice(start, stop), _product(part, x)

    def step(self, csr: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        if len(row_blocks(self.shape[0], x.size(1))) == 1:
            product = _product(csr, x)
            return _finish(product, x, update, product if out is None else out)
        out = empty(x, self.shape[0], x.size(1)) if out is None else out
        previous, term = update.previous, update.term
        for rows, product in self.product_blocks(csr, x):
            part = update._replace(
                previous=None if previous is None else previous[rows],
                term=None if term is None else term[rows],
            )
            _finish(product, x[rows], part, out[rows])
            del product  # so that the next block can take its place
        return out

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        # The backward of embedding_bag's weights. Mode 0, the sum, reads no offsets.
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            left, right, self.col, self.row[:0], self.row, 0
        )


def _product(csr: Csr, x: Tensor) -> Tensor:
    ptr, col, values = csr
    x = x.detach() if x.requires_grad else x  # or torch also prepares a backward pass
    return torch.embedding_bag(x, col, ptr, per_sample_weights=values, include_last_offset=True)[0]


def _finish(product: Tensor, x: Tensor, update: Update, out: Tensor) -> Tensor:
    """The rest of the update, in as few passes as torch allows."""
    a, b, c, previous, term, coefficient = update
    if previous is not None and a + c == 1:  # as in Chebyshev's recurrence
        product = torch.lerp(previous, product, a, out=out)
    elif previous is not None:
        product = torch.add(product.mul_(a), previous, alpha=c, out=out)
    elif a != 1:
        product = torch.mul(product, a, out=out)
    if b != 0:
        product = torch.add(product, x, alpha=b, out=out)
    if term is not None and coefficient is not None:
        product = torch.addcmul(product, term, coefficient, out=out)
    elif term is not None:
        product = torch.add(product, term, out=out)
    return out if product is out else out.copy_(product)
