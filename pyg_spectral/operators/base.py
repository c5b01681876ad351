"""What the evaluator may ask of a matrix."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral._torch.modes import Mode
from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.kernels.update import Update
from pyg_spectral.products.sparse import Product


class OnKernel(NamedTuple):
    """A matrix with constant values, for a recurrence that runs outside autograd."""

    product: Product
    # Calls a function on features as the product takes them, real and with their nodes first, and
    # returns its result in the form in which they came.
    with_features: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]


class Operator:
    """A graph's matrix during one call. It acts along the `node_dim` of a tensor, in its type.

    Whatever is worth keeping between calls is in the `matrix`.
    """

    __slots__ = "matrix", "node_dim", "mode"
    # Whether steps may be reordered with linear maps or merged, since nobody sees single ones.
    reorderable = True
    # Whether the features have a row for every node, so that a step needs no other process.
    holds_all_nodes = True

    def __init__(self, matrix: GraphMatrix, node_dim: int, mode: Mode) -> None:
        self.matrix, self.node_dim, self.mode = matrix, node_dim, mode

    def step(self, x: Tensor, update: Update) -> Tensor:
        """One step of a recurrence, which autograd follows."""
        raise NotImplementedError

    def affine(self, scale: Number, shift: float) -> "Operator":
        """An operator of the same kind, for `scale·M + shift·I`."""
        raise NotImplementedError

    def on_kernel(self, dtype: torch.dtype) -> OnKernel | None:
        """The matrix for running a whole series at once, or `None` if each step has to be seen."""
        return None

    def by_columns(
        self,
        run: Callable[["Operator", Tensor], Tensor],
        x: Tensor,
        input_groups: int,
        output_groups: int,
    ) -> Tensor:
        """Call `run` with an operator that holds all nodes, and with the features for that one.

        Sharded features are exchanged for whole columns first. Otherwise this is `run(self, x)`.
        `run` has to treat channels independently. The last axis of its argument holds
        `input_groups` groups of channels, side by side, and that of its result `output_groups`.
        """
        return run(self, x)

    def own_channels(self, values: Tensor) -> Tensor:
        """Of one value for each channel, those for the channels that `by_columns` passes on."""
        return values
