"""The filter of a block iteration: a Chebyshev polynomial in `L`, or in `(L − shift·I)⁻¹`.

The first is slow where low eigenvalues crowd, as on roads. The second needs a factorisation,
which is dense on social graphs. Estimated costs choose between them, never a clock, so that a
solve repeats.
"""

import math
from itertools import count
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.evaluate.recurrence import Step, clenshaw
from pyg_spectral.evaluate.sweeps import recycling_step
from pyg_spectral.fourier.components import kernel_matrix
from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu.inverse import Inverse, sparse_order
from pyg_spectral.kernels.dense import linear, weight_gradient
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.kernels.update import Update

EQUAL = 4e-14  # the accuracy of eigenvalues, as a share of the spectral bound
# Nanoseconds for each column: a product's entry, a solve's entry and node, and a round's node.
_PRODUCT, _SOLVE, _SOLVE_NODE, _ROUND = 0.04, 0.1, 1.5, 6.0
# Nanoseconds to factorise an entry and a multiplication, and a penalty for ordering in vain.
_FACTOR, _MULTIPLY, _ORDER = 15.0, 0.08, 16.0
_USUAL_PRODUCTS, _USUAL_SOLVES, _MOST_PRODUCTS, _MOST_SOLVES = 700, 24, 400, 16
# How far a round may favour one mode over another, before rounding loses the other.
_LOG_IMBALANCE, _LOG_INVERSE_IMBALANCE, _LOG_GROWTH = math.log(1e5), math.log(1e9), math.log(1e20)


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


