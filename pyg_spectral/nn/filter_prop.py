"""Any filter, by recurrence, without a weight matrix."""

from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import Weight, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import as_type
from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import bank_size, check_channels
from pyg_spectral.filters.projection import dual_frame
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.phased import laplacian_spec
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.graph.specs import Spec
from pyg_spectral.nn.approximation import TOLERANCE, Approximating
from pyg_spectral.nn.interval import (
    check_real_spectrum,
    check_series_holds,
    interval_end,
    stricter_by,
)
from pyg_spectral.nn.polynomial_layer import PolynomialLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.complex import split

# Options of PyG's GCNConv and APPNP that users bring along.
_INSTEAD = {
    "cached": "Leave it out: a graph is always prepared once.",
    "add_self_loops": "Pass self_loops=1 to add them, or self_loops=0 not to.",
    "normalize": "Pass normalization='sym' or 'rw', or None for the Laplacian D - A.",
}


class FilterLayer(PolynomialLayer, Approximating):
    q: float | None = None
    signed = False
    _under_mass = False  # at the last call, whose graph then set the interval

    def __init__(
        self,
        filter: Filter,
        *,
        degree: int | None = None,
        tolerance: float = TOLERANCE,
        normalization: str | None = "sym",
        self_loops: float | None = 1.0,
        q: float | None = None,
        signed: bool = False,
        **kwargs: Any,
    ) -> None:
        for name, fix in _INSTEAD.items():
            if name in kwargs:
                raise TypeError(f"A filter layer has no option {name!r}. {fix}")
        super().__init__(**kwargs)
        self.normalization, self.self_loops = normalization, self_loops
        self.q, self.signed = q, signed
        self.spec()
        self._adopt(filter, degree, tolerance)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.filter.reset_parameters()

    # PyG's containers use this name: `to_hetero` reads it, and `DirGNNConv` sets it.
    @property
    def add_self_loops(self) -> bool:
        return bool(self.self_loops)

    @add_self_loops.setter
    def add_self_loops(self, add: bool) -> None:
        self.self_loops = float(add)

    def spec(self) -> Spec:
        return laplacian_spec(self.normalization, self.self_loops, self.q, self.signed)

    def expansion(self, operator: Operator, x: Tensor) -> Expansion:
        """The filter as a polynomial that is right on this operator's spectrum."""
        filter, matrix = self.filter, cast(GraphMatrix, operator.source)
        if self._under_mass != (matrix.edges.mass is not None):
            self._under_mass = not self._under_mass
        if not filter.needs_interval:
            return self._expansion(2.0, x)._replace(reach=self._fixed_end())
        if filter.degree is not None:
            own, limit = self._expansion(interval_end(filter, matrix), x), matrix.limit()
            short = own.reach is not None and filter._end < limit < float("inf")
            return own._replace(reach=2 * limit / filter._end - 1) if short else own
        skew = check_real_spectrum(matrix, "An approximated filter")
        stricter = stricter_by(matrix, skew, self.tolerance) if self.degree is None else 1.0
        series = self._expansion(interval_end(filter, matrix), x, stricter)
        check_series_holds(filter, matrix, len(series.recurrence))
        return series

    def convolve(
        self,
        operator: Operator,
        expansion: Expansion,
        x: Tensor,
        weight: Weight = None,
        bias: OptTensor = None,
    ) -> Tensor:
        """A complex response runs as a bank of its two parts, on one recurrence."""
        if expansion.coefficients is None or not expansion.coefficients.is_complex():
            out = super().convolve(operator, expansion, x, weight, bias)
            return out if self.q is None or out.is_complex() else _joined(out, 0 * out)
        both = expansion._replace(coefficients=split(expansion.as_bank(), 1).flatten(1, 2))
        if expansion.merges:
            return super().convolve(operator, both, torch.cat([x, 1j * x], dim=-1))
        out = _joined(*super().convolve(operator, both, x, weight).tensor_split(2, dim=-1))
        return finish(out, bias, x.dtype)

    def _fixed_end(self) -> float | None:
        if self.filter.lambda_max is not None or self.filter.lives_on_interval:
            return self.filter._end
        limit = self.spec().limit()
        return limit if limit < float("inf") and not self._under_mass else None

    def _describe(self) -> str:
        degree = "" if self.degree is None else f", degree={self.degree}"
        degree += "" if self.tolerance == TOLERANCE else f", tolerance={self.tolerance:g}"
        options = f"normalization={self.normalization}, self_loops={self.self_loops}"
        options += ("" if self.q is None else f", q={self.q}") + ", signed=True" * self.signed
        return f"{self.filter}{degree}, {options}"


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    dtype = working_dtype(real.dtype)
    return as_type(real, dtype) + 1j * as_type(imaginary, dtype)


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
        matrix = cast(GraphMatrix, laplacian.source)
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
