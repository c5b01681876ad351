"""The operator that calls a layer's `propagate`: for hooks, explainers and export."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Number, Source


class MessageOperator(NamedTuple):
    source: Source
    node_dim: int
    send: Callable[[Tensor, Tensor, Tensor], Tensor]  # takes an edge_index, its weights and x
    linear: bool = False

    def step(self, x: Tensor, update: Update) -> Tensor:
        edge_index, weight = self.source.messages(x.dtype)
        return update.finish(self.send(edge_index, weight, x), x)

    def affine(self, scale: Number, shift: float) -> "MessageOperator":
        return MessageOperator(self.source.affine(scale, shift), self.node_dim, self.send)

    def fixed(self, dtype: torch.dtype) -> None:
        return None
