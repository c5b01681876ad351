"""A sparse matrix and its transpose, each sorted on first use."""

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu import CpuLayout
from pyg_spectral.kernels.layout import Layout, Update, index_dtype
from pyg_spectral.kernels.memory import empty
from pyg_spectral.kernels.sparse import SparseLayout


def layout_class(kernel: str | None, device: torch.device) -> type[Layout]:
    """The kernel of that name, or the default one for the device."""
    if kernel is None:
        return CpuLayout if device.type == "cpu" else SparseLayout
    if kernel == "sparse":
        return SparseLayout
    if kernel == "triton":
        from pyg_spectral.kernels.triton import TritonLayout  # an optional package

        return TritonLayout
    raise ValueError(f"'kernel' must be None, 'sparse' or 'triton', but is {kernel!r}.")


class Pattern:
    """Where the entries are. The caller has checked the indices and gives them up."""

    def __init__(
        self, row: Tensor, col: Tensor, shape: tuple[int, int], kernel: str | None = None
    ) -> None:
        dtype = index_dtype(max(len(row), *shape) + 1)
        self.row, self.col = row.to(dtype).contiguous(), col.to(dtype).contiguous()
        self.shape = shape
        self.symmetric = False  # known once both layouts exist
        self._layout_class = layout_class(kernel, row.device)
        self._layouts: dict[bool, Layout] = {}

    def layout(self, transposed: bool) -> Layout:
        if transposed not in self._layouts:
            if transposed:
                layout = self._layout_class(self.col, self.row, self.shape[::-1])
            else:
                layout = self._layout_class(self.row, self.col, self.shape)
            if other := self._layouts.get(not transposed):
                self.symmetric = layout.share(other)
            self._layouts[transposed] = layout
        return self._layouts[transposed]


class Matrix:
    """Values on a pattern. Nothing here records gradients."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern = pattern
        self._values = values.detach()
        self._arranged: dict[bool, Tensor] = {}

    def step(
        self, x: Tensor, update: Update, transposed: bool, out: Tensor | None = None
    ) -> Tensor:
        """Apply the update with this matrix or its transpose, into `out` if given."""
        layout = self.pattern.layout(transposed)
        if out is None:
            out = empty(x, layout.shape[0], x.size(1))
        if update.c == 0:
            update = update._replace(previous=None)
        if out.numel() > 0:
            values = self._arrange(transposed).to(x.dtype)
            layout.step(values, x.detach(), update, out)
        return out

    def _arrange(self, transposed: bool) -> Tensor:
        if transposed not in self._arranged:
            values = self.pattern.layout(transposed).arrange(self._values)
            other = self._arranged.get(not transposed)
            # On a GPU the comparison would wait for the device.
            comparable = self.pattern.symmetric and values.is_cpu
            if comparable and other is not None and torch.equal(values, other):
                values = other
            self._arranged[transposed] = values
        return self._arranged[transposed]
