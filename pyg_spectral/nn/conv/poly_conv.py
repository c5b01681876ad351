"""v2: a polynomial in the Laplacian."""

from typing import Any

from pyg_spectral.filters import Monomial
from pyg_spectral.nn.conv.filter_conv import FilterConv


class PolyConv(FilterConv):
    r"""The second generation: `FilterConv` with `filters.Monomial(degree)`.

    $$X' = \sum_{j=0}^{degree} \alpha_j L^j X W$$

    Args:
        in_channels: The size of each input, or -1 to infer it.
        out_channels: The size of each output.
        degree: The degree, and the number of hops that the layer reaches.
        **kwargs: The options of `FilterConv`.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import PolyConv
        >>> data = KarateClub()[0]
        >>> conv = PolyConv(34, 16, degree=2)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    def __init__(self, in_channels: int, out_channels: int, degree: int, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, Monomial(degree), degree=degree, **kwargs)

    def _describe(self) -> str:
        return super()._describe().removeprefix(f"{self.filter}, ")
