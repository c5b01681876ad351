"""Bases in which each coefficient sets the response near one λ. They run as Chebyshev series."""

import math

import scipy.optimize
import torch
from torch import Tensor

from pyg_spectral._torch.devices import float64_device, to_float64
from pyg_spectral.evaluate.recurrence import chebyshev
from pyg_spectral.filters.base import Filter, channel_shape, formula
from pyg_spectral.filters.linear import Init, LinearFilter, low_pass
from pyg_spectral.filters.projection import basis_values, chebyshev_nodes, combine, cosine_transform
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.laplacians.bounds import Number


class LocalPolynomial(LinearFilter):
    degree: int

    def __init__(
        self,
        degree: int,
        *,
        nonnegative: bool = False,
        channels: int | None = None,
        init: Init = None,
        learnable: bool = True,
        lambda_max: float | None = None,
    ) -> None:
        self.nonnegative = nonnegative
        super().__init__(
            degree, channels=channels, init=init, learnable=learnable, lambda_max=lambda_max
        )

    def _weights(self) -> Tensor:
        return self.coefficients.clamp(min=0) if self.nonnegative else self.coefficients

    def _fit(self, basis: Tensor, response: Tensor) -> Tensor:
        if not self.nonnegative:
            return super()._fit(basis, response)
        columns = response.reshape(len(response), -1).T.numpy()
        fits = [scipy.optimize.nnls(basis.numpy(), y, maxiter=100 * len(basis))[0] for y in columns]
        return torch.stack([torch.from_numpy(fit) for fit in fits], dim=1).view(-1, *self.shape)

    def _options(self) -> dict[str, object]:
        return {**super()._options(), "nonnegative": self.nonnegative or None}


@formula
class ChebyshevInterpolant(LocalPolynomial):
    r"""ChebNetII (He et al., 2022): the polynomial with $g(\lambda_j) = \gamma_j$.

    The $\lambda_j$ are the `degree + 1` Chebyshev nodes of $[0, \lambda_{max}]$, ascending.
    `nonnegative=True` uses $\max(\gamma_j, 0)$, as ChebNetII does.
    The other arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` is `[degree + 1]`, or `[degree + 1, channels]`. Eigenvalues `[...]` give
        `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.ChebyshevInterpolant(2, init=[0, 1, 0])  # a band around λ = 1
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([-0.3333,  1.0000, -0.3333])
    """

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        unit = torch.eye(
            self.degree + 1, dtype=torch.float64, device=float64_device(eigenvalues.device)
        )
        terms = basis_values(chebyshev(self.degree), eigenvalues * (2 / self._end) - 1)
        return combine(terms, cosine_transform(unit, self.degree))

    def _default(self) -> Tensor:
        return low_pass(chebyshev_nodes(self.degree + 1, 2.0))

    def _chebyshev(self, degree: int, end: Number, device: torch.device | None) -> Tensor:
        if degree == self.degree and end == self._end:
            return cosine_transform(self._weights(), degree)
        return super()._chebyshev(degree, end, device)


@formula
class Bernstein(LocalPolynomial):
    r"""BernNet (He et al., 2021): $g = \sum_k \theta_k \binom{K}{k} u^k (1 - u)^{K - k}$.

    Here $u = \lambda/\lambda_{max}$, and $K$ is the degree. It costs $K$ sparse products.
    `nonnegative=True` uses $\max(\theta_k, 0)$, as BernNet does, so that $g \ge 0$.
    The other arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` is `[degree + 1]`, or `[degree + 1, channels]`. Eigenvalues `[...]` give
        `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.Bernstein(2, init=[0, 0, 1])  # high-pass
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([0.0000, 0.2500, 1.0000])
    """

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        # In float32 the binomials overflow from degree 132 on.
        u = to_float64(eigenvalues)[..., None] / self._end
        k = torch.arange(self.degree + 1, dtype=torch.float64, device=u.device)
        binomial = (
            math.lgamma(self.degree + 1) - (k + 1).lgamma() - (k.flip(0) + 1).lgamma()
        ).exp()
        return (binomial * u**k * (1 - u) ** k.flip(0)).to(eigenvalues.dtype).to(eigenvalues.device)

    def _default(self) -> Tensor:
        return low_pass(torch.linspace(0, 2, self.degree + 1, dtype=torch.float64, device="cpu"))


@formula
class Spline(LinearFilter):
    r"""The smooth filter of Bruna et al., 2014: $g(\lambda) = \sum_k \theta_k B_k(\lambda)$.

    The $B_k$ are `size` cubic B-splines on even knots over $[0, \lambda_{max}]$. Unlike
    `Free`, it is a function of λ, and so carries over between graphs.
    The other arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` is `[size]`, or `[size, channels]`. Eigenvalues `[...]` give `[...]`, or
        `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> filters.Spline(size=8, channels=16)(torch.linspace(0, 2, 5)).shape
        torch.Size([5, 16])
    """

    def __init__(
        self,
        size: int = 8,
        *,
        channels: int | None = None,
        init: Init = None,
        learnable: bool = True,
        lambda_max: float | None = None,
    ) -> None:
        check_count("size", size, 4)
        Filter.__init__(self, shape=channel_shape(channels), lambda_max=lambda_max)
        self.size = size
        self._start(size, init, learnable)

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        centres = torch.arange(
            -1, self.size - 1, dtype=eigenvalues.dtype, device=eigenvalues.device
        )
        distance = centres.sub(eigenvalues.unsqueeze(-1), alpha=(self.size - 3) / self._end).abs()
        outer = distance.neg().add(2).relu()  # the distance from the end of a spline's support
        return outer.pow(3).sub(outer.sub(1).relu().pow(3), alpha=4).div(6)

    def _options(self) -> dict[str, object]:
        return {"size": self.size, **super()._options()}
