"""MixHop: several powers of GCN's matrix, side by side."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import apply_then_map, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import plain_parameters, transform
from pyg_spectral.evaluate.recurrence import powers, terms
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, as_autocast, widened


class MixHopConv(AdjacencyLayer, pyg.MixHopConv):
    r"""MixHop, by Abu-El-Haija et al., 2019. It takes PyG's arguments.

    $$X' = \big\Vert_{p \in P}\, S^p X W_p + b$$

    $S$ is `GCNConv`'s matrix. Lazy sizes and hooks work on the map of every power.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, len(powers) · out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import MixHopConv
        >>> data = KarateClub()[0]
        >>> conv = MixHopConv(34, 16, powers=[0, 1, 2])
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 48])
    """

    @property
    def num_hops(self) -> int:
        return len(self.lins) - 1

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = read_features(self.features_to_send(x, edge_index, edge_weight), self.node_dim)
        lins = list(self.lins)
        adjacency, chosen = self.adjacency(x, edge_index, edge_weight), sorted(set(self.powers))
        mode = adjacency.mode
        plain = adjacency.reorderable and all(
            plain_parameters(lins[p], x, mode) is not None for p in chosen
        )
        if plain and sum(chosen) * self.out_channels < chosen[-1] * x.size(-1):
            # The powers then share no product, but all of them together are narrower than `x`.
            outs = {p: apply_then_map(adjacency, Expansion(powers(p)), x, lins[p]) for p in chosen}
        else:
            each = terms(adjacency.step, powers(chosen[-1]), widened(x, self.node_dim))
            outs = {
                p: transform(lins[p], h, x.dtype, mode) for p, h in enumerate(each) if p in chosen
            }
        out = finish(torch.cat([outs[p] for p in self.powers], dim=-1), self.bias, x.dtype)
        return as_autocast(out, mode, self.bias)
