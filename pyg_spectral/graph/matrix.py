"""A spec's matrix on one graph: its entries, and its product on a kernel."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from pyg_spectral._torch.handles import Handle, blank_handle, from_handle, opaque
from pyg_spectral.graph.checks import violated, without_waiting
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, with_diagonal
from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.graph.laplacians.compiled import compiled_matrix
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.products.complex import real_form
from pyg_spectral.products.sparse import Product

# Gives a matrix other entries, which may depend on other tensors of the call.
Adjust = Callable[[Edges, Entries], Entries]
Made = TypeVar("Made")
_MOST_KEPT = 16  # This bounds the memory of a graph that meets a new lambda_max at every call.


def keep(kept: dict[Hashable, Any], key: Hashable, value: Made) -> Made:
    """Store a value, first emptying the whole dictionary if it is full."""
    if len(kept) >= _MOST_KEPT:
        kept.clear()
    kept[key] = value
    return value


@dataclass(eq=False, slots=True)
class GraphMatrix:
    """`scale·M + shift·I`, where `M` is the spec's matrix.

    Nothing is computed until it is asked for, and then only once. A prepared graph keeps these
    objects, so for constant weights that means once for all calls and layers.
    """

    edges: Edges
    spec: Spec
    reverse: bool = False  # messages run from edge_index[1] to edge_index[0]
    sizes: tuple[int, int] | None = None  # of a bipartite graph, for each row of edge_index
    # What gives the kernels their pattern: a `Pattern`, a `Prepared`, or while torch is watching,
    # a tensor that is the handle of one. A matrix that only sends messages has no owner.
    owner: Handle | None = None
    is_constant: bool = False  # the weights are a private copy, and need no gradient
    may_wait: bool = True  # for a device, so that a failed check becomes an exception
    scale: Number = 1.0
    shift: float = 0.0
    adjust: Adjust | None = None  # must give a matrix like 2L/λ − I, with no eigenvalue below -1
    kept: dict[Hashable, Any] = field(default_factory=dict)  # what has been made of this matrix

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns. They differ on a bipartite graph, which allows one step only."""
        if self.sizes is None:
            return self.edges.num_nodes, self.edges.num_nodes
        return self.sizes if self.reverse else (self.sizes[1], self.sizes[0])

    def is_fixed(self) -> bool:
        """Whether the entries depend on nothing but a constant graph and plain numbers."""
        return self.is_constant and self.adjust is None and not isinstance(self.scale, Tensor)

    def outlasts_call(self) -> bool:
        """Whether this very object serves later calls, so that `kept` is worth filling."""
        return self.is_fixed() and not isinstance(self.owner, Tensor)

    def affine(self, scale: Number, shift: float) -> "GraphMatrix":
        """`scale` times this matrix, plus `shift·I`."""
        if not isinstance(scale, Tensor) and scale == 1 and shift == 0:
            return self
        shift = shift + float(scale) * self.shift if self.shift else shift
        scale = scale * self.scale
        if isinstance(scale, Tensor) or not self.outlasts_call():
            return self._with(scale, shift, self.adjust)
        key = "affine", scale, shift
        return self.kept.get(key) or keep(self.kept, key, self._with(scale, shift, None))

    def adjusted(self, adjust: Adjust) -> "GraphMatrix":
        """The same positions with other values."""
        return self._with(self.scale, self.shift, adjust)

    def _with(self, scale: Number, shift: float, adjust: Adjust | None) -> "GraphMatrix":
        graph = self.edges, self.spec, self.reverse, self.sizes, self.owner, self.is_constant
        return GraphMatrix(*graph, self.may_wait, scale, shift, adjust, {})

    def senders_first(self) -> Edges:
        """The edges with their senders in the first row."""
        return self.edges.flipped() if self.reverse else self.edges

    def entries(self, dtype: torch.dtype) -> Entries:
        with self.checking():
            entries = self.spec.entries(self.senders_first(), dtype)
            entries = entries if self.adjust is None else self.adjust(self.edges, entries)
        if isinstance(self.scale, Tensor) or self.scale != 1:
            entries = Entries(self.scale * entries.edges, self.scale * entries.diagonal)
        return Entries(entries.edges, entries.diagonal + self.shift) if self.shift else entries

    def needs_no_diagonal(self) -> bool:
        """Whether the edges alone hold the matrix. A stored diagonal of zeros would spread NaNs."""
        return self.spec.needs_no_diagonal(self.edges) and not self.shift

    def values(self, dtype: torch.dtype) -> Tensor:
        """Values for the kernels' pattern: every edge as given, then any diagonal."""
        entries = self.entries(dtype)
        if self.needs_no_diagonal():
            return entries.edges
        source, target = self.spec.positions(self.edges.edge_index)
        return torch.cat([entries.edges.masked_fill(source == target, 0.0), entries.diagonal])

    def index_and_values(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """`values`, with an index whose two rows hold the column and the row of each."""
        index, values = self.spec.positions(self.senders_first().edge_index), self.values(dtype)
        nodes = torch.arange(self.edges.num_nodes, dtype=index.dtype, device=index.device)
        return index if self.needs_no_diagonal() else torch.cat(
            [index, nodes.expand(2, -1)], dim=1
        ), values

    def messages(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The matrix as an `edge_index` and its weights, for `propagate`."""
        index, entries = self.spec.positions(self.edges.edge_index.long()), self.entries(dtype)
        return (index, entries.edges) if self.needs_no_diagonal() else with_diagonal(index, entries)

    def product(self, dtype: torch.dtype) -> Product:
        """The matrix on a kernel. A complex one is in real form, with two rows for each node."""
        return self.kept.get(dtype) or keep(self.kept, dtype, self._new_product(dtype))

    def _new_product(self, dtype: torch.dtype) -> Product:
        shape, transposed = self.shape, self.reverse
        if self.spec.is_complex:  # The real form has a pattern of its own.
            shape, transposed = (2 * shape[0], 2 * shape[1]), False
        if self.is_fixed():
            watched = isinstance(self.owner, Tensor)
            return Product(self.handle() if watched else self._build(dtype), shape, transposed)
        if self.spec.is_complex:
            (col, row), values = real_form(*self.index_and_values(dtype))
            return Product.of(row, col, values, shape)
        return Product.bind(self.owner, self.values(dtype), shape, transposed)

    def _build(self, dtype: torch.dtype) -> Matrix:
        pattern, scale = self.pattern, float(self.scale)
        if self.spec.is_complex:
            index, values = self.index_and_values(dtype)
            return _compact_real_form(index, values, self.edges.num_nodes, pattern.kernel)
        options = dtype, self.reverse, scale, self.shift
        compiled = compiled_matrix(self.spec, self.edges, pattern, *options)
        return compiled or Matrix(pattern, self.values(dtype))

    def handle(self) -> Tensor:
        """While torch is watching: a handle of the equal matrix that `Prepared` keeps."""
        return _kept_matrix(self.owner, *self.spec.pack(), self.reverse, self.scale, self.shift)

    # A product asks the object behind such a handle for these two.
    @property
    def pattern(self) -> Pattern:
        return from_handle(self.owner).pattern

    def matrix(self, dtype: torch.dtype) -> Matrix:
        return self.product(dtype).handle

    def violates(self, bad: bool | Tensor, message: str) -> bool:
        """`violated`, for a test of a number that was computed from this matrix."""
        if not isinstance(bad, Tensor):
            return bad
        with self.checking():
            return violated(bad, message)

    def checking(self) -> AbstractContextManager[None]:
        """Within this, checks of the weights wait for a device only if this matrix may."""
        waits = self.may_wait or self.is_constant or torch.compiler.is_compiling()
        return nullcontext() if waits else without_waiting()

    def unscaled(self) -> "GraphMatrix":
        """`M` itself."""
        return self._with(1.0, 0.0, None)


def _compact_real_form(index: Tensor, values: Tensor, nodes: int, kernel: str | None) -> Matrix:
    """With each pair of nodes once, and without the parts that are zero to rounding."""
    index, values = coalesce(index.long(), values, nodes, sort_by_row=False)
    least = torch.finfo(values.dtype).eps * values.abs().repeat_interleave(4)
    index, values = real_form(index, values)
    kept = ~(values.abs() <= least)
    return Matrix(Pattern(index[:, kept], (2 * nodes, 2 * nodes), kernel), values[kept])


@opaque(blank_handle)
def _kept_matrix(
    prepared: Tensor,
    kind: str,
    words: str,
    numbers: list[float],
    reverse: bool,
    scale: float,
    shift: float,
) -> Tensor:
    spec = Spec.unpack(kind, words, numbers)
    matrix: Handle = from_handle(prepared).matrix_of(spec, reverse).affine(scale, shift)
    return matrix
