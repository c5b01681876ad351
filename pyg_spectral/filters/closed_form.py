"""Responses given by a formula. Each number may also be a list, with one for each channel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type, to_tensor
from pyg_spectral._torch.modes import without_autocast
from pyg_spectral._torch.modules import parameters_of
from pyg_spectral.filters.base import (
    Filter,
    as_eigenvalues,
    as_real,
    channel_shape,
    check_range,
    formula,
)
from pyg_spectral.graph.laplacians.bounds import Number

# Both are shares of a band's edge, so that they follow the units of λ.
_ON_EDGE = 1e-6  # an eigenvalue on a hard edge passes, however it was rounded
_SOFTNESS = 0.02  # the default width of an edge that learns
Numbers = float | Sequence[float] | Tensor


class ClosedForm(Filter):
    def __init__(self, learnable: bool, lambda_max: float | None, **numbers: Numbers) -> None:
        values = {name: as_real(v, name) for name, v in numbers.items()}
        shapes = {tuple(value.shape) for value in values.values()} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise ValueError(f"Give {' and '.join(values)} as one number, or one for each channel.")
        super().__init__(shape=shapes.pop() if shapes else (), lambda_max=lambda_max)
        for name, value in values.items():
            if (value < 0).any():
                raise ValueError(f"'{name}' must not be negative, but is {value.tolist()}.")
            self.register(name, value, learnable)
            check_range(name, value)

    def forward(self, eigenvalues: Tensor) -> Tensor:
        eigenvalues = as_eigenvalues(eigenvalues)
        numbers = {name: getattr(self, name).to(eigenvalues) for name in self._initial}
        return self._response(eigenvalues[..., None] if self.shape else eigenvalues, numbers)

    def _response(self, eigenvalues: Tensor, numbers: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def _options(self) -> dict[str, object]:
        shared = {} if self.shape else {n: f"{getattr(self, n).item():.4g}" for n in self._initial}
        return {**shared, **super()._options()}


def _reflected(number: Tensor) -> Tensor:
    """`|number|`, so that training cannot leave the valid range; unlike `abs`, not flat at 0."""
    return torch.where(number < 0, -number, number)


@formula
class Heat(ClosedForm):
    r"""Heat diffusion: $g(\lambda) = e^{-|t| \lambda}$.

    Args:
        t: The time.
        learnable: Whether `t` is a parameter or a buffer.
        lambda_max: As in `Filter`.

    Shapes:
        `t` is a number, or `[channels]`. Eigenvalues `[...]` give `[...]`, or
        `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> filters.Heat(1.0)(torch.tensor([0.0, 1.0, 2.0]))
        tensor([1.0000, 0.3679, 0.1353])
    """

    t: Tensor

    def __init__(
        self, t: Numbers, *, learnable: bool = False, lambda_max: float | None = None
    ) -> None:
        super().__init__(learnable, lambda_max, t=t)

    def _response(self, eigenvalues: Tensor, numbers: dict[str, Tensor]) -> Tensor:
        return torch.exp(-_reflected(numbers["t"]) * eigenvalues)


@formula
class Tikhonov(ClosedForm):
    r"""Denoising: $g(\lambda) = 1 / (1 + |\tau| \lambda)$.

    Its output $y$ minimises $\|y - x\|^2 + |\tau|\, y^T L y$.

    Args:
        tau: The weight of smoothness.
        learnable: Whether `tau` is a parameter or a buffer.
        lambda_max: As in `Filter`.

    Shapes:
        `tau` is a number, or `[channels]`. Eigenvalues `[...]` give `[...]`, or
        `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> filters.Tikhonov(tau=1.0)(torch.tensor([0.0, 1.0, 2.0]))
        tensor([1.0000, 0.5000, 0.3333])
    """

    tau: Tensor

    def __init__(
        self, tau: Numbers, *, learnable: bool = False, lambda_max: float | None = None
    ) -> None:
        super().__init__(learnable, lambda_max, tau=tau)

    def _response(self, eigenvalues: Tensor, numbers: dict[str, Tensor]) -> Tensor:
        return 1 / (1 + _reflected(numbers["tau"]) * eigenvalues)


@formula
class PPR(ClosedForm):
    r"""Personalised PageRank, the limit of APPNP: $g = \alpha / (\alpha + (1 - \alpha) \lambda)$.

    Args:
        alpha: The chance of a restart, in (0, 1]. A learned one is reflected at both ends.
        learnable: Whether `alpha` is a parameter or a buffer.
        lambda_max: As in `Filter`.

    Shapes:
        `alpha` is a number, or `[channels]`. Eigenvalues `[...]` give `[...]`, or
        `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> filters.PPR(alpha=0.1)(torch.tensor([0.0, 1.0, 2.0]))
        tensor([1.0000, 0.1000, 0.0526])
    """

    alpha: Tensor

    def __init__(
        self, alpha: Numbers = 0.1, *, learnable: bool = False, lambda_max: float | None = None
    ) -> None:
        super().__init__(learnable, lambda_max, alpha=alpha)
        if ((self.alpha == 0) | (self.alpha > 1)).any():
            raise ValueError(f"'alpha' must lie in (0, 1], but is {alpha}.")

    def _response(self, eigenvalues: Tensor, numbers: dict[str, Tensor]) -> Tensor:
        alpha = _reflected(numbers["alpha"])
        # A chance has no units, so a fixed floor can keep 0 / 0 away.
        alpha = (alpha / (alpha + _reflected(1 - alpha))).clamp(min=1e-12)
        return alpha / (alpha + (1 - alpha) * eigenvalues)


@formula
class BandPass(ClosedForm):
    r"""$g(\lambda) = 1$ from `low` to `high`, and 0 elsewhere.

    Leave out `low` for a low-pass filter, or `high` for a high-pass. A hard edge needs a
    `degree`, or `FourierConv`. Its polynomial has Jackson's damping, so that it stays within
    [0, 1] and does not ring. A soft edge is approximated as any other smooth response is.

    Args:
        low: The lower edge.
        high: The upper edge.
        softness: Makes each edge a logistic curve of this width. A hard edge has no
            gradient, so for learnable edges the default is 2% of where the higher one starts,
            and is saved with them. Otherwise it is 0.
        learnable: Whether the edges are parameters.
        lambda_max: As in `Filter`.

    Shapes:
        Each edge is a number, or `[channels]`. Eigenvalues `[...]` give `[...]`, or
        `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> filters.BandPass(0.5, 1.5)(torch.tensor([0.0, 1.0, 2.0]))
        tensor([0., 1., 0.])
    """

    softness: float | Tensor

    def __init__(
        self,
        low: Numbers | None = None,
        high: Numbers | None = None,
        *,
        softness: float | None = None,
        learnable: bool = False,
        lambda_max: float | None = None,
    ) -> None:
        edges = {name: v for name, v in (("low", low), ("high", high)) if v is not None}
        super().__init__(learnable, lambda_max, **edges)
        if not edges or (len(edges) == 2 and (self._initial["low"] >= self._initial["high"]).any()):
            raise ValueError(f"Give 'low', 'high', or both with low < high, not {low} and {high}.")
        if softness is not None and (not softness >= 0 or (learnable and softness == 0)):
            raise ValueError(
                f"'softness' is {softness}. It must be positive, or 0 for edges that do not learn."
            )
        self.jumps = not (learnable or softness)
        if learnable and softness is None:
            top = self._initial["low" if high is None else "high"]
            # An edge at 0 has no size, so the middle of the interval stands in for it.
            self.register("softness", _SOFTNESS * top.where(top > 0, self._end / 2), False)
            self.register_load_state_dict_pre_hook(_supply_softness)
        else:
            self.softness = softness or 0.0

    def _response(self, eigenvalues: Tensor, numbers: dict[str, Tensor]) -> Tensor:
        response, softness = torch.ones_like(eigenvalues), numbers.pop("softness", self.softness)
        for name, edge in numbers.items():
            inside = eigenvalues - edge if name == "low" else edge - eigenvalues
            response = response * (
                inside >= -_ON_EDGE * edge if self.jumps else torch.sigmoid(inside / softness)
            )
        return response

    def _chebyshev(self, degree: int, end: Number, device: torch.device | None) -> Tensor:
        coefficients = super()._chebyshev(degree, end, device)
        if not self.jumps:
            return coefficients
        k = torch.arange(degree + 1, dtype=torch.float64, device=coefficients.device)
        angle = math.pi / (degree + 2)
        jackson = (degree + 2 - k) * (k * angle).cos() + (k * angle).sin() / math.tan(angle)
        return coefficients * jackson.view(-1, *[1] * len(self.shape)) / (degree + 2)

    def _options(self) -> dict[str, object]:
        given = {} if "softness" in self._initial else {"softness": self.softness or None}
        return super()._options() | given


def _supply_softness(band: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Up to version 0.2, the default softness was 0.02 for any edge, and was not saved."""
    if prefix + "low" in state or prefix + "high" in state:
        state.setdefault(prefix + "softness", torch.full_like(band.softness, 0.02))


