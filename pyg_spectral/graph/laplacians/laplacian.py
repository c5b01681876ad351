"""The ordinary Laplacian: `D − A`, or one of its two normalised forms."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyg_spectral._torch.devices import to_tensor
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, normalized_entries, sum_at
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.bounds import Bounds, Number, gershgorin, highest
from pyg_spectral.graph.laplacians.mass import divided_by_mass
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.symmetry import asymmetric_nodes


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
        off_diagonal, diagonal = self.measured(edges)
        source, target = edges.edge_index
        radii = sum_at(target, off_diagonal.abs(), edges.num_nodes)
        lowest, largest, top = map(to_tensor, gershgorin(diagonal, radii))
        high = 2 * top
        if self.normalization is None and edges.full_degree is None:
            # Merris's bound: a diagonal entry, plus the mean radius of that node's neighbours.
            around = sum_at(
                target, off_diagonal.abs() * radii.index_select(0, source), edges.num_nodes
            )
            high = high.minimum(highest(diagonal + around / radii.masked_fill(radii == 0, 1.0)))
        signed = (off_diagonal > 0).any()  # An entry is minus its edge's weight.
        # Callers take a bound below 0 as the sign of negative weights, so it must not be 0 itself.
        low = torch.where(signed, lowest.clamp(max=-1e-300), 0.0)
        return Bounds(low, torch.where(signed, largest, high), top)

    def condition_number(self, edges: Edges) -> Number:
        ratio = torch.ones((), dtype=torch.float64, device=edges.edge_index.device)
        if self.normalization == "rw":  # which is D^-½ · sym · D^½
            degree = self.degree(edges).abs()
            ratio = (highest(degree) * highest(1 / degree)).sqrt().clamp(min=1.0)
        if edges.full_degree is not None:  # a sample stands for its full graph
            return torch.where(edges.samples_directed(), math.inf, ratio)
        return torch.where(asymmetric_nodes(edges).any(), math.inf, ratio)
