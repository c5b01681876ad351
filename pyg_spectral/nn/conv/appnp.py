"""APPNP: personalised PageRank by power iteration."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral.evaluate.apply import apply, finish
from pyg_spectral.evaluate.expansion import Expansion, weighted_powers
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.formats import coalesced, is_sparse_graph
from pyg_spectral.graph.laplacians.neighbours import NEIGHBOURS
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, restart, widened
from pyg_spectral.operators.base import Operator


class APPNP(AdjacencyLayer, pyg.APPNP):
    r"""APPNP, by Gasteiger, Bojchevski and Günnemann, 2019. It takes PyG's arguments.

    $$X^{(k)} = (1 - \alpha)\, S X^{(k-1)} + \alpha X^{(0)}, \qquad X' = X^{(K)}$$

    $S$ is `GCNConv`'s matrix. `dropout` draws a fresh mask on its entries for each hop. A converted
    layer does as PyG's does: each mask then acts on the entries that the hop before it left.

    Shapes:
        `x` `[..., nodes, channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]`
        give `[..., nodes, channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import APPNP
        >>> data = KarateClub()[0]
        >>> conv = APPNP(K=10, alpha=0.1)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 34])
    """

    @property
    def num_hops(self) -> int:
        return self.K

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = read_features(self.features_to_send(x, edge_index, edge_weight), self.node_dim)
        alpha = self.alpha
        drops = self.training and self.dropout > 0 and self.K > 0
        adjacency = self.adjacency(x, coalesced(edge_index) if drops else edge_index, edge_weight)
        if adjacency.reorderable and not (drops or isinstance(alpha, Tensor)):
            return apply(adjacency, self.expansion(x), x)
        out = start = widened(x, self.node_dim)
        for hop in self._thinned(adjacency, start, edge_index) if drops else [adjacency] * self.K:
            out = restart(hop, out, start, alpha)
        return finish(out, None, x.dtype)

    def expansion(self, x: Tensor) -> Expansion:
        kept = [(1 - self.alpha) ** k for k in range(self.K + 1)]
        return weighted_powers([*[self.alpha * share for share in kept[:-1]], kept[-1]], x)

    def _thinned(self, adjacency: Operator, x: Tensor, graph: GraphLike) -> Iterator[Operator]:
        index, weight = adjacency.matrix.messages(working_dtype(x.dtype))
        if is_sparse_graph(graph) and self._options()[1]:  # PyG's loops then stand in their rows
            order = torch.argsort(index[1] * adjacency.matrix.shape[1] + index[0], stable=True)
            index, weight = index[:, order], weight[order]
        kept = weight
        for _ in range(self.K):
            kept = F.dropout(kept if self._strict else weight, self.dropout)
            yield self.operator(
                x, index, kept, spec=NEIGHBOURS[False], given_as=graph, mode=adjacency.mode
            )