class Function(Filter):
    r"""Any callable $f$ as a response: $g(\lambda) = f(\lambda)$.

    The parameters of an `nn.Module` are learned. The response may be complex.

    Args:
        response: Maps a column of eigenvalues, `[count, 1]`, to `[count, 1]`, or to
            `[count, channels]`. A formula that works entry by entry does, and so does an MLP.
            The column is float64, or of the type of a module's parameters.
        channels: The number of responses, if there is one for each output channel.
        lambda_max: As in `Filter`.

    Shapes:
        Eigenvalues `[...]` give `[...]`, or `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> filters.Function(torch.cos)(torch.tensor([0.0, 1.0, 2.0]))
        tensor([ 1.0000,  0.5403, -0.4161])
    """

    def __init__(
        self,
        response: Callable[[Tensor], Tensor],
        *,
        channels: int | None = None,
        lambda_max: float | None = None,
    ) -> None:
        super().__init__(shape=channel_shape(channels), lambda_max=lambda_max)
        if not callable(response):
            raise TypeError(f"'response' must be a function of λ, but is {response!r}.")
        self.response = response

    def forward(self, eigenvalues: Tensor) -> Tensor:
        eigenvalues = as_eigenvalues(eigenvalues)
        column = eigenvalues.reshape(-1, 1)
        for parameter in parameters_of(self):
            column = column.to(parameter)
            break
        with without_autocast(column):
            values = to_tensor(self.response(column))
        values = as_type(values.to(eigenvalues.device), eigenvalues.dtype)
        if values.numel() != column.size(0) * math.prod(self.shape):
            raise ValueError(
                f"The response maps {list(column.shape)} to {list(values.shape)}. It must give "
                "one value for each eigenvalue; for several, pass their number as 'channels'."
            )
        return values.reshape(eigenvalues.shape + self.shape)
