"""Any filter, by recurrence, without a weight matrix."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral.filters.base import bank_size, check_channels
from pyg_spectral.filters.projection import dual_frame
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.filter_layer import FilterLayer
from pyg_spectral.nn.base.interval import (
    check_real_spectrum,
    check_series_holds,
    interval_end,
)


class FilterProp(FilterLayer):
    r"""A filter without weights, as `APPNP` is: $X' = g(L) X$.

    It costs one sparse product for each degree, in memory that does not depend on their number.

    Args:
        filter: The response. The layer uses this object, and makes no copy.
        degree: The degree at which to approximate a filter that is no polynomial. By default,
            the lowest that meets `tolerance`, which follows the parameters as they learn.
        tolerance: The error to allow on the spectrum, as a share of the response's peak.
        normalization: `"sym"`, `"rw"` or `None`, as in `normalize`.
        self_loops: As in `normalize`.
        q: The charge of a magnetic Laplacian, for a directed graph. The output is then complex.
        signed: Whether degrees sum absolute weights, for a graph with negative ones.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]`
        give `[..., nodes, bank · channels]`. A single signal `[nodes]` gives `[nodes]`, or with
        a bank `[nodes, bank]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> from pyg_spectral.nn import FilterProp
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> FilterProp(filters.Heat(1.0))(torch.tensor([[1.0], [0.0], [0.0]]), path).T
        tensor([[0.6557, 0.2410, 0.0492]])
    """

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x, is_vector = self._columns(x)
        check_channels(self.filter, x.size(-1))
        laplacian = self.operator(x, edge_index, edge_weight)
        out = self.convolve(laplacian, self.expansion(laplacian, x), x)
        return out.squeeze(-1) if is_vector and len(self.filter.shape) < 2 else out

    def synthesize(self, y: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        r"""Restore `x` from `y = layer(x, ...)`, to rounding error, whatever the degree.

        With $p_b$ the polynomials that the layer evaluates, this is
        $\sum_b \bar p_b(L) y_b / \sum_b |p_b(L)|^2$. It needs a real spectrum, and responses that
        do not all vanish at one λ, such as `Wavelets`.

        `y` `[..., nodes, bank · channels]` gives `[..., nodes, channels]`, and `[nodes]` gives
        `[nodes]`. So a single signal comes back from a bank's `[nodes, bank]` as a column.
        """
        y, is_vector = self._columns(y)
        y, members = y.to_dense(), bank_size(self.filter)
        if y.size(-1) % members:
            raise ValueError(
                f"'y' has {y.size(-1)} columns, which is no output of {members} filters."
            )
        check_channels(self.filter, y.size(-1) // members)
        laplacian, precision = (
            self.operator(y, edge_index, edge_weight),
            torch.finfo(working_dtype(y.dtype)).eps,
        )
        matrix = laplacian.matrix
        check_real_spectrum(matrix, "Synthesis")
        end = interval_end(self.filter, matrix)
        dual = dual_frame(self.expansion(laplacian, y), end, precision)
        check_series_holds(self.filter, matrix, len(dual.recurrence))
        out = self.convolve(laplacian, dual, y)
        return out.squeeze(-1) if is_vector else out

    def _columns(self, x: Tensor) -> tuple[Tensor, bool]:
        """The features, and whether they came as one signal without an axis of channels."""
        is_vector = isinstance(x, Tensor) and x.dim() == 1
        return read_features(x.unsqueeze(-1) if is_vector else x, self.node_dim), is_vector

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()})"
