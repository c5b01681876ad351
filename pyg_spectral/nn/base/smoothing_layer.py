"""What `SGConv` and `SSGConv` share: a fixed filter, then a linear map."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.modes import are_plain
from pyg_spectral.evaluate.apply import apply, apply_then_map, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import plain_parameters, transform
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.matrix import keep
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.cpu.graphs import same_contents
from pyg_spectral.nn.base import strict
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, as_autocast
from pyg_spectral.operators.base import Operator


class SmoothingLayer(AdjacencyLayer):
    _cache: str  # the attribute in which PyG keeps the filtered features

    @property
    def num_hops(self) -> int:
        return self.K

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = read_features(self.features_to_send(x, edge_index, edge_weight), self.node_dim)
        adjacency, expansion = self.adjacency(x, edge_index, edge_weight), self.expansion(x)
        held = self._strict and getattr(self, self._cache) is not None  # PyG's outlasts `cached`
        mode, reuses = adjacency.mode, held or (self.cached and self.K > 0)
        if not (reuses and adjacency.holds_all_nodes):  # Ranks have to act alike, so none reuses.
            return as_autocast(apply_then_map(adjacency, expansion, x, self.lin), mode)
        filtered = _filtered_once(adjacency, expansion, densified(x))
        if self._strict and adjacency.matrix.edges.full_degree is None:
            strict.hold(self, self._cache, filtered, "features and graph", mode)
        if plain_parameters(self.lin, filtered, mode) is None:  # What runs instead may write to it.
            filtered = filtered.clone()
        return as_autocast(
            finish(transform(self.lin, filtered, x.dtype, mode), None, x.dtype), mode
        )


def _filtered_once(operator: Operator, expansion: Expansion, x: Tensor) -> Tensor:
    """`apply`, whose result stays with a constant graph for as long as `x` is the same."""
    matrix, numbers, mode = operator.matrix, expansion.coefficients, operator.mode
    learns = mode.grad and any(t is not None and t.requires_grad for t in (x, numbers))
    if learns or not (operator.reorderable and matrix.outlasts_call() and are_plain(x)):
        return apply(operator, expansion, x)
    key = "filtered", len(expansion.recurrence), numbers is None, operator.node_dim
    if (known := matrix.kept.get(key)) is not None:
        given, factors, filtered = known
        if same_contents(given, x) and (numbers is None or same_contents(factors, numbers)):
            return filtered
    with torch.inference_mode(False), torch.no_grad():  # A later training step may save the result.
        given = x.clone()
        return keep(matrix.kept, key, (given, numbers, apply(operator, expansion, given)))[2]
