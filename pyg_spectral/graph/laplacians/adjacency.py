"""The adjacency, as it comes or normalised as in GCN."""

from dataclasses import dataclass

import torch

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, normalized_entries
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.kernels.cpu.recipe import GIVEN_LOOPS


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

    def needs_no_diagonal(self, edges: Edges) -> bool:
        return self.self_loops == 0 and edges.full_degree is None


# A layer asks for its spec at every call, and making one takes a tenth of a small graph's call.
ADJACENCIES = {
    (normalization, loops, given_loops): Adjacency(normalization, loops, given_loops)
    for normalization in ("sym", "rw", None)
    for loops in (0.0, 1.0, 2.0)
    for given_loops in GIVEN_LOOPS
}
