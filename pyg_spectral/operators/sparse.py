"""The operator that runs on a sparse kernel."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import OnKernel, Operator


class SparseOperator(Operator):
    __slots__ = ()

    def step(self, x: Tensor, update: Update) -> Tensor:
        product, dim = self.matrix.product(x.dtype), self.node_dim
        if x.dim() == 2:
            return product.step(x, update, self.mode)
        a, b, c, previous, term, coefficient = update[:6]
        previous, term = (t if t is None else t.movedim(dim, 0) for t in (previous, term))
        moved = Update(a, b, c, previous, term, coefficient)
        return product.step(x.movedim(dim, 0), moved, self.mode).movedim(0, dim)

    def affine(self, scale: Number, shift: float) -> "SparseOperator":
        return SparseOperator(self.matrix.affine(scale, shift), self.node_dim, self.mode)

    def on_kernel(self, dtype: torch.dtype) -> OnKernel | None:
        product = self.matrix.product(dtype)
        needs_gradient = product.values is not None
        return None if needs_gradient else OnKernel(product, self._with_nodes_first)

    def _with_nodes_first(self, run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if x.dim() == 2:
            return run(x)
        return run(x.movedim(self.node_dim, 0).contiguous()).movedim(0, self.node_dim)
