"""What `FilterProp` and `FilterConv` share: any filter, on any Laplacian."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral.evaluate.apply import Weight, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.filters import Filter
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.laplacians.phased import laplacian_spec
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.nn.base.approximation import TOLERANCE, Approximating
from pyg_spectral.nn.base.interval import (
    check_real_spectrum,
    check_series_holds,
    interval_end,
    stricter_by,
)
from pyg_spectral.nn.polynomial_layer import PolynomialLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.products.complex import split

# Options of PyG's GCNConv and APPNP that users bring along.
_INSTEAD = {
    "cached": "Leave it out: a graph is always prepared once.",
    "add_self_loops": "Pass self_loops=1 to add them, or self_loops=0 not to.",
    "normalize": "Pass normalization='sym' or 'rw', or None for the Laplacian D - A.",
}


class FilterLayer(PolynomialLayer, Approximating):
    q: float | None = None
    signed = False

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
        filter, matrix, mode = self.filter, operator.matrix, operator.mode
        if self._last.under_mass != (matrix.edges.mass is not None):
            self._note(under_mass=not self._last.under_mass)
        if not filter.needs_interval:
            return self._expansion(2.0, x, mode)._replace(reach=self._fixed_end())
        if filter.degree is not None:
            own, limit = (
                self._expansion(interval_end(filter, matrix), x, mode),
                spectrum.limit(matrix),
            )
            short = own.reach is not None and filter._end < limit < float("inf")
            return own._replace(reach=2 * limit / filter._end - 1) if short else own
        condition = check_real_spectrum(matrix, "An approximated filter")
        stricter = (
            stricter_by(matrix, condition, self.tolerance, mode) if self.degree is None else 1.0
        )
        series = self._expansion(interval_end(filter, matrix), x, mode, stricter)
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
        return limit if limit < float("inf") and not self._last.under_mass else None

    def _describe(self) -> str:
        degree = "" if self.degree is None else f", degree={self.degree}"
        degree += "" if self.tolerance == TOLERANCE else f", tolerance={self.tolerance:g}"
        options = f"normalization={self.normalization}, self_loops={self.self_loops}"
        options += ("" if self.q is None else f", q={self.q}") + ", signed=True" * self.signed
        return f"{self.filter}{degree}, {options}"


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    dtype = working_dtype(real.dtype)
    return as_type(real, dtype) + 1j * as_type(imaginary, dtype)
