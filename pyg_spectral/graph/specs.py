"""Which matrix to make of a graph."""

import math
from ast import literal_eval
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from pyg_spectral.graph.checks import check_weight_values, readable, violated
from pyg_spectral.graph.edges import INCOMING, LOADER_COLUMNS, OUTGOING, Edges
from pyg_spectral.graph.entries import Entries, normalized_entries, sum_at
from pyg_spectral.graph.mass import divided_by_mass
from pyg_spectral.graph.symmetry import unbalanced
from pyg_spectral.kernels.cpu.graphs import GIVEN_LOOPS, normalized_values
from pyg_spectral.operators.base import Bounds, Number
from pyg_spectral.operators.modes import is_readable

UNKNOWN_PEAK = (
    "A sample does not show the largest entry of the full graph's Laplacian, which sets the "
    "default lambda_max here. Pass that graph's 'lambda_max', such as twice its largest degree."
)


@dataclass(frozen=True)
class Spec:
    """A matrix on a graph's edges and diagonal, and the key under which it is reused.

    A subclass is a frozen dataclass of numbers, flags and strings. It needs only `entries`.
    """

    _kinds: ClassVar[dict[str, type]] = {}
    _kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise TypeError(f"Make {cls.__name__} a frozen dataclass: its fields tell it apart.")
        cls._kind = f"{cls.__name__} {len(Spec._kinds)}"
        Spec._kinds[cls._kind] = cls

    def __post_init__(self) -> None:
        for name in self._names():
            if not isinstance(getattr(self, name), float | int | str | None):
                raise TypeError(
                    f"'{name}' must be a Python number, a string or None, since the matrix is "
                    "reused. To learn it, change the entries with the 'adjust' of operator()."
                )

    @property
    def is_complex(self) -> bool:
        return False

    @property
    def takes_mass(self) -> bool:
        return False

    @property
    def uses_degrees(self) -> bool:
        """If not, a loader's sample is used as it comes."""
        return True

    @property
    def takes_signs(self) -> bool:
        """Whether `limit` holds with negative weights too."""
        return False

    def positions(self, edge_index: Tensor) -> Tensor:
        """Where the entries off the diagonal are. Only a complex matrix may have more."""
        return edge_index

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        """A value for each edge, in their order, and the diagonal. Those of loops are ignored."""
        raise NotImplementedError

    def keeps_edges(self, edges: Edges) -> bool:
        """Whether the edges as given, loops included, are the whole matrix."""
        return False

    def limit(self) -> float:
        """The spectrum lies in `[0, limit]` without negative weights or a mass, if finite."""
        return math.inf

    def bounds(self, edges: Edges) -> Bounds:
        """Gershgorin's."""
        sizes, diagonal = self.measured(edges)
        radii = sum_at(edges.edge_index[1], sizes.abs(), edges.num_nodes)
        return Bounds(-highest(radii - diagonal), highest(diagonal + radii), highest(diagonal))

    def skew(self, edges: Edges) -> Number:
        """As `Source.skew`."""
        weighted = edges._replace(edge_weight=self.measured(edges)[0])
        return torch.where(unbalanced(weighted).any(), math.inf, 1.0)

    def measured(self, edges: Edges) -> Entries:
        """The entries in float64 and without a gradient, with zeros for loops."""
        sizes, diagonal = self.entries(edges, torch.float64)
        return Entries(sizes.detach().masked_fill(edges.is_loop(), 0.0), diagonal.detach())

    def _names(self) -> tuple[str, ...]:
        return self.__match_args__

    def pack(self) -> tuple[str, str, list[float]]:
        """This spec as arguments of a custom operator. A compiler may hold floats as symbols."""
        values = [getattr(self, name) for name in self._names()]
        words = "".join(["..., " if isinstance(v, float) else f"{v!r}, " for v in values])
        return self._kind, f"({words})", [v for v in values if isinstance(v, float)]

    @staticmethod
    def unpack(kind: str, words: str, numbers: list[float]) -> "Spec":
        rest = iter(numbers)
        return Spec._kinds[kind](*(next(rest) if v is ... else v for v in literal_eval(words)))


