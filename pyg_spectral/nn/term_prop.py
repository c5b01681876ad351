"""Any filter, from precomputed rows and without a graph."""

import torch
from torch import Tensor

from pyg_spectral.filters import Filter
from pyg_spectral.filters.expansion import project
from pyg_spectral.graph.normalization import working_dtype
from pyg_spectral.nn.filter_checks import check_channels, polynomial_degree


class TermProp(torch.nn.Module):
    r"""`FilterProp` on rows of `AddChebyshevTerms`: $X' = \sum_k c_k T_k(L - I) X$.

    The $c_k$ are the filter's polynomial, written in Chebyshev's basis. So one set of
    terms serves every filter of at most its degree.

    Args:
        filter: The response, with a `lambda_max` of 2 or more.
        degree: The degree at which to approximate a filter that is no polynomial.

    Shapes:
        `terms` `[rows, terms, channels]` gives `[rows, bank · channels]`.
    """

    def __init__(self, filter: Filter, *, degree: int | None = None) -> None:
        super().__init__()
        polynomial_degree(filter, degree)
        if filter._end < 2:
            raise ValueError(
                f"The terms span [0, 2], where a filter with lambda_max={filter.lambda_max} grows "
                "so large that they cancel. Build the filter without 'lambda_max'."
            )
        self.filter, self.degree = filter, degree

    def reset_parameters(self) -> None:
        self.filter.reset_parameters()

    def forward(self, terms: Tensor) -> Tensor:
        degree = polynomial_degree(self.filter, self.degree)
        if not isinstance(terms, Tensor) or terms.dim() < 3 or terms.size(-2) <= degree:
            raise ValueError(
                f"'terms' must be a tensor of [rows, {degree + 1} or more, channels], but is "
                f"{list(terms.shape) if isinstance(terms, Tensor) else terms}. Pass "
                f"data.terms[nodes], from AddChebyshevTerms({degree})."
            )
        check_channels(self.filter, terms.size(-1))
        expansion = self.filter._expand(degree, terms.device)
        coefficients = project(expansion.response, degree, 2.0, terms.device, exact=True)
        coefficients = expansion._replace(coefficients=coefficients).as_bank()
        rows = terms[..., : degree + 1, :].to(working_dtype(terms.dtype))
        with torch.autocast(terms.device.type, enabled=False):
            out = torch.einsum("...kc,kbc->...bc", rows, coefficients.to(rows))
        return out.flatten(-2).to(terms.dtype)
