"""torch's own sparse product, which on CUDA is cuSPARSE."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.kernels.layout import Layout
from pyg_spectral.kernels.portable import PortableLayout
from pyg_spectral.kernels.update import Update


@cache
def _use_up_torchs_warnings() -> None:
    """torch warns about the first sparse tensor of a process, but the user has not made ours.

    This runs only once, because `catch_warnings` makes Python repeat the warnings that it has
    already shown, and is not thread-safe.
    """
    starts, columns = torch.tensor([0, 1], device="cpu"), torch.tensor([0], device="cpu")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        torch.sparse_csr_tensor(starts, columns, columns, device="cpu", check_invariants=False)


def _quietly() -> AbstractContextManager[Any]:
    """For making a sparse tensor. After `torch.set_warn_always(True)`, torch warns at each one."""
    _use_up_torchs_warnings()
    always = torch.is_warn_always_enabled()
    return (
        warnings.catch_warnings(action="ignore", category=UserWarning) if always else nullcontext()
    )


class SparseLayout(PortableLayout):
    """cuSPARSE is not deterministic, so torch's deterministic mode gets the portable product."""

    def __init__(self, *pattern: Any) -> None:
        Layout.__init__(self, *pattern)
        row, col = self.row_and_col()
        # torch's CSR wants distinct, sorted columns, so repeats share a slot.
        width = max(self.columns, 1)
        keys, slot = torch.unique(row.long() * width + col, return_inverse=True)
        starts = torch.arange(self.rows + 1, device=row.device) * width
        self.ptr = torch.searchsorted(keys, starts).to(row.dtype)
        self.sorted_col = (keys % width).to(row.dtype)
        self.slot = slot.to(row.dtype)

    def arrange(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.sorted_col)).index_add_(0, self.slot, values)

    def step(self, arranged: Tensor, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        if torch.are_deterministic_algorithms_enabled():
            return super().step(arranged, x, update, out)
        out = x.new_empty(self.rows, x.size(1)) if out is None else out
        start, c = (
            (out, 0.0) if update.previous is None or update.c == 0 else (update.previous, update.c)
        )
        torch.addmm(start, self._csr(arranged), x, beta=c, alpha=update.a, out=out)
        return update.accumulate(update._replace(a=1.0, c=0.0).finish(out, x, out))

    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        if torch.are_deterministic_algorithms_enabled():
            return super().entry_products(left, right)
        mask = self._csr(left.new_zeros(len(self.sorted_col)))
        with _quietly():
            products = torch.sparse.sampled_addmm(mask, left, right.t(), beta=0.0)
        return products.values().index_select(0, self.slot)

    def _csr(self, values: Tensor) -> Tensor:
        with _quietly():
            return torch.sparse_csr_tensor(
                self.ptr, self.sorted_col, values, (self.rows, self.columns), check_invariants=False
            )
