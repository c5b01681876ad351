"""The signed and the magnetic Laplacian: a plain one, with a sign or a phase on each edge."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from pyg_spectral._torch.modes import remembered
from pyg_spectral.graph.checks import check_options, check_weight_values
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, sum_at
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.bounds import Bounds, Number, highest
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.symmetry import pair_numbers


@remembered
def laplacian_spec(
    normalization: str | None, self_loops: float | None, q: float | None, signed: bool
) -> Laplacian:
    """The Laplacian that these options of a layer or transform name."""
    check_options(normalization, self_loops)
    loops = None if self_loops is None else float(self_loops)
    if q is None and not signed:
        return Laplacian(normalization, loops)
    if q is not None and not (
        isinstance(q, Real) and not isinstance(q, bool) and -math.inf < q < math.inf
    ):
        raise ValueError(f"'q' must be a plain number, usually from 0 to 0.25, but is {q!r}.")
    return Phased(normalization, loops, None if q is None else float(q), bool(signed))


@dataclass(frozen=True)
class Phased(Laplacian):
    q: float | None = None
    signed: bool = False
    laplacian: bool = True  # or else the adjacency

    @property
    def is_complex(self) -> bool:  # type: ignore[override]
        return self.q is not None

    @property
    def takes_mass(self) -> bool:
        return self.laplacian

    @property
    def takes_signs(self) -> bool:
        return self.signed

    def positions(self, edge_index: Tensor) -> Tensor:
        return edge_index if self.q is None else torch.cat([edge_index, edge_index.flip(0)], dim=1)

    def _by_degree(self, edges: Edges, dtype: torch.dtype) -> Entries:
        plain, factors = self._split(edges, dtype)
        adjacency = Adjacency(self.normalization, self.self_loops)
        sizes, diagonal = (self._plain() if self.laplacian else adjacency).entries(plain, dtype)
        if self.signed:  # so far, a negative loop has counted as a positive one
            own = factors.real.narrow(0, 0, edges.edge_index.size(1)) * edges.is_loop()
            negative = sum_at(edges.edge_index[1], own, edges.num_nodes) < 0
            twice = 2 * negative * adjacency.entries(plain, dtype).diagonal
            diagonal = diagonal + twice if self.laplacian else diagonal - twice
        return Entries(sizes * factors, diagonal)

    def _plain(self) -> Laplacian:
        return Laplacian(self.normalization, self.self_loops)

    def _split(self, edges: Edges, dtype: torch.dtype) -> tuple[Edges, Tensor]:
        """The graph that gives the degrees, and the sign and phase of each of its edges."""
        if edges.full_degree is not None:
            raise ValueError(
                "A sample holds neither the edges out of its nodes nor their absolute degrees, "
                "which 'q' and 'signed' need. Pass the full graph."
            )
        index, given = edges[:2]
        weight = torch.ones_like(index[0], dtype=dtype) if given is None else given.to(dtype)
        check_weight_values(weight)
        ahead, back, repeats = _pair_totals(edges, weight)
        signs = 1 - 2 * (ahead < 0).to(dtype) if self.signed else torch.ones_like(weight)
        weight = signs * ahead / repeats if self.signed else weight
        if given is None and self.self_loops:  # repeated loops then count once
            weight = torch.where(edges.is_loop(), 1 / repeats, weight)
        if self.q is None:
            return edges._replace(edge_weight=weight), signs
        both = ahead.abs() + back.abs()
        angle = 2 * math.pi * self.q * (ahead.abs() - back.abs()) / both.masked_fill(both == 0, 1.0)
        real, imaginary = signs * angle.cos(), signs * angle.sin()
        plain = edges._replace(edge_index=self.positions(index), edge_weight=weight.repeat(2) / 2)
        return plain, torch.complex(real.repeat(2), torch.cat([imaginary, -imaginary]))

    def degree(self, edges: Edges) -> Tensor:
        return self._plain().degree(self._split(edges, torch.float64)[0])

    def bounds(self, edges: Edges) -> Bounds:
        if not self.signed:  # the plain bounds depend on the sizes of the entries alone
            return self._plain().bounds(self._split(edges, torch.float64)[0])
        top = highest(self.entries(edges, torch.float64).diagonal.detach())
        return Bounds(
            0 * top, (2 * top).clamp(max=self.limit() if edges.mass is None else math.inf), top
        )

    def condition_number(self, edges: Edges) -> Number:
        if self.q is None:
            return super().condition_number(edges)
        return self._plain().condition_number(self._split(edges, torch.float64)[0])


def _pair_totals(edges: Edges, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For an edge from s to t: `A[t, s]`, `A[s, t]`, and how many edges make up the first."""
    source, target = edges.edge_index.long()
    pair = pair_numbers(source, target, edges.num_nodes)
    slot, slots = 2 * pair + (source > target), 2 * weight.size(0)
    totals, counts = sum_at(slot, weight, slots), sum_at(slot, torch.ones_like(weight), slots)
    other = torch.where(source == target, slot, 4 * pair + 1 - slot)
    return totals.index_select(0, slot), totals.index_select(0, other), counts.index_select(0, slot)
