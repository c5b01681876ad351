"""A sparse matrix and its transpose, each sorted on first use."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral.kernels.choice import layout_class
from pyg_spectral.kernels.layout import Layout, index_dtype
from pyg_spectral.kernels.update import Update


class Pattern:
    """Where the entries are: columns above rows, as in an `edge_index`.

    The caller has checked the indices, and gives them up.
    """

    __slots__ = "index", "shape", "kernel", "_kind", "_layouts"

    def __init__(self, index: Tensor, shape: tuple[int, int], kernel: str | None = None) -> None:
        self.index = index.to(index_dtype(max(index.size(1), *shape) + 1)).contiguous()
        self.shape, self.kernel, self._kind = shape, kernel, layout_class(kernel, index)
        self._layouts: dict[int, Layout] = {}

    def layout(self, transposed: bool, count: int) -> Layout:
        """That of the first `count` entries."""
        key = ~count if transposed else count
        if key not in self._layouts:
            self._layouts[key] = self._kind(self.index, count, self.shape, transposed)
        return self._layouts[key]


class Matrix:
    """Values on a pattern's first entries."""

    __slots__ = "pattern", "count", "dtype", "_values", "_arranged", "__weakref__"

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.count, self.dtype = pattern, values.size(0), values.dtype
        self._values: Tensor | None = values.detach()
        self._arranged: list[Any] = [None, None]

    def matrix(self, dtype: torch.dtype) -> "Matrix":
        """A handle owns something that has a matrix for each type. This one has its own type."""
        return self

    def step(
        self, x: Tensor, update: Update, transposed: bool, out: Tensor | None = None
    ) -> Tensor:
        """Apply the update with this matrix or its transpose, into `out` if given."""
        layout = self.pattern.layout(transposed, self.count)
        # A kernel gets bare addresses, so a mismatch would make it read outside the tensors.
        if x.shape[0] != layout.columns or x.dtype != self.dtype:
            raise ValueError(f"{x.dtype} {list(x.shape)} does not fit this {self.dtype} matrix.")
        shape = layout.rows, x.shape[1]
        for part in (x if update.b else None, update.previous if update.c else None, update.term):
            if part is not None and (
                part.dtype != x.dtype or (part.shape != shape and part.shape != shape[1:])
            ):
                raise ValueError(f"{part.dtype} {list(part.shape)} cannot be added to {shape}.")
        if x.numel() == 0 or layout.rows == 0:
            return update.harvest(update.finish(x.new_zeros(layout.rows, x.size(1)), x, out))
        if not x.data_ptr():
            raise ValueError("The features' memory has been freed.")
        return layout.step(self.arranged(transposed), x, update, out)

    def arranged(self, transposed: bool) -> Any:
        values = self._values
        if values is not None and self._arranged[transposed] is None:
            layout, other = (
                self.pattern.layout(transposed, self.count),
                self._arranged[not transposed],
            )
            arranged = layout.arrange(values)
            self._arranged[transposed] = other if layout.same(arranged, other) else arranged
            if other is not None:
                self._values = None
        return self._arranged[transposed]