@dataclass(frozen=True)
class Adjacency(Spec):
    """`given_loops` says what becomes of the graph's own loops when `self_loops` are added.

    In the formula they are "summed". PyG keeps the "last" in a list of edges, while they are
    "added to" in a torch matrix, and "replaced" in a `SparseTensor`.
    """

    normalization: str | None = "sym"
    self_loops: float | None = 1.0
    given_loops: str = "summed"

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        index, weight, nodes, full_degree, _ = edges
        options = self.normalization, self.self_loops, False, full_degree, self.given_loops
        return normalized_entries(index, weight, nodes, dtype, *options)

    @property
    def uses_degrees(self) -> bool:
        return self.normalization is not None

    def keeps_edges(self, edges: Edges) -> bool:
        return self.self_loops == 0 and edges.full_degree is None


@dataclass(frozen=True)
class Laplacian(Spec):
    normalization: str | None = "sym"
    self_loops: float | None = 1.0

    @property
    def takes_mass(self) -> bool:
        return True

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        if edges.mass is None or self.normalization is None:
            return self._by_degree(edges, dtype)
        unscaled = replace(self, normalization=None)._by_degree(edges, dtype)
        return divided_by_mass(
            unscaled, self.positions(edges.edge_index), edges.mass, self.normalization
        )

    def _by_degree(self, edges: Edges, dtype: torch.dtype) -> Entries:
        index, weight, nodes, full_degree, _ = edges
        options = self.normalization, self.self_loops
        return normalized_entries(index, weight, nodes, dtype, *options, True, full_degree)

    def limit(self) -> float:
        return math.inf if self.normalization is None else 2.0

    def degree(self, edges: Edges) -> Tensor:
        """What the normalisation divides by, in float64, and 1 in place of 0."""
        weight, loop = Adjacency(None, self.self_loops).measured(edges)
        degree = sum_at(edges.edge_index[1], weight, edges.num_nodes) + loop
        degree = degree if edges.mass is None else edges.mass.double()
        return degree.masked_fill(degree == 0, 1.0)

    def bounds(self, edges: Edges) -> Bounds:
        sizes, diagonal = self.measured(edges)
        (source, target), top = edges.edge_index, highest(diagonal)
        radii = sum_at(target, sizes.abs(), edges.num_nodes)
        high = 2 * top
        if self.normalization is None and edges.full_degree is None:
            # Merris's bound: a node's degree, plus the mean degree of its neighbours.
            around = sum_at(target, sizes.abs() * radii.index_select(0, source), edges.num_nodes)
            high = high.minimum(highest(radii + around / radii.masked_fill(radii == 0, 1.0)))
        signed = (sizes > 0).any()
        low = torch.where(signed, -highest(radii - diagonal).clamp(min=1e-300), 0.0)
        return Bounds(low, torch.where(signed, highest(diagonal + radii), high), top)

    def skew(self, edges: Edges) -> Number:
        ratio = torch.ones((), dtype=torch.float64, device=edges.edge_index.device)
        if self.normalization == "rw":  # which is D^-½ · sym · D^½
            degree = self.degree(edges).abs()
            ratio = (highest(degree) * highest(1 / degree)).sqrt().clamp(min=1.0)
        if edges.full_degree is not None:  # a sample stands for its full graph
            return torch.where(edges.samples_directed(), math.inf, ratio)
        return torch.where(unbalanced(edges).any(), math.inf, ratio)


@dataclass(frozen=True)
class SenderLaplacian(Laplacian):
    """With degrees summed over the senders, by which `"rw"` then divides, as in PyG's ChebConv."""

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        table = edges.full_degree
        if table is None:
            return super().entries(edges.flipped(), dtype)
        if table.shape[1:] == (LOADER_COLUMNS,):
            table = torch.cat([table[:, OUTGOING, None], table[:, INCOMING + 1 :]], dim=1)
        edges = edges._replace(full_degree=table)
        if self.normalization != "rw":
            return super().entries(edges, dtype)
        weight, degree = Laplacian(None, None).entries(edges, dtype)
        inverse = degree.reciprocal().masked_fill(degree == 0, 0.0)
        return Entries(weight * inverse[edges.edge_index[0]], torch.ones_like(degree))


