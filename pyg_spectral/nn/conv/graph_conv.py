"""The first-order layer of Morris et al."""

import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from pyg_spectral.evaluate.apply import apply_then_map
from pyg_spectral.evaluate.expansion import ONE_HOP
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base import strict
from pyg_spectral.nn.base.bipartite import read_pair
from pyg_spectral.nn.base.drop_in import as_autocast
from pyg_spectral.nn.base.layer import kernels_follow
from pyg_spectral.nn.base.neighbour_layer import NeighbourLayer


@kernels_follow
class GraphConv(NeighbourLayer, pyg.GraphConv):
    r"""The graph convolution of Morris et al., 2019. It takes PyG's arguments.

    $$x'_i = W_{root}\, x_i + W_{rel} \sum_{j \to i} e_{ji}\, x_j + b$$

    A sum or mean runs on the kernels, and any other `aggr` on single messages.

    Shapes:
        `x` `[..., nodes, in_channels]`, or a pair for sources and targets, `edge_index`
        `[2, edges]` and `edge_weight` `[edges]` give `[..., targets, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import GraphConv
        >>> data = KarateClub()[0]
        >>> conv = GraphConv(34, 16)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    _weight_argument, _takes_weights = "edge_weight", True
    message_and_aggregate = pyg.GraphConv.message_and_aggregate

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: GraphLike,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        if self._strict and self.flow == "target_to_source":
            strict.check_flow_is_followed(self, edge_index)
        source, target = read_pair(self.features_to_send(x, edge_index, edge_weight), self.node_dim)
        neighbours = self.neighbours((source, target), edge_index, edge_weight, size)
        root = None if target is None else (self.lin_root, target)
        return as_autocast(
            apply_then_map(neighbours, ONE_HOP, source, self.lin_rel, root), neighbours.mode
        )

    def message(self, x_j: Tensor, edge_weight: OptTensor = None) -> Tensor:
        return super().message(x_j, edge_weight)
