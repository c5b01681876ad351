"""A spec's matrix on one graph: the source of a layer's operator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from pyg_spectral.graph.checks import violated, without_waiting
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, with_diagonal
from pyg_spectral.graph.specs import Spec, compiled_values, has_no_negative_weight, highest
from pyg_spectral.graph.symmetry import scrambled
from pyg_spectral.kernels.devices import exact, has_float64
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.operators.base import Bounds, Number
from pyg_spectral.operators.complex import real_form
from pyg_spectral.operators.handles import Handle, blank_handle, from_handle, opaque
from pyg_spectral.operators.modes import is_readable
from pyg_spectral.operators.product import Product

# Gives a matrix other entries, which may depend on other tensors of the call.
Adjust = Callable[[Edges, Entries], Entries]


@dataclass(eq=False)
class GraphMatrix:
    """`scale·M + shift·I`. On a constant graph, its matrices and facts are computed once."""

    edges: Edges
    spec: Spec
    reverse: bool = False  # messages run from edge_index[1] to edge_index[0]
    sizes: tuple[int, int] | None = None  # of a bipartite graph, for each row of edge_index
    prepared: Handle | None = None  # of the graph's Prepared, which the kernels need
    is_constant: bool = False  # `prepared` holds the weights too
    may_wait: bool = True  # for a device, to turn a failed check into an exception
    scale: Number = 1.0
    shift: float = 0.0
    adjust: Adjust | None = None  # its result is taken to be like 2L/λ − I
    _made: dict[Any, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        if self.sizes is None:
            return self.edges.num_nodes, self.edges.num_nodes
        return self.sizes if self.reverse else (self.sizes[1], self.sizes[0])

    @property
    def is_complex(self) -> bool:
        return self.spec.is_complex

    def affine(self, scale: Number, shift: float) -> "GraphMatrix":
        if not isinstance(scale, Tensor) and scale == 1 and shift == 0:
            return self
        shift = shift + float(scale) * self.shift if self.shift else shift
        return self._with(scale * self.scale, shift, self.adjust)

    def adjusted(self, adjust: Adjust | None) -> "GraphMatrix":
        """The same pattern with other values."""
        return self if adjust is None else self._with(self.scale, self.shift, adjust)

    def _with(self, scale: Number, shift: float, adjust: Adjust | None) -> "GraphMatrix":
        graph = self.edges, self.spec, self.reverse, self.sizes, self.prepared, self.is_constant
        return GraphMatrix(*graph, self.may_wait, scale, shift, adjust)

    def entries(self, dtype: torch.dtype) -> Entries:
        with self._checking():
            entries = self.spec.entries(self.directed(), dtype)
            entries = entries if self.adjust is None else self.adjust(self.edges, entries)
        if isinstance(self.scale, Tensor) or self.scale != 1:
            entries = Entries(self.scale * entries.edges, self.scale * entries.diagonal)
        return Entries(entries.edges, entries.diagonal + self.shift) if self.shift else entries

    def as_given(self) -> bool:
        """Whether the edges alone hold the matrix. A diagonal of zeros would spread NaNs."""
        return self.spec.keeps_edges(self.edges) and not self.shift

    def values(self, dtype: torch.dtype) -> Tensor:
        """Values for the kernels' pattern: every edge as given, then any diagonal."""
        entries = self.entries(dtype)
        if self.as_given():
            return entries.edges
        source, target = self.spec.positions(self.edges.edge_index)
        return torch.cat([entries.edges.masked_fill(source == target, 0.0), entries.diagonal])

    def listed(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """`values`, and before them their columns above their rows."""
        index, values = self.spec.positions(self.directed().edge_index), self.values(dtype)
        nodes = torch.arange(self.edges.num_nodes, dtype=index.dtype, device=index.device)
        return index if self.as_given() else torch.cat([index, nodes.expand(2, -1)], dim=1), values

    def messages(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if ("messages", dtype) not in self._made:
            index, entries = self.spec.positions(self.edges.edge_index.long()), self.entries(dtype)
            found = (index, entries.edges) if self.as_given() else with_diagonal(index, entries)
            self._made["messages", dtype] = found
        return self._made["messages", dtype]

    def product(self, dtype: torch.dtype) -> Product:
        shape, transposed, is_complex = self.shape, self.reverse, self.spec.is_complex
        if is_complex:  # which has a pattern of its own
            shape, transposed = (2 * shape[0], 2 * shape[1]), False
        if self.is_fixed():
            return Product(self._handle(), shape, transposed)
        if dtype not in self._made and is_complex:
            (col, row), values = real_form(*self.listed(dtype))
            self._made[dtype] = Product.of(row, col, values, shape)
        elif dtype not in self._made:
            self._made[dtype] = Product.bind(self.prepared, self.values(dtype), shape, transposed)
        return self._made[dtype]

    def is_fixed(self) -> bool:
        return self.is_constant and self.adjust is None and not isinstance(self.scale, Tensor)

    def _handle(self) -> Handle:
        if not isinstance(self.prepared, Tensor):
            return self
        scale = cast(float, self.scale)
        return _constant(self.prepared, *self.spec.pack(), self.reverse, scale, self.shift)

    # A fixed one is the payload of its products' handles.
    @property
    def pattern(self) -> Pattern:
        return from_handle(self.prepared).pattern

    def matrix(self, dtype: torch.dtype) -> Matrix:
        key = self.spec, self.reverse, self.scale, self.shift, dtype
        return from_handle(self.prepared).once(key, self._build, dtype)

    def _build(self, dtype: torch.dtype) -> Matrix:
        if self.spec.is_complex:
            return _compact_real_form(
                *self.listed(dtype), self.edges.num_nodes, self.pattern.kernel
            )
        affine = cast(float, self.scale), self.shift
        values = compiled_values(
            self.spec, self.edges, self.reverse, self.as_given(), affine, dtype
        )
        return Matrix(self.pattern, self.values(dtype) if values is None else values)

    def bounds(self) -> Bounds:
        if self.adjust is not None:
            top = highest(exact(self.entries(self._widest()).diagonal.detach()))
            return Bounds(-1.0, 2 * top + 1, top)
        low, high, diagonal = (self.scale * v + self.shift for v in self._facts("bounds", 3))
        if not isinstance(self.scale, Tensor) and self.scale < 0:
            return Bounds(high, low, high)
        return Bounds(low, high, diagonal)

    def limit(self) -> float:
        return self.spec.limit() if self.edges.mass is None else float("inf")

    def within_limit(self) -> bool:
        """Whether the spectrum of `M` is seen at once to lie in `[0, limit()]`."""
        if self.limit() == float("inf") or self.spec.takes_signs:
            return self.limit() < float("inf")
        if not self.is_constant:
            return has_no_negative_weight(self.edges)
        if self.edges.edge_weight is None or isinstance(self.prepared, Tensor):
            return self.edges.edge_weight is None
        return from_handle(self.prepared).once("signs", has_no_negative_weight, self.edges)

    def skew(self) -> Number:
        return self._facts("skew", 1)[0]

    def growth(self, steps: int) -> Number:
        if self.adjust is not None:
            return float("inf")
        return self._facts("growth", 1, self.scale, self.shift, float(steps))[0]

    def growth_below_zero(self, steps: int) -> Number:
        """That of `M` on `[0, high]`, which exceeds `skew` only for a negative eigenvalue."""
        return self._facts("growth_below_zero", 1, float(steps))[0]

    def probe(self, columns: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        (index, values), nodes = self.listed(self._widest()), self.edges.num_nodes
        values = exact(values)
        source, target = index.to(values.device)
        signal = scrambled(nodes * columns, source.device).view(nodes, columns) - 0.5
        weight = values.detach()[:, None]
        return signal.to(weight.dtype), lambda x: torch.zeros_like(x).index_add(
            0, target, weight * x.index_select(0, source)
        )

    def _widest(self) -> torch.dtype:
        return torch.float64 if has_float64(self.edges.edge_index.device) else torch.float32

    def violates(self, bad: bool | Tensor, message: str) -> bool:
        """`violated`, for a test of this matrix's facts."""
        with self._checking():
            return violated(bad, message) if isinstance(bad, Tensor) else bad

    def _checking(self) -> AbstractContextManager[None]:
        waits = self.may_wait or self.is_constant or torch.compiler.is_compiling()
        return nullcontext() if waits else without_waiting()

    def directed(self) -> Edges:
        return self.edges.flipped() if self.reverse else self.edges

    def _facts(self, name: str, count: int, *numbers: Any) -> list[Any]:
        """Numbers about `M` itself: floats if the graph is constant and can be read."""
        if not self.is_constant:
            return self._measure(name, *numbers)
        if isinstance(self.prepared, Tensor):
            handle = self._with(1.0, 0.0, None)._handle()
            facts = _facts(handle, name, count, list(numbers))
            return facts.tolist() if is_readable(facts) else list(facts.unbind())
        key = self.spec, self.reverse, name, numbers
        return from_handle(self.prepared).once(
            key, lambda: list(map(float, self._measure(name, *numbers)))
        )

    def _measure(self, name: str, *numbers: float) -> list[Any]:
        if name in ("bounds", "skew"):
            with self._checking():
                found = getattr(self.spec, name)(self.directed().for_float64())
            return list(found) if isinstance(found, tuple) else [found]
        if name == "growth_below_zero":
            numbers = 2 / self._facts("bounds", 3)[1], -1.0, *numbers
        scale, shift, steps = numbers
        signal, multiply = self._with(scale, shift, None).probe(1)
        previous, term = signal, multiply(signal)
        for _ in range(int(steps) - 1):
            previous, term = term, 2 * multiply(term) - previous
        return [(term.norm() / signal.norm().clamp(min=1e-300)).nan_to_num(nan=float("inf"))]


def _compact_real_form(index: Tensor, values: Tensor, nodes: int, kernel: str | None) -> Matrix:
    """With each pair of nodes once, and without the parts that are zero."""
    index, values = coalesce(index.long(), values, nodes, sort_by_row=False)
    least = torch.finfo(values.dtype).eps * values.abs().repeat_interleave(4)
    index, values = real_form(index, values)
    kept = ~(values.abs() <= least)
    return Matrix(Pattern(index[:, kept], (2 * nodes, 2 * nodes), kernel), values[kept])


@opaque(blank_handle)
def _constant(
    prepared: Tensor,
    kind: str,
    words: str,
    numbers: list[float],
    reverse: bool,
    scale: float,
    shift: float,
) -> Tensor:
    graph, spec = from_handle(prepared), Spec.unpack(kind, words, numbers)
    matrix: Handle = GraphMatrix(graph.edges, spec, reverse, None, graph, True, True, scale, shift)
    return matrix


@opaque(lambda handle, name, count, _: handle.new_empty(count, dtype=torch.float64))
def _facts(handle: Tensor, name: str, count: int, numbers: list[float]) -> Tensor:
    facts = from_handle(handle)._facts(name, count, *numbers)
    return torch.tensor(facts, dtype=torch.float64, device="cpu")