@dataclass(frozen=True)
class PeakScaledLaplacian(Laplacian):
    """Divided by its largest entry, since PyG's default `lambda_max` is twice that entry."""

    by_sender: bool = True

    def unscaled(self) -> Laplacian:
        kind = SenderLaplacian if self.by_sender else Laplacian
        return kind(self.normalization, self.self_loops)

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        weight, diagonal = self.unscaled().entries(edges, dtype)
        peak = highest(torch.cat([weight.masked_fill(edges.is_loop(), 0.0), diagonal]))
        message = "This Laplacian is zero, so PyG's default lambda_max is 0 and its result is NaN"
        if violated((peak == 0).expand_as(diagonal), message):
            raise ValueError(f"{message}. Pass 'lambda_max', or convert with strict=False.")
        if edges.full_degree is not None and (
            self.normalization is None or violated(peak > 1, UNKNOWN_PEAK)
        ):
            raise ValueError(UNKNOWN_PEAK)
        return Entries(weight / peak, diagonal / peak)


@dataclass(frozen=True)
class Neighbours(Spec):
    """The sum or mean over the edges into a node. A sample's are never rescaled."""

    mean: bool = False

    @property
    def uses_degrees(self) -> bool:
        return False

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        target, weight = edges.edge_index[1], edges.edge_weight
        values = torch.ones_like(target, dtype=dtype)
        if self.mean:
            values = sum_at(target, values, edges.num_nodes).reciprocal().index_select(0, target)
        if weight is not None:
            check_weight_values(weight := weight.to(dtype))
            values = values * weight
        return Entries(values, values.new_zeros(edges.num_nodes))

    def keeps_edges(self, edges: Edges) -> bool:
        return True


# A layer asks for its spec at every call, and one that is made anew takes a tenth of a small one.
ADJACENCIES = {
    (normalization, loops, given_loops): Adjacency(normalization, loops, given_loops)
    for normalization in ("sym", "rw", None)
    for loops in (0.0, 1.0, 2.0)
    for given_loops in GIVEN_LOOPS
}
NEIGHBOURS = {mean: Neighbours(mean) for mean in (False, True)}


def compiled_values(
    spec: Spec,
    edges: Edges,
    reverse: bool,
    as_given: bool,
    affine: tuple[float, float],
    dtype: torch.dtype,
) -> Tensor | None:
    """`GraphMatrix.values` in one compiled call, for the specs above on a prepared CPU graph."""
    index, weight, nodes, full_degree, _ = edges
    if not isinstance(spec, Adjacency | Laplacian) or type(spec).__module__ != __name__:
        return None
    if not index.is_cpu or full_degree is not None or edges.mass is not None:
        return None
    if isinstance(spec, PeakScaledLaplacian):
        if spec.normalization is None or edges.has_negative_weight():
            return None
        spec = spec.unscaled()  # whose largest entry is 1
    given_loops = spec.given_loops if isinstance(spec, Adjacency) else "summed"
    flipped = reverse != (type(spec) is SenderLaplacian)
    options = (
        spec.normalization,
        spec.self_loops,
        given_loops,
        isinstance(spec, Laplacian),
        as_given,
    )
    return normalized_values(index, weight, nodes, dtype, options, flipped, affine)


def has_no_negative_weight(edges: Edges) -> bool:
    """Whether that can be seen at no cost, so without waiting for a device."""
    weight = edges.edge_weight
    return weight is None or (
        weight.is_cpu and is_readable(weight) and not (readable(weight) < 0).any()
    )


def highest(values: Tensor) -> Tensor:
    """The largest value, and at least 0."""
    return torch.nn.functional.pad(values, (0, 1)).max()
