"""What a kernel has to provide."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update


class Csr(NamedTuple):
    ptr: Tensor
    col: Tensor
    values: Tensor


class Layout(ABC):
    """The positions of a sparse matrix's entries, as one kernel holds them.

    Indices arrive checked, in any order, and may repeat. Dense operands are
    contiguous matrices of float32 or float64.
    """

    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        self.row, self.col, self.shape = row, col, shape

    @abstractmethod
    def arrange(self, values: Tensor) -> Csr:
        """The matrix with these values, one for each entry, sorted by row."""

    @abstractmethod
    def step(self, csr: Csr, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        """The update, in `out` if given, which may be `update.previous` but not `x`."""

    @abstractmethod
    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        """`left[row] · right[col]` for each entry: the gradient in the values."""


def index_dtype(largest: int) -> torch.dtype:
    """The narrowest index type that the kernels take and that holds `largest`."""
    return torch.int32 if largest < 2**31 else torch.int64
