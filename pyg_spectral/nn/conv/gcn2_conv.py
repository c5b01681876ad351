"""GCNII: GCN with a restart, and weights near the identity."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.linear import check_weight, multiply
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, as_autocast, restart, widened


class GCN2Conv(AdjacencyLayer, pyg.GCN2Conv):
    r"""GCNII, by Chen et al., 2020. It takes PyG's arguments.

    $$X' = \big((1 - \alpha)\, S X + \alpha X_0\big) \big((1 - \beta) I + \beta W\big)$$

    $S$ is `GCNConv`'s matrix. With `shared_weights=False`, $X_0$ has a $W$ of its own.

    Shapes:
        `x` and `x_0` `[..., nodes, channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, channels]`. Any further nodes of `x_0` are cut off.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import GCN2Conv
        >>> data = KarateClub()[0]
        >>> conv = GCN2Conv(34, alpha=0.1, theta=0.5, layer=1)
        >>> conv(data.x, data.x, data.edge_index).shape
        torch.Size([34, 34])
    """

    num_hops = 1

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None
    ) -> Tensor:
        x, sizes = self.sources(self.features_to_send(x, edge_index, edge_weight), edge_index)
        x_0, dim, alpha = self.features_to_send(x_0, edge_index, None), self.node_dim, self.alpha
        adjacency = self.adjacency(x, edge_index, edge_weight, sizes=sizes)
        check_weight(self.weight1, x, mode := adjacency.mode)
        x_0 = widened(x_0, dim)
        rows = adjacency.matrix.shape[0] if adjacency.holds_all_nodes else x.size(dim)
        if not mode.tracing and x_0.size(dim) < rows:
            raise ValueError(f"'x_0' has {x_0.size(dim)} nodes. Give it at least {rows}.")
        x_0 = x_0.narrow(dim, 0, rows) if mode.tracing or x_0.size(dim) > rows else x_0
        if self.weight2 is None:
            mixed = restart(adjacency, widened(x, dim), x_0, alpha)
            out = multiply(self._near_identity(self.weight1, 1.0), mixed, x.dtype, mode)
        else:
            out = multiply(self._near_identity(self.weight2, 1.0), alpha * x_0, x.dtype, mode)
            hop = adjacency.step(widened(x, dim), Update())
            out = multiply(self._near_identity(self.weight1, 1 - alpha), hop, x.dtype, mode, out)
        return as_autocast(finish(out, None, x.dtype), mode)

    def _near_identity(self, weight: Tensor, share: float | Tensor) -> Tensor:
        eye = torch.eye(weight.size(0), dtype=weight.dtype, device=weight.device)
        mixed = torch.lerp(eye, weight, self.beta)
        return (mixed if isinstance(share, float) and share == 1 else share * mixed).t()
