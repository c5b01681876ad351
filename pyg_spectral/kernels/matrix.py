"""A sparse matrix and its transpose, each sorted on first use."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral.kernels.choice import layout_class
from pyg_spectral.kernels.layout import Layout, Side, index_dtype
from pyg_spectral.kernels.update import Update


class Pattern:
    """Where the entries are: columns above rows, as in an `edge_index`.

    The caller has checked the indices, and gives them up.
    """

    __slots__ = "index", "shape", "kernel", "kind", "_layouts"

    def __init__(self, index: Tensor, shape: tuple[int, int], kernel: str | None = None) -> None:
        dtype = index_dtype(max(index.size(1), *shape) + 1)
        self.index = (index if index.dtype == dtype else index.to(dtype)).contiguous()
        self.shape, self.kernel, self.kind = shape, kernel, layout_class(kernel, index)
        self._layouts: dict[int, Layout] | None = None

    @property
    def pattern(self) -> "Pattern":
        """Whatever a product's handle owns has a `pattern`, and it may own a bare one."""
        return self

    def layout(self, transposed: bool, count: int) -> Layout:
        """That of the first `count` entries."""
        layouts = self._layouts = self._layouts or {}
        key = ~count if transposed else count
        if key not in layouts:
            layouts[key] = self.kind(self.index, count, self.shape, transposed)
        return layouts[key]


class Matrix:
    """Values on a pattern's first entries."""

    __slots__ = "pattern", "count", "dtype", "_values", "_sides", "__weakref__"

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.count, self.dtype = pattern, values.size(0), values.dtype
        self._values: Tensor | None = values.detach()
        self._sides: list[Any] = [None, None]  # the matrix, and its transpose

    def matrix(self, dtype: torch.dtype) -> "Matrix":
        """Whatever a product's handle owns has a `matrix` for each type. This has only its own."""
        return self

    def step(
        self, x: Tensor, update: Update, transposed: bool, out: Tensor | None = None
    ) -> Tensor:
        """Apply the update with this matrix or its transpose, into a contiguous `out` if given."""
        side, dtype = self._sides[transposed] or self.side(transposed), self.dtype
        (columns, width), rows = x.shape, side.rows
        # A kernel sees only addresses, so a mismatch would make it read outside the tensors.
        if columns != side.columns or x.dtype != dtype:
            raise ValueError(f"{x.dtype} {list(x.shape)} does not fit this {dtype} matrix.")
        for part in (x if update.b else None, update.previous if update.c else None, update.term):
            if part is not None and (
                part.dtype != dtype or part.shape not in ((width,), (rows, width))
            ):
                raise ValueError(
                    f"{part.dtype} {list(part.shape)} cannot be added to {rows, width}."
                )
            if part is not None and not part.is_contiguous():
                previous, term = (t if t is None else t.contiguous() for t in update[3:5])
                update = update._replace(previous=previous, term=term)
        if not (rows and columns and width):
            return update.accumulate(update.finish(x.new_zeros(rows, width), x, out))
        if not x.data_ptr():
            raise ValueError("The features' memory has been freed.")
        return side.step(x.contiguous(), update, out)

    def side(self, transposed: bool) -> Any:
        """The matrix or its transpose. If a graph is undirected, one object serves as both."""
        side = self._sides[transposed] or self._arrange(transposed)
        side, other = side or self._sides[transposed], self._sides[not transposed]
        self._sides[transposed] = other if other is not None and side.equals(other) else side
        if other is not None:
            self._values = None
        return self._sides[transposed]

    def _arrange(self, transposed: bool) -> Side | None:
        """`None` if another thread has just done this, and has dropped the values."""
        values = self._values
        return None if values is None else self.pattern.layout(transposed, self.count).bind(values)