class Amplifier:
    """For `laplacian / bound`, whose spectrum lies in `[low, high]`."""

    def __init__(
        self, laplacian: scipy.sparse.csr_array, bound: float, low: float, high: float
    ) -> None:
        self.matrix = kernel_matrix(laplacian, bound)
        laplacian.data /= bound
        self.laplacian, self.low, self.high, self.nodes = laplacian, low, high, laplacian.shape[0]
        self._single = Matrix(self.matrix.pattern, torch.from_numpy(laplacian.data).float())
        self._inverse: Inverse | None = None
        self._spent = self._tried = 0.0

    def start(self, random: Tensor, reserved: float) -> Tensor:
        """A new block. The iteration needs `reserved` bytes besides a factor's."""
        self._size, self._reserved = random.size(1), reserved
        self._margin, self._degree, self._hoped = 0.02, 0, math.inf
        self._consider_inverse(_USUAL_PRODUCTS * self._step_cost(None), 0.0)
        block = empty(torch.empty(0, dtype=torch.float64), *random.shape).copy_(random)
        if self._inverse is None:
            return block
        if self._inverse.below != 0 and self._inverse.factorise(-1e-9) != 0:
            self._move(self.low - 4e-9, self.low, np.empty(0))
        self.low = max(self.low, self._inverse.shift) if self.low < 0 else self.low
        return self._inverse.step(block, Update(), False, block)

    def is_stuck(self, now: Progress) -> bool:
        """Whether eigenvalues that no polynomial tells apart reach beyond the block."""
        crowded = self._inverse is None and self._edge(now, None) > now.values[-1]
        if not (crowded and now.worst > self._hoped):
            return False
        self._margin /= 30  # they are close, but not equal
        return self._margin * (now.values[-1] - self.low) < 1e-6

    def amplify(self, vectors: Tensor, residuals: Tensor, now: Progress) -> None:
        """Filter the vectors that have not converged, in place."""
        plan = self._plan(now, None)
        # What has been spent bounds the search, since a repeated eigenvalue looks endless.
        most = 2 * _USUAL_PRODUCTS * self._step_cost(None) + 6 * self._spent
        self._consider_inverse(min(plan.cost, most), plan.cost)
        if self._inverse is not None:
            plan = self._best_shift(now)
        self._spent += plan.degree * self._step_cost(plan.shift) + self._round_cost()
        gain = _log_cosh(plan.degree * self._growth(now.cut, plan.edge, plan.shift))
        raised = plan.edge > now.values[-1]
        self._degree, self._hoped = (
            plan.degree,
            now.worst * math.exp(-min(gain / 3, 2)) if raised else math.inf,
        )
        self._apply(plan, vectors, residuals, now)

    def _step_cost(self, shift: float | None) -> float:
        if shift is None or self._inverse is None:
            return _PRODUCT * self._size * (self.laplacian.nnz + 4 * self.nodes)
        return self._size * (_SOLVE * self._inverse.entries + _SOLVE_NODE * self.nodes)

    def _round_cost(self) -> float:
        return _ROUND * self.nodes * self._size * (1 + self._size / 100) + 5 * self._step_cost(None)

    def _consider_inverse(self, budget: float, without: float) -> None:
        """Switch to it if that costs less than the budget. Going on `without` may cost more."""
        if self._inverse is not None or budget < 2 * self._tried:
            return
        self._tried, solves = budget, _USUAL_SOLVES * self._size
        prices = _ORDER, 2 * _FACTOR + solves * _SOLVE, 2 * _MULTIPLY
        budget -= solves * _SOLVE_NODE * self.nodes
        order = sparse_order(self.laplacian, prices, budget) if budget > 0 else None
        if order is None:
            return
        inverse = Inverse(self.laplacian, order)
        cost = prices[1] * inverse.entries + prices[2] * inverse.products
        what = f"The eigenvalues of a component with {self.nodes:,} nodes crowd, and factorising it"
        try:
            fix = "Choose a smaller k, or a polynomial filter, which needs no basis."
            require_memory(inverse.bytes + self._reserved, what, fix)
            self._inverse = inverse if cost < 2 * budget else None
        except MemoryError:
            if without > 30 * (cost + self._tried - budget):
                raise

    def _edge(self, now: Progress, shift: float | None) -> float:
        """The block's last value, unless that repeats a needed one, which would then not grow."""
        if shift is not None:
            return max(now.values[-1], now.cut + 0.02 * (now.cut - shift))
        return min(
            max(now.values[-1], now.cut + self._margin * (now.cut - self.low)), self.high - 0.01
        )

    def _growth(self, value: float, edge: float, shift: float | None) -> float:
        """The logarithm of what each degree multiplies an eigenvector by."""
        width = max(self.high - edge, 0.01) if shift is None else value - shift
        return math.acosh(max(abs(1 + 2 * (edge - value) / width), 1.0)) + 1e-12

    def _plan(self, now: Progress, shift: float | None) -> Plan:
        edge, first = self._edge(now, shift), now.values[now.done]
        if shift is not None and shift >= first:
            return Plan(math.inf, shift, 1, edge)
        if shift is None:  # a degree that only doubles cannot be surprised by a lower eigenvalue
            lowest = max(self.low, first - 2 * now.errors[now.done]) if self._degree else self.low
            imbalance, most = _LOG_IMBALANCE, _MOST_PRODUCTS
        else:
            lowest = max(self.low, first - 2 * now.errors[now.done], shift + (first - shift) / 10)
            lowest = min(
                lowest, *now.values[: now.done], first, key=lambda value: abs(value - shift)
            )
            imbalance, most = _LOG_INVERSE_IMBALANCE, _MOST_SOLVES
        fastest, slowest = (self._growth(value, edge, shift) for value in (lowest, now.cut))

        def highest(fastest: float) -> float:
            return min(_LOG_GROWTH / fastest, imbalance / (abs(fastest - slowest) + 1e-12))

        most, left = int(max(1, min(most, highest(fastest)))), math.log(4 * now.worst / now.goal)
        rate = self._growth(now.cut, now.values[-1] + EQUAL, shift)
        rounds = left / _log_cosh(most * rate)
        cost = rounds * most * self._step_cost(shift) + math.ceil(rounds) * self._round_cost()
        if shift is None:
            most = min(
                most, max(2 * self._degree, int(highest(self._growth(self.low, edge, None))), 1)
            )
        return Plan(cost, shift, min(math.ceil(left / slowest), most), edge)

    def _best_shift(self, now: Progress) -> Plan:
        """Keep the shift, or factorise just below the first vector, or the first unfinished one."""
        inverse, values = self._inverse, now.values
        assert inverse is not None
        again = _FACTOR * (inverse.entries + 4 * self.nodes) + _MULTIPLY * inverse.products
        options = (
            []
            if inverse.below is None
            else [(self._plan(now, inverse.shift).cost, inverse.shift, 0.0)]
        )
        for first in (0, now.done):
            reach = max(0.08 * (values[-1] - values[first]), 2 * EQUAL)
            shift = max(values[first] - max(reach, 2 * now.errors[first]), self.low - reach)
            options.append((self._plan(now, shift).cost + again, shift, values[first]))
        _, shift, nearest = min(options)
        if shift != inverse.shift:
            self._move(shift, nearest, values)
        return self._plan(now, inverse.shift)

    def _move(self, shift: float, nearest: float, values: ndarray) -> None:
        """Factorise at a shift, or so far down from it that no eigenvalue below is unknown."""
        assert self._inverse is not None
        while self._inverse.factorise(shift) != np.count_nonzero(values < shift):
            shift = nearest - 4 * (nearest - shift)

    def _apply(self, plan: Plan, vectors: Tensor, residuals: Tensor, now: Progress) -> None:
        """`x ← T(Z) x / T(z)`, where `Z x = z x + s`, as `x` plus a polynomial of `Z` times `s`.

        The rounding error then shrinks with the residual, so float32 products, and solves
        with an unstable factor, still reach float64's accuracy.
        """
        (_, shift, degree, edge), first = plan, now.done // 8 * 8
        values, rest = now.values[first:], residuals[:, first:]
        if shift is None:
            points, centre, radius = values, (self.high + edge) / 2, (self.high - edge) / 2
            lengths, step = (
                now.errors[first:].clip(min=1e-300),
                self._product_step(plan, vectors, now),
            )
            rest = torch.div(rest, torch.from_numpy(lengths), out=rest)
            rest = empty(torch.empty(0, dtype=torch.float32), *rest.shape).copy_(rest)
        else:
            assert self._inverse is not None
            # A root of T at z = 0 removes the highest modes, which weigh most in a residual.
            root, points = math.cos(math.pi / 2 / degree), 1 / (values - shift)
            radius, step = 1 / ((edge - shift) * (1 + root)), recycling_step(self._inverse, False)
            centre, lengths, rest = root * radius, -points, rest.contiguous()
            self._inverse.step(rest, Update(), False, rest)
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
        out = clenshaw(
            step, second_kind, lambda j: (rest, rows[j]) if j < degree - 1 else (top, None)
        )
        if (at_points[-1] != scale).any():  # where the edge lies within the block
            vectors[:, first:] *= torch.from_numpy(at_points[-1] / scale)
        out = out if shift is not None else residuals[:, first:].copy_(out)
        vectors[:, first:].addcmul_(out, torch.from_numpy(lengths / radius))

    def _product_step(self, plan: Plan, vectors: Tensor, now: Progress) -> Step:
        """One that removes the converged vectors now and then, before they outgrow the others."""
        plain, calls = recycling_step(self._single, False), count(1)
        lowest, slowest = (self._growth(v, plan.edge, None) for v in (now.values[0], now.cut))
        period = max(1, int(_LOG_IMBALANCE / (lowest - slowest + 1e-12)))
        if now.done == 0 or period >= plan.degree:
            return plain
        converged = vectors[:, : now.done].float()

        def step(x: Tensor, update: Update) -> Tensor:
            out = plain(x, update)
            for term in (x, out) if next(calls) % period == 0 else ():
                linear(converged, -weight_gradient(term, converged), term, term)
            return out

        return step


def _log_cosh(x: float) -> float:
    return x - math.log(2) if x > 20 else math.log1p(2 * math.sinh(x / 2) ** 2)
