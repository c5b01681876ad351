"""The type in which a polynomial has to run to equal its formula, and the refusal if none will.

Terms can be far larger than their sum: monomials cancel, Chebyshev's polynomials grow off the
real line, and a steep response magnifies the rounding of the matrix. Three tests follow, each
dearer than the last: from the degree alone, from bounds of the spectrum, and on a probe.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type, has_float64
from pyg_spectral._torch.handles import Handle, blank_handle, from_handle, opaque
from pyg_spectral.evaluate.coefficients import Numbers
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import Recurrence, flatten, stepper, stepwise, triples
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.checks import violated
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.symmetry import scrambled
from pyg_spectral.products.sparse import Product

# What each test allows, as a share of the response. The cruder one overestimates more.
_WORST_CASE, _ESTIMATED, _MEASURED = 5e-4, 2e-4, 1e-4
_ROUNDOFF = {torch.float32: 2.0**-24, torch.float64: 2.0**-53}
_CONVERSION = 2.0**-50  # the error of a converted coefficient, beside the largest


def is_safe(expansion: Expansion, dtype: torch.dtype) -> bool:
    """Whether `dtype` suffices, judged by degree and `reach` alone. It does for a `literal` one."""
    degree, room = len(expansion.recurrence), _WORST_CASE / _ROUNDOFF[dtype]
    if expansion.real or expansion.literal or degree == 0:
        return expansion.literal or degree**2 <= room  # Markov's bound on the slope
    if expansion.converted:  # its noise grows with the terms, also if `reach` was too hopeful
        room = _WORST_CASE / _ROUNDOFF[torch.float32]
    reach = expansion.reach  # On the unit disc, T_k grows at most like (1 + √2)^k.
    return reach is not None and (1 + math.sqrt(2)) * reach <= room ** (1 / degree)


def precision(
    matrix: GraphMatrix, expansion: Expansion, dtype: torch.dtype, known: bool, device: torch.device
) -> torch.dtype:
    """`dtype` or float64, for a matrix that is already scaled and shifted.

    `known` says whether the values of the matrix and the coefficients can be read now.
    """
    if is_safe(expansion, dtype):
        return dtype
    if known:
        # Rounding has to stay below an approximation's own tolerance.
        allowed = _ESTIMATED / 10 if expansion.real else _ESTIMATED
        for candidate in dict.fromkeys([dtype, torch.float64] if has_float64(device) else [dtype]):
            if _estimate(matrix, expansion, candidate) <= allowed:
                return candidate
    if not has_float64(device):
        if expansion.coefficients is None:  # a weight for each term, which PyG also runs like this
            return dtype
        raise ValueError(
            f"This polynomial may need float64 on this graph, which {device} lacks. Lower the "
            "degree, or use filters.Chebyshev on an undirected graph and GPR on a directed one."
        )
    if expansion.coefficients is not None and (known or not is_safe(expansion, torch.float64)):
        _check_on_probe(matrix, expansion)
    return torch.float64


def at_precision(product: Product, expansion: Expansion, dtype: torch.dtype) -> Product:
    """`precision` for compiled code, chosen when it runs. The product's matrix is constant."""
    if is_safe(expansion, dtype):
        return product
    recurrence, coefficients = expansion[:2]
    traits = expansion.shift, expansion.reach, expansion.real, expansion.converted
    coefficients = None if coefficients is None else coefficients.detach()
    handle = _precise(product.handle, coefficients, flatten(recurrence), *traits, dtype)
    return Product(handle, product.shape, product.transposed)


@opaque(blank_handle)
def _precise(
    handle: Tensor,
    coefficients: Tensor | None,
    numbers: list[float],
    shift: float,
    reach: float | None,
    real: bool,
    converted: bool,
    dtype: torch.dtype,
) -> Tensor:
    expansion = Expansion(triples(numbers), coefficients, 1.0, shift, reach, real, converted)
    matrix = from_handle(handle)
    needed = precision(matrix, expansion, dtype, True, matrix.pattern.index.device)
    on_kernel: Handle = matrix.matrix(needed)
    return on_kernel


def narrowed(out: Tensor, dtype: torch.dtype) -> Tensor:
    """A result in the type from which `precision` widened it."""
    if out.dtype == dtype:
        return out
    narrow, message = as_type(out, dtype), f"The polynomial's result is too large for {dtype}"
    if narrow.dtype != out.dtype and violated(narrow.isinf() & out.isfinite(), message):
        raise ValueError(
            f"{message}, since the spectrum is complex or lies outside the basis's interval. "
            "Lower the degree, or use filters.GPR, whose terms stay bounded on a directed graph."
        )
    return narrow


def _is_in_raw_powers(expansion: Expansion) -> bool:
    """Whether these are powers of an unbounded λ, whose coefficients each have other units."""
    return expansion.reach is None and expansion.shift == 0 and expansion.coefficients is not None


