"""Any filter, by recurrence, with a weight matrix."""

from typing import Any

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import OptTensor

from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import bank_size, check_channels
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.filter_layer import FilterLayer


class FilterConv(FilterLayer):
    r"""A spectral convolution with any filter: $X' = g(L) X W$.

    Args:
        in_channels: The size of each input, or -1 to infer it.
        out_channels: The size of each output, for each member of a bank.
        filter: The response. One for each channel acts after $W$.
        bias: Whether to add a learned bias.
        **kwargs: `degree`, `tolerance`, `normalization`, `self_loops`, `q` and `signed` as in
            `FilterProp`, and the arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, bank · out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import filters
        >>> from pyg_spectral.nn import FilterConv
        >>> data = KarateClub()[0]
        >>> conv = FilterConv(34, 16, filters.Chebyshev(10))
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        filter: Filter,
        *,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(filter, **kwargs)
        check_channels(filter, out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self._set_bias(bank_size(filter) * out_channels, bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        zeros(self.bias)

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = read_features(x, self.node_dim)
        laplacian = self.operator(x, edge_index, edge_weight)
        return self.convolve(laplacian, self.expansion(laplacian, x), x, self.lin, self.bias)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, {self._describe()})"
