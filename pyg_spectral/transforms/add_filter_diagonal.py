"""Store an encoding of each node that no sign or rotation of the eigenvectors changes."""

from typing import Any
from zlib import crc32

import torch
from torch_geometric.data import Data
from torch_geometric.transforms.add_positional_encoding import add_node_attr

from pyg_spectral.filters.base import Filter, check_filter
from pyg_spectral.filters.free import Free
from pyg_spectral.fourier.basis import Eigenbasis
from pyg_spectral.transforms.add_eigenbasis import AddEigenbasis


class AddFilterDiagonal(AddEigenbasis):
    r"""Store $\sum_k g(\lambda_k) |\phi_k(i)|^2$ for each node $i$ and each response of a filter.

    With `filters.Heat([0.5, 2, 8])` this is the heat kernel signature at three times.

    Args:
        filter: The responses: a `Bank`, or any filter with channels.
        k: How many modes to sum beyond the null space; `None` sums all.
        attr_name: The attribute to store the result under. `None` appends it to `data.x`.
        **kwargs: The other options of `AddEigenbasis`, which choose the Laplacian.

    Shapes:
        `data.filter_diagonal` is `[nodes, bank · channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import filters
        >>> from pyg_spectral.transforms import AddFilterDiagonal
        >>> AddFilterDiagonal(filters.Heat([0.5, 2, 8]))(KarateClub()[0]).filter_diagonal.shape
        torch.Size([34, 3])
    """

    def __init__(
        self,
        filter: Filter,
        k: int | None = None,
        *,
        attr_name: str | None = "filter_diagonal",
        **kwargs: Any,
    ) -> None:
        check_filter(filter)
        self.filter = filter
        super().__init__(k, **kwargs)
        self.attr_name = attr_name  # type: ignore[assignment]

    @torch.no_grad()
    def forward(self, data: Data) -> Data:
        diagonal = Eigenbasis(self._solved(data)).diagonal(self.filter)
        return add_node_attr(data, diagonal.unsqueeze(-1).flatten(1), self.attr_name)

    def __repr__(self) -> str:
        # A filter's repr leaves out most of its response, but a dataset must notice a change.
        # Stored datasets hold this text, so the points stay in [0, 2] whatever the spectrum is.
        filter, points = self.filter, torch.linspace(0.1, 1.9, 7, device=self.filter._device())
        response = filter.theta if isinstance(filter, Free) else filter(points)
        digits = " ".join(f"{value:.4g}" for value in response.flatten().tolist())
        return f"{super().__repr__()[:-1]}, response={crc32(digits.encode()):08x})"
