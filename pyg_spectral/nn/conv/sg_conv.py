"""SGC: powers of GCN's matrix, with no nonlinearity between them."""

import torch_geometric.nn as pyg
from torch import Tensor

from pyg_spectral._torch.pyg import CACHED_POWER
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import powers
from pyg_spectral.nn.base.smoothing_layer import SmoothingLayer


class SGConv(SmoothingLayer, pyg.SGConv):
    r"""The simple graph convolution of Wu et al., 2019. It takes PyG's arguments.

    $$X' = S^K X W + b$$

    $S$ is `GCNConv`'s matrix. `cached=True` keeps $S^K X$ and a copy of `x`, and reuses the
    first for as long as `x` and the graph are unchanged and need no gradient.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import SGConv
        >>> data = KarateClub()[0]
        >>> conv = SGConv(34, 16, K=2)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    _cache = CACHED_POWER

    def expansion(self, x: Tensor) -> Expansion:
        return Expansion(powers(self.K))
