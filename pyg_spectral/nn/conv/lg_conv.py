"""LightGCN's propagation."""

import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import apply
from pyg_spectral.evaluate.expansion import ONE_HOP
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.drop_in import AdjacencyLayer


class LGConv(AdjacencyLayer, pyg.LGConv):
    r"""The light graph convolution of He et al., 2020. It takes PyG's arguments.

    $$X' = D^{-1/2} A D^{-1/2} X$$

    Shapes:
        `x` `[..., nodes, channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]`
        give `[..., nodes, channels]`. With `normalize=False`, `x` may be a pair for sources and
        targets.

    Examples:
        >>> import torch
        >>> from pyg_spectral.nn import LGConv
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> LGConv()(torch.ones(3, 1), path).T
        tensor([[0.7071, 1.4142, 0.7071]])
    """

    num_hops = 1

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x, sizes = self.sources(self.features_to_send(x, edge_index, edge_weight), edge_index)
        return apply(self.adjacency(x, edge_index, edge_weight, sizes=sizes), ONE_HOP, x)
