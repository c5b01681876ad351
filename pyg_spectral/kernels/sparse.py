"""torch's own sparse product, for every other device: cuSPARSE on a GPU."""

import torch
from torch import Tensor

from pyg_spectral.kernels.layout import Layout, Update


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

    def share(self, other: Layout) -> bool:
        if (
            isinstance(other, SparseLayout)
            and torch.equal(self.ptr, other.ptr)
            and torch.equal(self.sorted_col, other.sorted_col)
        ):
            self.ptr, self.sorted_col = other.ptr, other.sorted_col
            return True
        return False

    def arrange(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.sorted_col)).index_add_(0, self.slot, values)

    def step(self, values: Tensor, x: Tensor, update: Update, out: Tensor) -> None:
        a, b, c, previous, term, coefficient = update
        start = out.zero_() if previous is None else previous
        torch.addmm(start, self._csr(values), x, beta=c, alpha=a, out=out)
        if b != 0:
            out.add_(x, alpha=b)
        if term is not None and coefficient is not None:
            out.addcmul_(term, coefficient)
        elif term is not None:
            out.add_(term)

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        mask = self._csr(left.new_zeros(len(self.sorted_col)))
        products = torch.sparse.sampled_addmm(mask, left, right.t(), beta=0.0)
        return products.values().index_select(0, self.slot)

    def _csr(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(
            self.ptr, self.sorted_col, values, self.shape, check_invariants=False
        )
