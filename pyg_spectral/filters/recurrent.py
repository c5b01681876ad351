"""Polynomial bases that run on a recurrence of their own."""

import math

import torch
from torch import Tensor

from pyg_spectral._torch.devices import to_float64
from pyg_spectral._torch.modes import is_readable
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.precision import is_safe
from pyg_spectral.evaluate.recurrence import Recurrence, chebyshev, powers, stepper, terms
from pyg_spectral.filters.base import as_eigenvalues, formula
from pyg_spectral.filters.linear import Init, LinearFilter
from pyg_spectral.filters.projection import basis_values, chebyshev_nodes, combine, padded
from pyg_spectral.graph.checks import violated
from pyg_spectral.graph.laplacians.bounds import Number

_CLOSE = 1e-3  # as a share of the response's peak
_STABLE = "Use filters.GPR or filters.Chebyshev, whose coefficients stay small, or a lower degree."


class RecurrentFilter(LinearFilter):
    degree: int
    _blurred_in: tuple[torch.dtype, ...] = ()  # types that cannot hold the initial response

    def _recurrence(self) -> Recurrence:
        return powers(self.degree)

    def _variable(self) -> tuple[float, float]:
        """`(scale, shift)` of the recurrence's variable `t = scale·λ + shift`."""
        return -2 / self._end, 1.0

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        scale, shift = self._variable()
        return basis_values(self._recurrence(), scale * eigenvalues + shift)

    def expansion(
        self, degree: int, end: Number | None = None, device: torch.device | None = None
    ) -> Expansion:
        if degree < self.degree:
            return super().expansion(degree, end, device)
        reach = 1.0 if self.needs_interval else self._end
        return Expansion(self._recurrence(), self._weights(), *self._variable(), reach)

    def forward(self, eigenvalues: Tensor) -> Tensor:
        eigenvalues, own = as_eigenvalues(eigenvalues), self.expansion(self.degree)
        if is_safe(own, eigenvalues.dtype):
            return super().forward(eigenvalues)
        basis, weights = self._basis(to_float64(eigenvalues)), self._weights()
        response = combine(basis, weights)
        if not is_safe(own, torch.float64) and response.numel():
            noise = combine(basis.abs(), weights.abs()) * torch.finfo(torch.float64).eps
            message = f"The terms of {type(self).__name__}({self.degree}) cancel beyond float64"
            if violated(noise > _CLOSE / 10 * response.abs().max(), message):
                raise ValueError(f"{message}. {_STABLE}")
        return response.to(eigenvalues.dtype).to(eigenvalues.device)

    def _chebyshev(self, degree: int, end: Number, device: torch.device | None) -> Tensor:
        """By the recurrence, on Chebyshev coefficients. Samples would put noise into the last."""
        if degree < self.degree:
            return super()._chebyshev(degree, end, device)
        (scale, shift), weights = self._variable(), to_float64(self._weights())
        eye = torch.eye(self.degree + 2, dtype=torch.float64, device=weights.device)
        # λ = end·(1 + T_1)/2, and T_1·T_k = (T_{k+1} + T_|k−1|)/2.
        times = (eye.roll(1, 0).tril() + eye.roll(-1, 0).triu() + eye[1, :, None] * eye[0]) / 2
        times = scale * end / 2 * (eye + times) + shift * eye
        each = terms(stepper(times.mv), self._recurrence(), eye[0])
        matrix = torch.stack(list(each), dim=1)[:-1]
        series, noise = combine(matrix, weights), combine(matrix.abs(), weights.abs()).sum(0)
        if not is_safe(self.expansion(self.degree), torch.float32):
            # These are gains, which have no units. Float64 rounds one of 1e11 by about 1e-5.
            cancels = noise > (1e3 * series.abs().sum(0)).clamp(min=1e11)
            message = f"The terms of {type(self).__name__}({self.degree}) are too large for float64"
            if violated(cancels | (~noise.isfinite() & weights.isfinite().all()), message):
                raise ValueError(f"{message}. {_STABLE}")
        return padded(series, degree)

    def _start(self, count: int, init: Init, learnable: bool) -> None:
        super()._start(count, init, learnable)
        start = self._initial["coefficients"].cpu()
        if not is_readable(start):
            return
        basis = self._basis(chebyshev_nodes(4 * count, self._end))
        peak = combine(basis, start).abs().max()
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            gap = combine(basis, start - start.to(dtype).double()).abs().max()
            if not gap <= max(_CLOSE, 32 * torch.finfo(dtype).eps) * peak:
                self._blurred_in += (dtype,)

    def _weights(self) -> Tensor:
        weights = self.coefficients
        for dtype in self._blurred_in:
            if dtype in (weights.dtype, torch.float32):  # .double() does not bring digits back
                start = self._initial["coefficients"].to(dtype).to(weights)
                message = (
                    f"The initial coefficients of {type(self).__name__}({self.degree}) cancel so "
                    f"much that rounding them to {dtype} has changed its response"
                )
                if violated((weights == start).all(), message):
                    raise ValueError(f"{message}. {_STABLE}")
        return weights


