"""One round of a block iteration: a Chebyshev filter, applied as a correction to each vector."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.evaluate.recurrence import Step, clenshaw
from pyg_spectral.evaluate.sweeps import recycling_step
from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.dense import linear, weight_gradient
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.update import Update
from pyg_spectral.solvers.inverse import Inverse

# How far float32 products may favour one mode over another, before rounding loses the other.
LOG_IMBALANCE = math.log(1e5)


class Progress(NamedTuple):
    values: ndarray
    errors: ndarray  # the lengths of the residuals
    needed: int  # how many columns have to converge
    goal: float

    @property
    def worst(self) -> float:
        return float(self.errors[: self.needed].max())

    @property
    def cut(self) -> float:
        return float(self.values[self.needed - 1])

    @property
    def done(self) -> int:
        return int((self.errors > self.goal).argmax())


class Plan(NamedTuple):
    cost: float  # of all the rounds that are left
    shift: float | None  # None for a polynomial in L itself
    degree: int
    edge: float  # eigenvalues from here on are damped


def growth(value: float, edge: float, high: float, shift: float | None) -> float:
    """The logarithm of what each degree multiplies an eigenvector by, up to `high`."""
    width = max(high - edge, 0.01) if shift is None else value - shift
    return math.acosh(max(abs(1 + 2 * (edge - value) / width), 1.0)) + 1e-12


def correct(
    matrix: Matrix | Inverse,
    high: float,
    plan: Plan,
    vectors: Tensor,
    residuals: Tensor,
    now: Progress,
) -> None:
    """`x ← T(Z) x / T(z)`, where `Z x = z x + s`, as `x` plus a polynomial of `Z` times `s`.

    The rounding error then shrinks with the residual, so float32 products, and solves
    with an unstable factor, still reach float64's accuracy.
    """
    (_, shift, degree, edge), first = plan, now.done // 8 * 8
    values, rest = now.values[first:], residuals[:, first:]
    if shift is None:
        points, centre, radius = values, (high + edge) / 2, (high - edge) / 2
        lengths, step = (
            now.errors[first:].clip(min=1e-300),
            _product_step(matrix, high, plan, vectors, now),
        )
        rest = torch.div(rest, torch.from_numpy(lengths), out=rest)
        rest = empty(torch.empty(0, dtype=torch.float32), *rest.shape).copy_(rest)
    else:
        # A root of T at z = 0 removes the highest modes, which weigh most in a residual.
        root, points = math.cos(math.pi / 2 / degree), 1 / (values - shift)
        radius, step = 1 / ((edge - shift) * (1 + root)), recycling_step(matrix, False)
        centre, lengths, rest = root * radius, -points, rest.contiguous()
        matrix.step(rest, Update(), False, rest)
    at_points = np.polynomial.chebyshev.chebvander((points - centre) / radius, degree).T
    at_points[:, : now.done - first] = 0
    at_points[-1, : now.done - first] = 1
    # (T_d(t) − T_d(θ)) / (t − θ) = U_{d−1}(t) + 2 Σ_{j<d−1} T_{d−1−j}(θ) U_j(t)
    scale = np.copysign(abs(at_points[-1]).clip(min=1), at_points[-1])
    shares = 2 * at_points[-2::-1] / scale
    shares[-1] /= 2
    rows = torch.from_numpy(np.ascontiguousarray(shares)).to(rest.dtype).unbind()
    second_kind = [(2 / radius, -2 * centre / radius, -1.0)] * (degree - 1)
    top = torch.mul(rest, rows[-1], out=empty(rest, *rest.shape))
    out = clenshaw(step, second_kind, lambda j: (rest, rows[j]) if j < degree - 1 else (top, None))
    if (at_points[-1] != scale).any():  # where the edge lies within the block
        vectors[:, first:] *= torch.from_numpy(at_points[-1] / scale)
    out = out if shift is not None else residuals[:, first:].copy_(out)
    vectors[:, first:].addcmul_(out, torch.from_numpy(lengths / radius))


def _product_step(
    matrix: Matrix | Inverse, high: float, plan: Plan, vectors: Tensor, now: Progress
) -> Step:
    """One that removes the converged vectors now and then, before they outgrow the others."""
    plain, calls = recycling_step(matrix, False), count(1)
    lowest, slowest = (growth(v, plan.edge, high, None) for v in (now.values[0], now.cut))
    period = max(1, int(LOG_IMBALANCE / (lowest - slowest + 1e-12)))
    if now.done == 0 or period >= plan.degree:
        return plain
    converged = vectors[:, : now.done].float()

    def step(x: Tensor, update: Update) -> Tensor:
        out = plain(x, update)
        for term in (x, out) if next(calls) % period == 0 else ():
            linear(converged, -weight_gradient(term, converged), term, term)
        return out

    return step
