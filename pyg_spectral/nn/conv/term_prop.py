"""Any filter, from precomputed rows and without a graph."""

import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type, float64_device, placed, working_dtype
from pyg_spectral._torch.modes import is_readable, read_mode, without_autocast
from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import check_channels
from pyg_spectral.filters.projection import chebyshev_expansion, project
from pyg_spectral.graph.checks import readable, violated
from pyg_spectral.nn.base.approximation import TOLERANCE, Approximating

_SAFE_DEGREE = 5  # up to here no polynomial is a thousand times larger off the spectrum


class TermProp(Approximating):
    r"""`FilterProp` on rows of `AddChebyshevTerms`: $X' = \sum_k c_k T_k(L - I) X$.

    The $c_k$ are the filter's polynomial, written in Chebyshev's basis. So one set of
    terms serves every filter of at most its degree.

    Args:
        filter: The response, with a `lambda_max` of 2 or more.
        degree: As in `FilterProp`. A filter that is no polynomial needs one if it learns.
        tolerance: As in `FilterProp`. `num_hops` is then the degree of terms to store.

    Shapes:
        `terms` `[rows, terms, channels]` gives `[rows, bank · channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import filters
        >>> from pyg_spectral.nn import TermProp
        >>> from pyg_spectral.transforms import AddChebyshevTerms
        >>> data = AddChebyshevTerms(10)(KarateClub()[0])
        >>> TermProp(filters.GPR(10))(data.terms[:8]).shape
        torch.Size([8, 34])
    """

    def __init__(
        self, filter: Filter, *, degree: int | None = None, tolerance: float = TOLERANCE
    ) -> None:
        super().__init__()
        self._adopt(filter, degree, tolerance)
        self.static_degree("TermProp")
        if filter._end < 2:
            raise ValueError(
                f"The terms span [0, 2], where a filter with lambda_max={filter.lambda_max} grows "
                "so large that they cancel. Build the filter without 'lambda_max'."
            )

    def reset_parameters(self) -> None:
        self.filter.reset_parameters()

    def forward(self, terms: Tensor) -> Tensor:
        if not isinstance(terms, Tensor):
            raise TypeError(f"'terms' is of type {type(terms).__name__}. Pass data.terms[nodes].")
        coefficients = placed(self._coefficients(terms), terms.device)
        degree = len(coefficients) - 1
        if terms.dim() < 3 or terms.size(-2) <= degree:
            raise ValueError(
                f"'terms' must be a tensor of [rows, {degree + 1} or more, channels], but is "
                f"{list(terms.shape)}. Pass data.terms[nodes], from AddChebyshevTerms({degree})."
            )
        check_channels(self.filter, terms.size(-1))
        rows = as_type(terms[..., : degree + 1, :], working_dtype(terms.dtype))
        rows = rows + 0j if coefficients.is_complex() else rows
        with without_autocast(terms):
            out = torch.einsum("...kc,kbc->...bc", rows, coefficients.to(rows))
        if degree > _SAFE_DEGREE and self.filter.degree is not None and rows.numel():
            _check_cancellation(coefficients.detach(), rows.detach(), out.detach(), terms.dtype)
        return as_type(out.flatten(-2), terms.dtype)

    def _coefficients(self, terms: Tensor) -> Tensor:
        """`[degree + 1, bank, channels]`, for the terms' interval."""
        filter = self.filter
        device = filter._device() or terms.device
        if filter.degree is not None:
            series = filter._chebyshev(filter.degree, 2.0, device)
            return chebyshev_expansion(series, 2.0).as_bank()
        own = self._expansion(filter._end, terms, read_mode())
        if filter._end != 2:
            series = project(
                own.response, len(own.recurrence), 2.0, float64_device(device), is_exact=True
            )
            return chebyshev_expansion(series, 2.0).as_bank()
        return own.as_bank()


def _check_cancellation(
    coefficients: Tensor, rows: Tensor, out: Tensor, dtype: torch.dtype
) -> None:
    """Refuse a polynomial that is so large off the spectrum that the terms' rounding shows."""
    eps = torch.finfo(dtype).eps
    # The noise is a gain, and so a share of the signal in any units.
    noise, allowed = eps * coefficients.abs().sum(0).max(), max(1e-3, 16 * eps)
    doubt, message = (
        noise > max(1e-4, 16 * eps),
        f"The filter's terms cancel beyond the precision of {dtype}",
    )
    if rows.is_cpu and is_readable(rows) and not readable(doubt).any():
        return
    if violated(doubt & (noise * rows[..., 0, :].abs().max() > allowed * out.abs().max()), message):
        raise ValueError(f"{message}. Compute them from data.x.double(), or use FilterProp.")
