"""The operator that leaves each product to a layer: for hooks, explainers and export."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Number, Source


class MessageOperator(NamedTuple):
    source: Source
    node_dim: int
    send: Callable[[Any, Tensor], Tensor]  # multiplies x by a source's matrix
    linear: bool = False

    def step(self, x: Tensor, update: Update) -> Tensor:
        return update.finish(self.send(self.source, x), x)

    def affine(self, scale: Number, shift: float) -> "MessageOperator":
        return MessageOperator(self.source.affine(scale, shift), self.node_dim, self.send)

    def fixed(self, dtype: torch.dtype) -> None:
        return None
