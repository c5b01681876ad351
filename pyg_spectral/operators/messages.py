"""The operator that leaves each product to a layer: for hooks, explainers and export."""

from collections.abc import Callable

from torch import Tensor

from pyg_spectral._torch.modes import Mode
from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Operator


class MessageOperator(Operator):
    """`send(matrix, x)` is the layer's way to multiply, such as a call of `propagate`."""

    __slots__ = ("send",)
    reorderable = False

    def __init__(
        self,
        matrix: GraphMatrix,
        node_dim: int,
        mode: Mode,
        send: Callable[[GraphMatrix, Tensor], Tensor],
    ) -> None:
        super().__init__(matrix, node_dim, mode)
        self.send = send

    def step(self, x: Tensor, update: Update) -> Tensor:
        return update.finish(self.send(self.matrix, x), x)

    def affine(self, scale: Number, shift: float) -> "MessageOperator":
        return MessageOperator(
            self.matrix.affine(scale, shift), self.node_dim, self.mode, self.send
        )
