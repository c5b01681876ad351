"""Which matrix to make of a graph."""

import math
from ast import literal_eval
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, sum_at
from pyg_spectral.graph.laplacians.bounds import Bounds, Number, gershgorin
from pyg_spectral.graph.symmetry import asymmetric_nodes


@dataclass(frozen=True)
class Spec:
    """A matrix on a graph's edges and diagonal, and the key under which it is reused.

    A subclass is a frozen dataclass of numbers, flags and strings. It needs only `entries`.
    """

    _kinds: ClassVar[dict[str, type]] = {}
    _kind: ClassVar[str]
    is_complex = False

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise TypeError(f"Make {cls.__name__} a frozen dataclass: its fields tell it apart.")
        cls._kind = f"{cls.__name__} {len(Spec._kinds)}"  # a name by which `unpack` finds it
        Spec._kinds[cls._kind] = cls

    def __post_init__(self) -> None:
        for name in self._names():
            if not isinstance(getattr(self, name), float | int | str | None):
                raise TypeError(
                    f"'{name}' must be a Python number, a string or None, since the matrix is "
                    "reused. To learn it, change the entries with the 'adjust' of operator()."
                )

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
        """A value for each edge, in their order, and the diagonal.

        The values of loops are ignored, unless `needs_no_diagonal` is true.
        """
        raise NotImplementedError

    def needs_no_diagonal(self, edges: Edges) -> bool:
        """Whether the edges as given, loops included, are the whole matrix."""
        return False

    def limit(self) -> float:
        """The spectrum's upper end, given no mass or negative weight. Infinite if none is known."""
        return math.inf

    def bounds(self, edges: Edges) -> Bounds:
        """An interval that holds the spectrum, from the sums of the rows."""
        off_diagonal, diagonal = self.measured(edges)
        radii = sum_at(edges.edge_index[1], off_diagonal.abs(), edges.num_nodes)
        return gershgorin(diagonal, radii)

    def condition_number(self, edges: Edges) -> Number:
        """That of the real eigenvectors: 1 if the matrix is symmetric, and infinite if unknown."""
        weighted = edges._replace(edge_weight=self.measured(edges)[0])
        return torch.where(asymmetric_nodes(weighted).any(), math.inf, 1.0)

    def measured(self, edges: Edges) -> Entries:
        """The entries in float64 and without a gradient, with zeros for loops."""
        values, diagonal = self.entries(edges, torch.float64)
        return Entries(values.detach().masked_fill(edges.is_loop(), 0.0), diagonal.detach())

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
