"""What a kernel has to provide."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update


class Side(Protocol):
    """A matrix or its transpose, ready for a kernel."""

    @property
    def rows(self) -> int: ...

    @property
    def columns(self) -> int: ...

    def step(self, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        """As `Layout.step`."""

    def equals(self, other: Any) -> bool:
        """Whether the other side is seen to be the same matrix, which is then kept once."""


class Layout(ABC):
    """The positions of the first `count` entries of a `Pattern`, as one kernel holds them.

    Indices arrive checked, in any order, and may repeat. Dense operands are
    contiguous matrices of float32 or float64.
    """

    __slots__ = "index", "count", "rows", "columns", "transposed"

    def __init__(self, index: Tensor, count: int, shape: tuple[int, int], transposed: bool) -> None:
        self.index, self.count, self.transposed = index, count, transposed
        self.rows, self.columns = shape[::-1] if transposed else shape

    def row_and_col(self) -> tuple[Tensor, Tensor]:
        first, second = self.index[:, : self.count]
        return (first, second) if self.transposed else (second, first)

    @abstractmethod
    def arrange(self, values: Tensor) -> Any:
        """The matrix with these values, one for each entry, in the form that `step` takes."""

    def bind(self, values: Tensor) -> Side:
        return _Bound(self, self.arrange(values), self.rows, self.columns)

    @abstractmethod
    def step(self, arranged: Any, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        """The update, in `out` if given, which may be `update.previous` but not `x`."""

    @abstractmethod
    def entry_products(self, left: Tensor, right: Tensor) -> Tensor:
        """`left[row] · right[col]` for each entry: the gradient in the values."""


class _Bound(NamedTuple):
    layout: Layout
    arranged: Any
    rows: int
    columns: int

    def step(self, x: Tensor, update: Update, out: Tensor | None) -> Tensor:
        return self.layout.step(self.arranged, x, update, out)

    def equals(self, other: Any) -> bool:
        return False  # Finding out would wait for a GPU.


def index_dtype(largest: int) -> torch.dtype:
    """The narrowest index type that the kernels take and that holds `largest`."""
    return torch.int32 if largest < 2**31 else torch.int64
