"""The operator for complex features or a complex matrix, on real kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import OnKernel, Operator
from pyg_spectral.products.complex import on_columns, split


class ComplexOperator(Operator):
    """It wraps another operator, whose kernel takes real numbers only."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner.matrix, inner.node_dim, inner.mode)
        self.inner, self.reorderable = inner, inner.reorderable

    def step(self, x: Tensor, update: Update) -> Tensor:
        if not self.matrix.spec.is_complex:  # A real matrix acts on both parts alike.
            product = on_columns(lambda columns: self.inner.step(columns, Update()), x)
        elif self.reorderable:  # The kernel has the matrix in its real form.
            product = self._with_parts(self._real_product, x)
        else:  # Messages may be complex.
            product = self.inner.step(x, Update())
        return update.finish(product, x)

    def affine(self, scale: Number, shift: float) -> "ComplexOperator":
        return ComplexOperator(self.inner.affine(scale, shift))

    def on_kernel(self, dtype: torch.dtype) -> OnKernel | None:
        inner = self.inner.on_kernel(dtype)
        return None if inner is None else OnKernel(inner.product, self._with_parts)

    def _real_product(self, parts: Tensor) -> Tensor:
        return self.matrix.product(parts.dtype).step(parts, Update(), self.mode)

    def _with_parts(self, run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`run` on `[nodes, 2, ...]`, or for a complex matrix on `[2 · nodes, ...]`."""
        parts = split(x.movedim(self.node_dim, 0), 1)
        if self.matrix.spec.is_complex:
            out = torch.unflatten(run(parts.flatten(0, 1)), 0, parts.shape[:2])
        else:
            out = run(parts)
        out = torch.complex(*out.unbind(1))
        # Even a `movedim` that moves nothing gives a view, to which no bias is added in place.
        return out if out.dim() == 2 else out.movedim(0, self.node_dim)
