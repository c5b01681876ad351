"""TAGCN: a weight matrix for each power of the adjacency."""

import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import apply
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import powers
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, as_autocast


class TAGConv(AdjacencyLayer, pyg.TAGConv):
    r"""The topology adaptive convolution of Du et al., 2017. It takes PyG's arguments.

    $$X' = \sum_{k=0}^K (D^{-1/2} A D^{-1/2})^k X W_k + b$$

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import TAGConv
        >>> data = KarateClub()[0]
        >>> conv = TAGConv(34, 16, K=3)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    @property
    def num_hops(self) -> int:
        return len(self.lins) - 1

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x, lins = read_features(x, self.node_dim), list(self.lins)
        adjacency, bias = self.adjacency(x, edge_index, edge_weight), self.bias
        terms = Expansion(powers(len(lins) - 1), literal=True)
        return as_autocast(apply(adjacency, terms, x, lins, bias), adjacency.mode, bias)
