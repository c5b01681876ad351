"""What a matrix's entries show of its spectrum, without solving for it.

On a constant graph each number is measured once, and is a float. Otherwise it is a tensor, whose
value a compiler or a device may not know yet.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.devices import has_float64, to_float64
from pyg_spectral._torch.handles import from_handle, opaque
from pyg_spectral._torch.modes import is_readable
from pyg_spectral.graph.checks import readable
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.bounds import Bounds, Number, highest
from pyg_spectral.graph.matrix import GraphMatrix, keep
from pyg_spectral.graph.symmetry import scrambled


def limit(matrix: GraphMatrix) -> float:
    """Without negative weights, the spec's own matrix has its spectrum in `[0, limit]`."""
    return matrix.spec.limit() if matrix.edges.mass is None else math.inf


def is_within_limit(matrix: GraphMatrix) -> bool:
    """Whether the spectrum is known to lie in `[0, limit]`, without waiting for a device."""
    if limit(matrix) == math.inf:
        return False
    if matrix.spec.takes_signs or matrix.edges.edge_weight is None:
        return True
    if not matrix.is_constant:
        return has_no_negative_weight(matrix.edges)
    if isinstance(matrix.owner, Tensor):
        return False
    if (found := matrix.kept.get("no negative weight")) is None:
        found = keep(matrix.kept, "no negative weight", has_no_negative_weight(matrix.edges))
    return found


def bounds(matrix: GraphMatrix) -> Bounds:
    if matrix.adjust is not None:
        top = highest(to_float64(matrix.entries(_widest_type(matrix)).diagonal.detach()))
        return Bounds(-1.0, 2 * top + 1, top)
    scale, shift = matrix.scale, matrix.shift
    low, high, diagonal = (scale * number + shift for number in _measured(matrix, "bounds"))
    if not isinstance(scale, Tensor) and scale < 0:
        return Bounds(high, low, high)
    return Bounds(low, high, diagonal)


def condition_number(matrix: GraphMatrix) -> Number:
    """That of the real eigenvectors: 1 if the matrix is symmetric, and infinite if unknown."""
    return _measured(matrix, "condition number")[0]


def growth(matrix: GraphMatrix, steps: int) -> Number:
    """How much Chebyshev's polynomial of degree `steps`, in this matrix, lengthens a signal.

    On a spectrum within [-1, 1], that is at most the condition number.
    """
    if matrix.adjust is not None:
        return math.inf
    return _measured(matrix, "growth", matrix.scale, matrix.shift, float(steps))[0]


def growth_below_zero(matrix: GraphMatrix, steps: int) -> Number:
    """`growth` with `[0, bounds.high]` mapped to [-1, 1], which shows any negative eigenvalue."""
    return _measured(matrix, "growth below zero", float(steps))[0]


def probe(matrix: GraphMatrix, columns: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """A scrambled signal in float64, and a way to multiply it by the matrix that no hook sees."""
    (index, values), nodes = matrix.index_and_values(_widest_type(matrix)), matrix.edges.num_nodes
    values = to_float64(values)
    source, target = index.to(values.device)
    signal = scrambled(nodes * columns, source.device).view(nodes, columns) - 0.5
    weight = values.detach()[:, None]
    return signal.to(weight.dtype), lambda x: torch.zeros_like(x).index_add(
        0, target, weight * x.index_select(0, source)
    )


def _widest_type(matrix: GraphMatrix) -> torch.dtype:
    return torch.float64 if has_float64(matrix.edges.edge_index.device) else torch.float32


def _measured(matrix: GraphMatrix, name: str, *numbers: Any) -> list[Any]:
    """The numbers of that name, which concern the spec's own matrix, before any scale or shift."""
    if not matrix.is_constant:
        return _measure(matrix, name, *numbers)
    if isinstance(matrix.owner, Tensor):
        found = _measured_at_run_time(matrix.unscaled().handle(), name, list(numbers))
        return found.tolist() if is_readable(found) else list(found.unbind())
    key = name, *numbers
    return matrix.kept.get(key) or keep(
        matrix.kept, key, [*map(float, _measure(matrix, name, *numbers))]
    )


def _measure(matrix: GraphMatrix, name: str, *numbers: float) -> list[Any]:
    if name in ("bounds", "condition number"):
        with matrix.checking():
            spec, edges = matrix.spec, matrix.senders_first().for_float64()
            return [*spec.bounds(edges)] if name == "bounds" else [spec.condition_number(edges)]
    if name == "growth below zero":
        high = _measured(matrix, "bounds")[1]
        if not isinstance(high, Tensor) and high == 0:  # The whole spectrum lies below zero.
            return [math.inf]
        numbers = 2 / high, -1.0, *numbers
    scale, shift, steps = numbers
    signal, multiply = probe(matrix.unscaled().affine(scale, shift), 1)
    previous, term = signal, multiply(signal)
    for _ in range(int(steps) - 1):
        previous, term = term, 2 * multiply(term) - previous
    # The signal has no units, so a fixed floor can keep an empty graph from dividing by zero.
    return [(term.norm() / signal.norm().clamp(min=1e-300)).nan_to_num(nan=math.inf)]


@opaque(lambda handle, name, _: handle.new_empty(3 if name == "bounds" else 1, dtype=torch.float64))
def _measured_at_run_time(handle: Tensor, name: str, numbers: list[float]) -> Tensor:
    found = _measured(from_handle(handle), name, *numbers)
    return torch.tensor(found, dtype=torch.float64, device="cpu")


def has_no_negative_weight(edges: Edges) -> bool:
    """True only if the weights can be read without waiting for a device, and none is negative."""
    weight = edges.edge_weight
    return weight is None or (
        weight.is_cpu and is_readable(weight) and not (readable(weight) < 0).any()
    )
