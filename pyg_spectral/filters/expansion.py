"""A response as a polynomial that the recurrence can run."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.polynomial import Recurrence, chebyshev, stepper, terms


class Expansion(NamedTuple):
    """`Σ coefficients[k] · P_k(scale·λ + shift)`."""

    recurrence: Recurrence
    coefficients: Tensor  # [degree + 1, *filter.shape]
    scale: float
    shift: float

    def response(self, eigenvalues: Tensor) -> Tensor:
        basis = basis_values(self.recurrence, self.scale * eigenvalues + self.shift)
        return combine(basis, self.coefficients)

    def as_bank(self) -> Tensor:
        """The coefficients as `[degree + 1, bank, channels]`."""
        coefficients = self.coefficients
        while coefficients.dim() < 3:
            coefficients = coefficients.unsqueeze(1)
        return coefficients


def basis_values(recurrence: Recurrence, t: Tensor) -> Tensor:
    """`P_k(t)`, with k along a new last axis."""
    return torch.stack(list(terms(stepper(t.mul), recurrence, torch.ones_like(t))), dim=-1)


def combine(basis: Tensor, coefficients: Tensor) -> Tensor:
    """Sum over the last axis of `basis` and the first of `coefficients`, outside autocast."""
    with torch.autocast(basis.device.type, enabled=False):
        return torch.tensordot(basis, coefficients.to(basis), dims=1)


def chebyshev_angles(count: int, device: torch.device | None = None) -> Tensor:
    """The angles of `count` Chebyshev nodes, in order of ascending λ."""
    steps = torch.arange(count, dtype=torch.float64, device=device)
    return (count - 0.5 - steps) * (math.pi / count)


def chebyshev_nodes(count: int, end: float, device: torch.device | None = None) -> Tensor:
    return (chebyshev_angles(count, device).cos() + 1) * (end / 2)


def cosine_transform(samples: Tensor, degree: int) -> Tensor:
    """Chebyshev coefficients, in float64, from a response at `chebyshev_nodes`."""
    count = samples.size(0)
    orders = torch.arange(degree + 1, dtype=torch.float64, device=samples.device)
    weights = (orders.clamp(max=1) + 1) / count
    matrix = weights[:, None] * (orders[:, None] * chebyshev_angles(count, samples.device)).cos()
    return combine(matrix, samples)


def project(
    response: Callable[[Tensor], Tensor],
    degree: int,
    end: float,
    device: torch.device | None,
    exact: bool,
) -> Tensor:
    """A response's Chebyshev series on `[0, end]`. `exact` says that it is of that degree."""
    count = degree + 1 if exact else max(512, 8 * degree)
    return cosine_transform(response(chebyshev_nodes(count, end, device)), degree)


def chebyshev_expansion(coefficients: Tensor, end: float) -> Expansion:
    return Expansion(chebyshev(int(coefficients.size(0)) - 1), coefficients, 2 / end, -1.0)


def dual_frame(bank: Expansion, end: float, precision: float) -> Expansion:
    """The responses `p_b / Σ p²`, at the degree where their series fall below `precision`."""
    bank = bank._replace(coefficients=bank.as_bank())
    for count in (256, 1024, 4096):
        responses = bank.response(chebyshev_nodes(count, end, bank.coefficients.device))
        dual = cosine_transform(responses / responses.square().sum(1, keepdim=True), count - 1)
        sizes = dual.detach().abs().flatten(1).amax(1)
        # The transform's own rounding sets a floor just above float64's.
        needed = (~(sizes <= max(precision / 8, 1e-13) * sizes.max())).nonzero()
        if len(needed) and int(needed[-1]) < count // 2:
            return chebyshev_expansion(dual[: int(needed[-1]) + 1], end)
    raise ValueError(
        "The filters all vanish, or nearly, at some λ, so their outputs do not determine the "
        "signal. Add one that covers the gap, or use filters.Wavelets."
    )
