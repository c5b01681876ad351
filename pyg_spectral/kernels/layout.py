"""What a kernel has to provide."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor


class Update(NamedTuple):
    """One step of a recurrence: `a·Mx + b·x + c·previous + coefficient·term`.

    `previous` and `term` are shaped like the result. `coefficient` has one entry,
    or one for each column; `None` stands for 1.
    """

    a: float = 1.0
    b: float = 0.0
    c: float = 0.0
    previous: Tensor | None = None
    term: Tensor | None = None
    coefficient: Tensor | None = None


class Layout(ABC):
    """The positions of a sparse matrix's entries, sorted for one kernel.

    Indices arrive checked, in any order, and may repeat. Dense operands are
    contiguous matrices of float32 or float64.
    """

    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        self.row, self.col, self.shape = row, col, shape

    @abstractmethod
    def arrange(self, values: Tensor) -> Tensor:
        """The entries' values in the form that `step` reads."""

    @abstractmethod
    def step(self, values: Tensor, x: Tensor, update: Update, out: Tensor) -> None:
        """Write the update to `out`, which may be `update.previous` but not `x`."""

    @abstractmethod
    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        """`left[row] · right[col]` for each entry: the gradient in the values."""

    def share(self, other: "Layout") -> bool:
        """Adopt the indices of `other` if they are equal, and say whether they were."""
        return False


def index_dtype(largest: int) -> torch.dtype:
    """The narrowest index type that the kernels take and that holds `largest`."""
    return torch.int32 if largest < 2**31 else torch.int64
