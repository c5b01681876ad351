"""Other layers inside the models that the task examples train, so that all else is equal."""

from collections.abc import Callable

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from pyg_spectral import filters
from pyg_spectral.nn import DecoupledGNN, ResidualGNN, dropout

UNUSED = filters.Monomial(0)


class APPNP(DecoupledGNN):
    def init_prop(self, filter: filters.Filter, alpha: float = 0.1) -> torch.nn.Module:
        return pyg.APPNP(10, alpha, cached=True)


class GCN(torch.nn.Module):
    """Two of PyG's `GCNConv`, with the dropout of our models."""

    def __init__(
        self, in_channels: int, hidden: int, out_channels: int, rate: float, input_rate: float
    ) -> None:
        super().__init__()
        self.conv1 = pyg.GCNConv(in_channels, hidden, cached=True)
        self.conv2 = pyg.GCNConv(hidden, out_channels, cached=True)
        self.rate, self.input_rate = rate, input_rate

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.conv1(dropout(x, self.input_rate, self.training).to_dense(), edge_index).relu()
        return self.conv2(dropout(x, self.rate, self.training), edge_index)


class Residual(ResidualGNN):
    """`ResidualGNN` around any layer, which `conv(in_channels, out_channels)` builds."""

    def __init__(self, *args, **kwargs) -> None:
        super().__init__(*args, filter=UNUSED, **kwargs)

    def init_conv(
        self, in_channels: int, out_channels: int, filter: filters.Filter, conv: Callable
    ) -> torch.nn.Module:
        return conv(in_channels, out_channels)


class Unweighted(torch.nn.Module):
    """A layer whose `forward` has no place for the weights that `ResidualGNN` passes on."""

    def __init__(self, conv: torch.nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, graph: object, edge_weight: None) -> Tensor:
        return self.conv(x, graph)
