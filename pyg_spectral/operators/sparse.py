"""The operator that runs on a sparse kernel."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Fixed, Number, Source


class SparseOperator(NamedTuple):
    source: Source
    node_dim: int = 0
    linear: bool = True

    def step(self, x: Tensor, update: Update) -> Tensor:
        product = self.source.product(x.dtype)
        if x.dim() == 2:
            return product.step(x, update)
        a, b, c, previous, term, coefficient = update[:6]
        previous, term = (t if t is None else t.movedim(self.node_dim, 0) for t in (previous, term))
        moved = Update(a, b, c, previous, term, coefficient)
        return product.step(x.movedim(self.node_dim, 0), moved).movedim(0, self.node_dim)

    def affine(self, scale: Number, shift: float) -> "SparseOperator":
        source = self.source.affine(scale, shift)
        return self if source is self.source else SparseOperator(source, self.node_dim)

    def fixed(self, dtype: torch.dtype) -> Fixed | None:
        product = self.source.product(dtype)
        return Fixed(product, self.on_kernel) if product.values is None else None

    def on_kernel(self, run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if x.dim() == 2:
            return run(x)
        return run(x.movedim(self.node_dim, 0).contiguous()).movedim(0, self.node_dim)
