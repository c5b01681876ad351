"""S²GC: the mean of the powers of GCN's matrix."""

import torch_geometric.nn as pyg
from torch import Tensor

from pyg_spectral._torch.pyg import CACHED_MEAN
from pyg_spectral.evaluate.expansion import Expansion, weighted_powers
from pyg_spectral.nn.base.smoothing_layer import SmoothingLayer


class SSGConv(SmoothingLayer, pyg.SSGConv):
    r"""The simple spectral graph convolution of Zhu and Koniusz, 2021. It takes PyG's arguments.

    $$X' = \Big(\alpha X + \frac{1 - \alpha}{K} \sum_{k=1}^K S^k X\Big) W + b$$

    $S$ is `GCNConv`'s matrix, and `cached` is as in `SGConv`.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import SSGConv
        >>> data = KarateClub()[0]
        >>> conv = SSGConv(34, 16, alpha=0.1, K=4)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    _cache = CACHED_MEAN

    def expansion(self, x: Tensor) -> Expansion:
        return weighted_powers([self.alpha, *[(1 - self.alpha) / self.K for _ in range(self.K)]], x)
