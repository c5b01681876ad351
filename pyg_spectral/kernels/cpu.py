"""The CPU kernel: `embedding_bag` is a vectorised CSR product on torch's threads."""

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._compat import coo_tocsr, embedding_bag_weights_gradient
from pyg_spectral.kernels.layout import Csr, Layout
from pyg_spectral.kernels.update import Update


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

    def step(self, csr: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        ptr, col, values = csr
        product = torch.embedding_bag(
            x.detach(), col, ptr, per_sample_weights=values, include_last_offset=True
        )[0]
        return update.harvest(update.finish(product, x, product if out is None else out))

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        # Mode 0, the sum, reads no offsets.
        return embedding_bag_weights_gradient(left, right, self.col, self.row[:0], self.row, 0)
