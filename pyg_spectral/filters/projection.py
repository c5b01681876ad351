"""From a response to its Chebyshev series, always in float64."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pyg_spectral._torch.devices import float64_device, placed, to_float64
from pyg_spectral._torch.modes import constant, without_autocast
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import Recurrence, chebyshev, stepper, terms
from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.products.complex import split

_LARGEST_MATRIX = 1 << 18  # beyond this many entries, a Fourier transform is faster


def basis_values(recurrence: Recurrence, t: Tensor) -> Tensor:
    """`P_k(t)`, with k along a new last axis."""
    return torch.stack(list(terms(stepper(t.mul), recurrence, torch.ones_like(t))), dim=-1)


def combine(basis: Tensor, coefficients: Tensor) -> Tensor:
    """Sum over the last axis of `basis` and the first of `coefficients`, outside autocast."""
    with without_autocast(basis):
        coefficients = placed(coefficients, basis.device).to(basis.dtype)
        return (
            basis @ coefficients
            if coefficients.dim() < 3
            else torch.tensordot(basis, coefficients, 1)
        )


def _angles(count: int, device: torch.device | None) -> Tensor:
    """The angles of `count` Chebyshev nodes, in order of ascending λ."""
    steps = torch.arange(count, dtype=torch.float64, device=float64_device(device) or "cpu")
    return (count - 0.5 - steps) * (math.pi / count)


@constant
def _unit_nodes(count: int, device: torch.device | None) -> Tensor:
    return (_angles(count, device).cos() + 1) / 2


@constant
def _cosines(count: int, degree: int, device: torch.device) -> Tensor:
    orders = torch.arange(degree + 1, dtype=torch.float64, device=device)[:, None]
    return (orders.clamp(max=1) + 1) / count * (orders * _angles(count, device)).cos()


def chebyshev_nodes(count: int, end: Number, device: torch.device | None = None) -> Tensor:
    return _unit_nodes(count, device) * end


@constant
def nodes_and_ends(count: int, device: torch.device | None) -> Tensor:
    """On [0, 1], and just inside it: sin(λ)/λ is smooth, but undefined at the very end."""
    nodes = _unit_nodes(count, device)
    return torch.cat([nodes.new_full((1,), 1e-15), nodes, nodes.new_full((1,), 1 - 1e-15)])


def cosine_transform(samples: Tensor, degree: int) -> Tensor:
    """Chebyshev coefficients from a response at `chebyshev_nodes`."""
    if samples.is_complex():
        return torch.complex(*cosine_transform(split(samples, -1), degree).unbind(-1))
    count, samples = int(samples.size(0)), to_float64(samples)
    if count * degree <= _LARGEST_MATRIX:
        return combine(_cosines(count, degree, samples.device), samples)
    spectrum = torch.fft.rfft(samples.flip(0).movedim(0, -1), 2 * count)
    real, imaginary = torch.view_as_real(spectrum)[..., : degree + 1, :].unbind(-1)
    orders = torch.arange(degree + 1, dtype=torch.float64, device=samples.device)
    turn = orders * (math.pi / (2 * count))
    sums = real * turn.cos() + imaginary * turn.sin()
    return (sums * ((orders.clamp(max=1) + 1) / count)).movedim(-1, 0)


def project(
    response: Callable[[Tensor], Tensor],
    degree: int,
    end: Number,
    device: torch.device | None,
    is_exact: bool,
) -> Tensor:
    """A response's Chebyshev series on `[0, end]`. `is_exact` says that it is of that degree."""
    count = degree + 1 if is_exact else max(512, 8 * degree)
    return cosine_transform(response(chebyshev_nodes(count, end, device)), degree)


def padded(coefficients: Tensor, degree: int) -> Tensor:
    zeros = coefficients.new_zeros(degree + 1 - len(coefficients), *coefficients.shape[1:])
    return torch.cat([coefficients, zeros]) if len(zeros) else coefficients


def chebyshev_expansion(coefficients: Tensor, end: Number, real: bool = False) -> Expansion:
    recurrence = chebyshev(int(coefficients.size(0)) - 1)
    return Expansion(recurrence, coefficients, 2 / end, -1.0, real=real, converted=True)


def dual_frame(bank: Expansion, end: Number, precision: float) -> Expansion:
    """`conj(p_b) / Σ |p|²`, at the degree where their series fall below `precision`."""
    coefficients, least = bank.as_bank(), max(256, 4 * len(bank.recurrence))
    for count in (least, 4 * least, 16 * least):
        points = chebyshev_nodes(count, end, coefficients.device)
        responses = bank._replace(coefficients=coefficients).response(points)
        dual = cosine_transform(
            responses.conj() / (responses * responses.conj()).sum(1, True), count - 1
        )
        sizes = dual.detach().abs().flatten(1).amax(1)
        # The transform's own rounding sets a floor just above float64's.
        needed = (~(sizes <= max(precision / 8, 1e-13) * sizes.max())).nonzero()
        if len(needed) and int(needed[-1]) < count // 2:
            return chebyshev_expansion(dual[: int(needed[-1]) + 1], end, True)._replace(merges=True)
    raise ValueError(
        "The filters all vanish, or nearly, at some λ, so their outputs do not determine the "
        "signal. Add one that covers the gap, or use filters.Wavelets."
    )
