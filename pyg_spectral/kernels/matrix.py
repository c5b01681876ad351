"""A sparse matrix and its transpose, each sorted on first use."""

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu.layout import CpuLayout
from pyg_spectral.kernels.layout import Csr, Layout, index_dtype
from pyg_spectral.kernels.sparse import SparseLayout
from pyg_spectral.kernels.update import Update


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
        dtype = index_dtype(max(row.size(0), *shape) + 1)
        self.row, self.col = row.to(dtype).contiguous(), col.to(dtype).contiguous()
        self.shape = shape
        self._layout_class = layout_class(kernel, row.device)
        self._kernel = kernel
        self._prefixes: dict[int, Pattern] = {}
        self._layouts: dict[bool, Layout] = {}

    def first(self, count: int) -> "Pattern":
        """The pattern of the first `count` entries."""
        if count == self.row.size(0):
            return self
        if count not in self._prefixes:
            self._prefixes[count] = Pattern(
                self.row[:count], self.col[:count], self.shape, self._kernel
            )
        return self._prefixes[count]

    def layout(self, transposed: bool) -> Layout:
        if transposed not in self._layouts:
            row, col = (self.col, self.row) if transposed else (self.row, self.col)
            shape = self.shape[::-1] if transposed else self.shape
            self._layouts[transposed] = self._layout_class(row, col, shape)
        return self._layouts[transposed]


class Matrix:
    """Values on a pattern's first entries."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern = pattern.first(values.size(0))
        self._values: Tensor | None = values.detach()
        self._arranged: dict[bool, Csr] = {}
        self.dtype = values.dtype

    def matrix(self, dtype: torch.dtype) -> "Matrix":
        """A handle owns something that has a matrix for each type. This one serves them all."""
        return self

    def step(
        self, x: Tensor, update: Update, transposed: bool, out: Tensor | None = None
    ) -> Tensor:
        """Apply the update with this matrix or its transpose, into `out` if given."""
        layout = self.pattern.layout(transposed)
        if x.numel() == 0 or layout.shape[0] == 0:
            return update.harvest(x.new_zeros(layout.shape[0], x.size(1)))
        if update.c == 0 and update.previous is not None:
            update = update._replace(previous=None)
        csr = self.csr(transposed)
        if csr.values.dtype != x.dtype:
            csr = csr._replace(values=csr.values.to(x.dtype))
        return layout.step(csr, x, update, out)

    def csr(self, transposed: bool) -> Csr:
        values = self._values
        if values is not None and transposed not in self._arranged:
            csr = self.pattern.layout(transposed).arrange(values)
            other = self._arranged.get(not transposed)
            # A symmetric matrix is kept once. On a GPU, finding out would wait for the device.
            if other is not None and values.is_cpu and all(map(torch.equal, csr, other)):
                csr = other
            self._arranged[transposed] = csr
            if len(self._arranged) == 2:
                self._values = None
        return self._arranged[transposed]
