"""What `SGConv` and `SSGConv` share: a fixed filter, then a linear map."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import apply, apply_then, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import plain_weight, transform
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.cpu.graphs import same_contents
from pyg_spectral.nn import strict
from pyg_spectral.nn.drop_in import AdjacencyLayer, as_autocast
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.handles import from_handle
from pyg_spectral.operators.modes import is_watched


class SmoothingLayer(AdjacencyLayer):
    _cache: str  # the attribute in which PyG keeps the filtered features

    @property
    def num_hops(self) -> int:
        return self.K

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = read_features(self.features_to_send(x, edge_index, edge_weight), self.node_dim)
        adjacency, expansion = self.adjacency(x, edge_index, edge_weight), self.expansion(x)
        held = self._strict and getattr(self, self._cache) is not None  # PyG's outlasts `cached`
        if self._shards or not (held or (self.cached and self.K > 0)):  # ranks have to act alike
            return as_autocast(apply_then(adjacency, expansion, x, self.lin))
        filtered = _filtered_once(adjacency, expansion, densified(x), self.node_dim)
        if self._strict and adjacency.source.edges.full_degree is None:  # type: ignore[attr-defined]
            strict.hold(self, self._cache, filtered, "features and graph")
        if plain_weight(self.lin, filtered) is None:  # whatever runs instead may write to it
            filtered = filtered.clone()
        return as_autocast(finish(transform(self.lin, filtered, x.dtype), None, x.dtype))


def _filtered_once(operator: Operator, expansion: Expansion, x: Tensor, node_dim: int) -> Tensor:
    """`apply`, whose result stays with a constant graph for as long as `x` is the same."""
    matrix, numbers = operator.source, expansion.coefficients
    assert isinstance(matrix, GraphMatrix)
    learns = torch.is_grad_enabled() and any(
        t is not None and t.requires_grad for t in (x, numbers)
    )
    if learns or is_watched(x) or not (operator.linear and matrix.is_fixed()):
        return apply(operator, expansion, x)
    key = "filtered", matrix.spec, matrix.reverse, len(expansion.recurrence), numbers is None
    slot = from_handle(matrix.prepared).once((*key, node_dim), list)
    for given, factors, filtered in slot[:]:
        if same_contents(given, x) and (numbers is None or same_contents(factors, numbers)):
            return filtered
    with torch.inference_mode(False), torch.no_grad():  # a later training step may save it
        given = x.clone()
        slot[:] = [(given, numbers, filtered := apply(operator, expansion, given))]
    return filtered
