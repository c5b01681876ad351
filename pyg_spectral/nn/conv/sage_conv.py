"""GraphSAGE."""

import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptPairTensor, Size

from pyg_spectral._torch.devices import as_type
from pyg_spectral._torch.modes import read_mode
from pyg_spectral.evaluate.apply import apply_then_map
from pyg_spectral.evaluate.expansion import ONE_HOP
from pyg_spectral.evaluate.linear import transform
from pyg_spectral.graph.features import require_real
from pyg_spectral.graph.formats import is_sparse_graph
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.bipartite import read_pair
from pyg_spectral.nn.base.drop_in import as_autocast
from pyg_spectral.nn.base.layer import kernels_follow
from pyg_spectral.nn.base.neighbour_layer import NeighbourLayer


@kernels_follow
class SAGEConv(NeighbourLayer, pyg.SAGEConv):
    r"""GraphSAGE, by Hamilton, Ying and Leskovec, 2017. It takes PyG's arguments.

    $$x'_i = W_r x_i + W_l \operatorname{mean}_{j \to i} x_j + b$$

    A sum or mean runs on the kernels, and any other `aggr` on single messages. As in PyG, the
    values of a torch sparse matrix weigh the messages, and those of a `SparseTensor` do not. A
    `Graph`'s weights do.

    Shapes:
        `x` `[..., nodes, in_channels]`, or a pair for sources and targets, and `edge_index`
        `[2, edges]` give `[..., targets, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import SAGEConv
        >>> data = KarateClub()[0]
        >>> conv = SAGEConv(34, 16)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    message_and_aggregate = pyg.SAGEConv.message_and_aggregate

    def forward(
        self, x: Tensor | OptPairTensor, edge_index: GraphLike, size: Size = None
    ) -> Tensor:
        source, target = read_pair(self.features_to_send(x, edge_index, None), self.node_dim)
        if not (self.root_weight or isinstance(x, (tuple, list))) and is_sparse_graph(edge_index):
            target = None  # the matrix alone then says how many there are
        if self.project:
            require_real(source, "the ReLU of project=True is not defined there")
            source = as_type(
                transform(self.lin, source, source.dtype, read_mode(source)), source.dtype
            ).relu()
        neighbours = self.neighbours((source, target), edge_index, None, size)
        root = (self.lin_r, target) if self.root_weight and target is not None else None
        out = as_autocast(
            apply_then_map(neighbours, ONE_HOP, source, self.lin_l, root), neighbours.mode
        )
        return F.normalize(out, dim=-1) if self.normalize else out