@formula
class Monomial(RecurrentFilter):
    r"""$g(\lambda) = \sum_k \alpha_k \lambda^k$, the filter of `PolyConv`.

    It starts as $(1 - \lambda/2)^{degree}$. It needs no interval, but its terms cancel.
    So above degree 10 or so it runs in float64 and trains badly, and above 26 float32 cannot
    hold its start, which is an error. Prefer `GPR` or `Chebyshev` there.

    Args:
        degree: The degree. There are `degree + 1` coefficients.
        channels: Gives each output channel coefficients of its own.
        init: The coefficients, `[degree + 1]` or `[degree + 1, channels]`, or a response to fit.
        learnable: Whether `coefficients` is a parameter or a buffer.

    Shapes:
        `coefficients` is `[degree + 1]`, or `[degree + 1, channels]`. Eigenvalues `[...]` give
        `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.Monomial(2, init=[1, 0, 1])  # 1 + λ²
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([1., 2., 5.])
    """

    lives_on_interval = needs_interval = False

    def __init__(
        self, degree: int, *, channels: int | None = None, init: Init = None, learnable: bool = True
    ) -> None:
        super().__init__(degree, channels=channels, init=init, learnable=learnable)

    def _variable(self) -> tuple[float, float]:
        return 1.0, 0.0

    def _default(self) -> Tensor:
        binomial = [math.comb(self.degree, k) * (-0.5) ** k for k in range(self.degree + 1)]
        return torch.tensor(binomial, dtype=torch.float64, device="cpu")


@formula
class GPR(RecurrentFilter):
    r"""Generalised PageRank, by Chien et al., 2021.

    $$g(\lambda) = \sum_k \gamma_k (1 - 2\lambda/\lambda_{max})^k$$

    By default these are the powers of the normalised adjacency, with equal weights.
    The arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` is `[degree + 1]`, or `[degree + 1, channels]`. Eigenvalues `[...]` give
        `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.GPR(2, init=[0, 1, 0])  # one hop of GCN: 1 − λ
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([ 1.,  0., -1.])
    """

    def _default(self) -> Tensor:
        return torch.full(
            (self.degree + 1,), 1 / (self.degree + 1), dtype=torch.float64, device="cpu"
        )


@formula
class Chebyshev(RecurrentFilter):
    r"""Hammond et al., 2011: $g(\lambda) = \sum_k \theta_k T_k(2\lambda/\lambda_{max} - 1)$.

    The arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` is `[degree + 1]`, or `[degree + 1, channels]`. Eigenvalues `[...]` give
        `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.Chebyshev(10, init=lambda values: torch.exp(-values))
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([1.0000, 0.3679, 0.1353])
    """

    def _recurrence(self) -> Recurrence:
        return chebyshev(self.degree)

    def _variable(self) -> tuple[float, float]:
        return 2 / self._end, -1.0


@formula
class Jacobi(RecurrentFilter):
    r"""The filter of JacobiConv, by Wang and Zhang, 2022.

    $$g(\lambda) = \sum_k \theta_k P_k^{(\alpha,\beta)}(1 - 2\lambda/\lambda_{max})$$

    `alpha` and `beta` exceed -1, and `alpha = beta = 0` gives Legendre's polynomials.
    The other arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` is `[degree + 1]`, or `[degree + 1, channels]`. Eigenvalues `[...]` give
        `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.Jacobi(2, alpha=0, beta=0, init=[0, 0, 1])  # Legendre's second
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([ 1.0000, -0.5000,  1.0000])
    """

    def __init__(
        self,
        degree: int,
        alpha: float = 1.0,
        beta: float = 1.0,
        *,
        channels: int | None = None,
        init: Init = None,
        learnable: bool = True,
        lambda_max: float | None = None,
    ) -> None:
        if not (alpha > -1 and beta > -1):
            raise ValueError(f"'alpha' and 'beta' must exceed -1, but are {alpha} and {beta}.")
        self.alpha, self.beta = float(alpha), float(beta)
        super().__init__(
            degree, channels=channels, init=init, learnable=learnable, lambda_max=lambda_max
        )

    def _recurrence(self) -> Recurrence:
        alpha, beta = self.alpha, self.beta
        rows = [((alpha + beta + 2) / 2, (alpha - beta) / 2, 0.0)]
        for n in range(2, self.degree + 1):
            total = 2 * n + alpha + beta
            divisor = 2 * n * (total - n) * (total - 2)
            a = (total - 1) * total * (total - 2)
            b = (total - 1) * (alpha - beta) * (alpha + beta)
            c = -2 * (n + alpha - 1) * (n + beta - 1) * total
            rows.append((a / divisor, b / divisor, c / divisor))
        return tuple(rows[: self.degree])

    def _options(self) -> dict[str, object]:
        return {**super()._options(), "alpha": self.alpha, "beta": self.beta}