def _estimate(matrix: GraphMatrix, expansion: Expansion, dtype: torch.dtype) -> float:
    """The rounding error, as a share of the response."""
    degree, low, high, condition = len(expansion.recurrence), -1.0, 1.0, 1.0
    if not expansion.real:
        (low, high), condition = (
            map(float, spectrum.bounds(matrix)[:2]),
            float(spectrum.condition_number(matrix)),
        )
        # An exact lambda_max is below any cheap bound, so see whether the terms really grow.
        beyond = expansion.shift != 0 and max(-low, high) > 1 + 1e-6 and condition < math.inf
        if beyond and spectrum.growth(matrix, 4 * degree) <= 2 * condition:
            low, high = max(low, -1.0), min(high, 1.0)
    coefficients = np.ones((degree + 1, 1))
    if expansion.coefficients is not None:
        coefficients = expansion.as_bank().detach().flatten(1).cpu().double().numpy()
    coefficients = coefficients[:, coefficients.any(0) & np.isfinite(coefficients).all(0)]
    roundoff = _ROUNDOFF[dtype]
    sizes, recurrence, errors = abs(coefficients), tuple(expansion.recurrence), []
    coefficient_errors = roundoff * sizes * np.arange(1, degree + 2)[:, None] ** 0.5
    coefficient_errors[sizes > torch.finfo(dtype).max ** 0.5] = math.inf  # its term could overflow
    coefficient_errors += expansion.converted * _CONVERSION * sizes.max(0)
    with np.errstate(all="ignore"):
        for real, factor in ((True, condition), (False, 1.0))[: 1 + (condition > 1)]:
            values, slopes = _basis(recurrence, low, high, real)
            largest_terms = abs(values).max(1)
            largest_terms[largest_terms > torch.finfo(dtype).max ** 0.5] = (
                math.inf
            )  # its term could overflow
            steepest = abs(slopes.T @ coefficients).max(0)
            errors.append(factor * (largest_terms @ coefficient_errors + roundoff * steepest))
        peak = abs(_basis(recurrence, low, high, True)[0].T @ coefficients).max(0)
        # The spectrum may miss the peak. Then only the filter's own coefficients set a scale.
        scale = 1.0 if expansion.converted and not expansion.real else np.linalg.norm(sizes, axis=0)
        if _is_in_raw_powers(expansion):  # the lowest power rules where the signal is smooth
            power = (sizes > 0).argmax(0)
            scale = sizes[power, np.arange(len(power))] * max(-low, high) ** power
        shares = np.fmin.reduce(errors) / np.minimum(peak, scale)
    return float(shares.max(initial=0.0))  # NaN after an overflow, which passes no test


@lru_cache(maxsize=32)
def _basis(recurrence: Recurrence, low: float, high: float, real: bool) -> tuple[np.ndarray, ...]:
    """Each `P_k` and its slope times the largest `|t|`: on an interval, or the circle around it."""
    circle = np.exp(1j * np.linspace(0, np.pi, 33))
    t = (low + high) / 2 + (high - low) / 2 * (circle.real if real else circle)
    values, slopes = [0 * t, 0 * t + 1], [0 * t, 0 * t]
    for a, b, c in recurrence:
        slopes.append(a * values[-1] + (a * t + b) * slopes[-1] + c * slopes[-2])
        values.append((a * t + b) * values[-1] + c * values[-2])
    return np.array(values[1:]), np.array(slopes[1:]) * max(-low, high)


def _check_on_probe(matrix: GraphMatrix, expansion: Expansion) -> None:
    """Refuse a polynomial whose result, in float64, changes when it is rounded otherwise."""
    exact = expansion.as_bank().detach().double().flatten(1).repeat(1, 2)[:, None]
    signal, multiply = spectrum.probe(matrix, exact.size(2))
    exact = exact.to(signal.device)  # a fixed filter may have stayed on the host
    noise = (2 * scrambled(exact.numel(), exact.device) - 1).view(exact.shape)
    noise = noise * exact.abs().amax(0) * (expansion.converted * _CONVERSION)
    nudged = [(a * (1 + 2.0**-52), b, c) for a, b, c in expansion.recurrence]
    one = stepwise(stepper(multiply), expansion.recurrence, Numbers(exact).mix, signal)
    # Scaling by 0.7 and back changes every rounding, but not the exact result.
    two = stepwise(stepper(multiply), nudged, Numbers((exact + noise) / 0.7).mix, 0.7 * signal)
    gap, size = (torch.unflatten(t.abs(), 1, (2, -1)).sum(1) for t in (one - two, one))
    # The floor is a gain, which has no units. Its cap keeps huge coefficients from excusing errors.
    gains = exact[:1] if _is_in_raw_powers(expansion) else exact
    floor = 1e-3 * gains.abs().amax(0)[:, : size.size(1)].clamp(max=1.0)
    degree = len(expansion.recurrence)
    message = f"This polynomial of degree {degree} cannot be evaluated accurately on this graph"
    # Where the signal stays at the low end of a huge response, nothing outweighs that noise.
    if violated(
        ~(gap <= _MEASURED * (size + floor)) | (noise.abs().max() > _MEASURED / 10), message
    ):
        raise ValueError(
            f"{message}, even in float64: its terms grow far beyond their sum, or overflow. "
            "Lower the degree, or use a basis that suits the spectrum, with 'sym' or 'rw': "
            "filters.Chebyshev on an undirected graph, and filters.GPR on a directed one. "
            "In a Bank, give all members that basis."
        )
