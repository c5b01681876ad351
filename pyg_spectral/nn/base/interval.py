"""The interval on which a filter runs, checked against a graph without computing its spectrum."""

import math

import torch
from torch import Tensor

from pyg_spectral._torch.modes import Mode, is_readable
from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import rounded_up
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.checks import largest, readable
from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.symmetry import ROUNDING, asymmetry_message

_TOO_LOW = "The filter's lambda_max is below the Laplacian's largest eigenvalue"
_NEGATIVE = "Negative weights or entries can give negative eigenvalues, where no series holds"
_FOR_NEGATIVE = (
    "For a mesh, pass Graph.from_data(mesh). Otherwise pass signed=True, or use FourierConv."
)


def check_real_spectrum(matrix: GraphMatrix, user: str) -> Number:
    """Refuse a graph on which no Chebyshev series converges. Return its condition number."""
    condition = spectrum.condition_number(matrix)
    if matrix.violates(condition == math.inf, f"{user} needs a symmetric adjacency"):
        edges = matrix.edges
        weight = None if edges.edge_weight is None else readable(edges.edge_weight)
        weight = weight if weight is None or weight.dim() == 1 else None
        raise ValueError(asymmetry_message(edges._replace(edge_weight=weight), user))
    # Cotangent weights may be negative and do no harm, so there `check_series_holds` measures it.
    unsure = matrix.edges.mass is None and not spectrum.is_within_limit(matrix)
    if unsure and matrix.violates(spectrum.bounds(matrix).low < 0, _NEGATIVE):
        raise ValueError(f"{_NEGATIVE}. {_FOR_NEGATIVE}")
    return condition


def stricter_by(matrix: GraphMatrix, condition: Number, tolerance: float, mode: Mode) -> float:
    """How far below `tolerance` to aim, since `"rw"` magnifies errors by up to `condition`."""
    excess = condition / max(100.0, 1e-3 / tolerance)
    movable = is_known(condition) and matrix.edges.full_degree is None and not mode.recording
    message = "Under 'rw', degrees that differ this much magnify the error of an approximation"
    most = max(1.0, 1e13 * tolerance) if movable else 1.0
    if matrix.violates(excess > most, f"{message}. Use 'sym', or a lower 'tolerance'"):
        fix = (
            f"tolerance={1e-4 / largest(condition):.0e}"
            if largest(condition) < 1e9
            else "milder weights"
        )
        raise ValueError(f"{message}. Use 'sym', or {fix}.")
    return max(1.0, largest(excess)) if movable else 1.0


def interval_end(filter: Filter, matrix: GraphMatrix) -> Number:
    """The end of the interval: the filter's own, or for a function of λ alone, a bound."""
    limit, given = spectrum.limit(matrix), filter.lambda_max
    usual = filter._end if given is not None or filter.lives_on_interval else limit
    if usual >= limit and spectrum.is_within_limit(matrix):
        return usual
    low, high, diagonal = spectrum.bounds(matrix)
    if given is not None:
        if matrix.violates(diagonal > given * (1 + ROUNDING), _TOO_LOW):
            raise ValueError(f"{_TOO_LOW}. {_advice(filter, high)}")
        return given
    if filter.lives_on_interval or (limit < math.inf and not is_known(high)):
        message = f"The filter lives on [0, {usual:g}], which this Laplacian's spectrum may leave"
        bad = high > usual * (1 + ROUNDING)
        bad = bad | (low < 0) if filter.lives_on_interval else bad
        if matrix.violates(bad, message):
            signs = ", as negative weights can take it below 0" if largest(-low) > 0 else ""
            signs = signs if matrix.edges.mass is None else " under a mass"
            raise ValueError(f"{message}{signs}. {_advice(filter, high)}")
        return usual
    if limit < math.inf and largest(high) <= limit * (1 + ROUNDING):
        return limit
    if matrix.edges.full_degree is not None:
        raise ValueError(
            "A sample does not show where the full graph's spectrum ends. Give the filter that "
            "graph's 'lambda_max', such as twice its largest degree."
        )
    # The end moves in steps of 9%, so that it stays put while weights move a little, as their
    # gradient assumes. The zero matrix has no scale, and any interval holds its spectrum.
    high = torch.as_tensor(high, dtype=torch.float64)
    rounded = 2 ** (8 * high.masked_fill(high == 0, 1.0).log2()).ceil().div(8)
    return largest(rounded) if is_known(rounded) else rounded


def check_series_holds(filter: Filter, matrix: GraphMatrix, degree: int) -> None:
    """Refuse eigenvalues beyond a given `lambda_max`, or below 0, where this series diverges."""
    if matrix.edges.mass is not None:
        low, steps = spectrum.bounds(matrix).low, 1 << (4 * degree + 16).bit_length()
        unsure = not is_known(low) or largest(-low) > 0
        if unsure and matrix.violates(
            spectrum.growth_below_zero(matrix, steps) > 2 * spectrum.condition_number(matrix),
            _NEGATIVE,
        ):
            raise ValueError(f"{_NEGATIVE}. {_FOR_NEGATIVE}")
    end = filter.lambda_max
    if end is None:
        return
    if spectrum.is_within_limit(matrix) and end >= spectrum.limit(matrix):
        return
    high = spectrum.bounds(matrix).high
    if is_known(high) and largest(high) <= end:
        return
    # An eigenvalue that four times the degree does not bring out cannot harm the series.
    growth = spectrum.growth(matrix.affine(2 / end, -1.0), 4 * degree + 16)
    room = 2 if matrix.edges.full_degree is None else 10  # a sample's rim is not symmetric
    if matrix.violates(growth > room * spectrum.condition_number(matrix), _TOO_LOW):
        raise ValueError(f"{_TOO_LOW}. {_advice(filter, high)}")


def is_known(number: Number) -> bool:
    return not isinstance(number, Tensor) or is_readable(number)


def _advice(filter: Filter, high: Number) -> str:
    if not filter.lives_on_interval:
        return "Leave it out: this filter takes a bound from the graph."
    bound = rounded_up(largest(high))
    return f"Build the filter with lambda_max={bound}, an upper bound for this graph."
