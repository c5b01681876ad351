"""What the evaluator may ask of a matrix."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.product import Product

Number = float | Tensor  # a tensor where its value may not be known yet


class Bounds(NamedTuple):
    """The eigenvalues' real parts lie in `[low, high]`, and no imaginary part is wider."""

    low: Number
    high: Number
    diagonal: Number  # the largest entry there, which a real spectrum reaches


class Source(Protocol):
    """Where an operator's entries come from, and what they show of its spectrum.

    Nothing is computed until it is asked for.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns. They differ on a bipartite graph, which allows one step only."""

    @property
    def is_complex(self) -> bool:
        """If so, its `product` is the real form, with two rows for each node."""

    def affine(self, scale: Number, shift: float) -> Self: ...

    def product(self, dtype: torch.dtype) -> Product:
        """The matrix on a kernel."""

    def messages(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The matrix as an `edge_index` and its weights."""

    def is_fixed(self) -> bool:
        """Whether a product's handle owns this source, which can then be read at run time."""

    def bounds(self) -> Bounds: ...

    def skew(self) -> Number:
        """The condition number of real eigenvectors: 1 if symmetric, and infinite if unknown."""

    def growth(self, steps: int) -> Number:
        """What `T_steps` does to a signal's length: at most `skew`, on a spectrum in [-1, 1]."""

    def probe(self, columns: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """A scrambled signal in float64, and a way to multiply it that no hook sees."""


class Fixed(NamedTuple):
    product: Product
    # Calls a function on features as that matrix takes them: real, and with their rows first.
    on_kernel: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]


class Operator(Protocol):
    """A matrix that acts along the `node_dim` of a tensor, in that tensor's type."""

    @property
    def node_dim(self) -> int: ...

    @property
    def source(self) -> Source:
        """What is known of the entries and the spectrum."""

    @property
    def linear(self) -> bool:
        """Whether steps may be reordered and merged, since nobody sees or changes single ones."""

    def step(self, x: Tensor, update: Update) -> Tensor:
        """One step of a recurrence, which autograd follows."""

    def affine(self, scale: Number, shift: float) -> "Operator":
        """`scale·M + shift·I`."""

    def fixed(self, dtype: torch.dtype) -> Fixed | None:
        """The matrix on a kernel, if a whole recurrence may run there unseen by autograd."""


class Wrapper:
    """What an operator takes over from another that it wraps."""

    def __init__(self, inner: Operator) -> None:
        self.inner, self.source = inner, inner.source
        self.node_dim, self.linear = inner.node_dim, inner.linear
