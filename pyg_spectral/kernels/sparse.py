"""torch's own sparse product, for every other device: cuSPARSE on a GPU."""

import torch
from torch import Tensor

from pyg_spectral.kernels.layout import Csr, Layout, Update


class SparseLayout(Layout):
    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(row, col, shape)
        # torch's CSR wants distinct, sorted columns, so repeats share a slot.
        width = max(shape[1], 1)
        keys, slot = torch.unique(row.long() * width + col, return_inverse=True)
        starts = torch.arange(shape[0] + 1, device=row.device) * width
        self.ptr = torch.searchsorted(keys, starts).to(row.dtype)
        self.sorted_col = (keys % width).to(row.dtype)
        self.slot = slot.to(row.dtype)

    def arrange(self, values: Tensor) -> Csr:
        summed = values.new_zeros(len(self.sorted_col)).index_add_(0, self.slot, values)
        return Csr(self.ptr, self.sorted_col, summed)

    def step(self, csr: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        a, b, c, previous, term, coefficient = update
        out = x.new_empty(self.shape[0], x.size(1)) if out is None else out
        start = out if previous is None else previous  # not read where c is 0
        c = 0.0 if previous is None else c
        torch.addmm(start, self._csr(csr.values), x, beta=c, alpha=a, out=out)
        if b != 0:
            out.add_(x, alpha=b)
        if term is not None and coefficient is not None:
            out.addcmul_(term, coefficient)
        elif term is not None:
            out.add_(term)
        return out

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        mask = self._csr(left.new_zeros(len(self.sorted_col)))
        products = torch.sparse.sampled_addmm(mask, left, right.t(), beta=0.0)
        return products.values().index_select(0, self.slot)

    def _csr(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(
            self.ptr, self.sorted_col, values, self.shape, check_invariants=False
        )
