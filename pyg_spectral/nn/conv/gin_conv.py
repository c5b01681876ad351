"""The graph isomorphism network's layer."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, Size

from pyg_spectral.evaluate.apply import finish
from pyg_spectral.graph.checks import constant_number
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn.base.bipartite import read_pair
from pyg_spectral.nn.base.drop_in import widened
from pyg_spectral.nn.base.layer import kernels_follow
from pyg_spectral.nn.base.neighbour_layer import NeighbourLayer


@kernels_follow
class GINConv(NeighbourLayer, pyg.GINConv):
    r"""GIN, by Xu et al., 2019. It takes PyG's arguments.

    $$x'_i = h\Big((1 + \epsilon)\, x_i + \sum_{j \to i} x_j\Big)$$

    Aggregations and a sparse matrix's values are treated as in `SAGEConv`.

    Shapes:
        `x` `[..., nodes, channels]`, or a pair for sources and targets, and `edge_index`
        `[2, edges]` give what $h$ makes of `[..., targets, channels]`.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import GINConv
        >>> data = KarateClub()[0]
        >>> conv = GINConv(torch.nn.Linear(34, 16))
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    message_and_aggregate = pyg.GINConv.message_and_aggregate

    def forward(
        self, x: Tensor | OptPairTensor, edge_index: GraphLike, size: Size = None
    ) -> Tensor:
        source, target = read_pair(self.features_to_send(x, edge_index, None), self.node_dim)
        neighbours = self.neighbours((source, target), edge_index, None, size)
        wide, eps = widened(source, self.node_dim), self.eps
        constant = constant_number(eps, neighbours.mode)
        if target is source and constant is not None:
            out = neighbours.step(wide, Update(1.0, 1.0 + constant))
        else:
            out = neighbours.step(wide, Update())
            if target is not None:
                out = out.addcmul(1 + eps, widened(target, self.node_dim))
        dtype = source.dtype if target is None else torch.promote_types(source.dtype, eps.dtype)
        return self.nn(finish(out, None, dtype))
