"""The matrix of a sum or mean over neighbours."""

from dataclasses import dataclass

import torch

from pyg_spectral.graph.checks import check_weight_values
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries, sum_at
from pyg_spectral.graph.laplacians.spec import Spec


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

    def needs_no_diagonal(self, edges: Edges) -> bool:
        return True


NEIGHBOURS = {mean: Neighbours(mean) for mean in (False, True)}
