"""The filter of a block iteration: a Chebyshev polynomial in `L`, or in `(L − shift·I)⁻¹`.

The first is slow where low eigenvalues crowd, as on roads. The second needs a factorisation,
which is dense on social graphs. Estimated costs choose between them, never a clock, so that a
solve repeats.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.evaluate.recurrence import clenshaw
from pyg_spectral.evaluate.sweeps import recycling_step
from pyg_spectral.fourier.components import kernel_matrix
from pyg_spectral.fourier.eigenspaces import EQUAL
from pyg_spectral.kernels.cpu.inverse import Inverse, sparse_order
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.kernels.update import Update

# Nanoseconds for each column: a product's entry, a solve's entry and node, and a round's node.
_PRODUCT, _SOLVE, _SOLVE_NODE, _ROUND = 0.04, 0.15, 2.5, 15.0
# Nanoseconds to order a list entry, and to factorise an entry and a multiplication.
_ORDER, _FACTOR, _MULTIPLY = 8.0, 15.0, 0.15
_USUAL_PRODUCTS, _USUAL_SOLVES = 400, 24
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
    def done(self) -> int:
        return int((self.errors > self.goal).argmax())


class Plan(NamedTuple):
    cost: float  # of all the rounds that are left
    shift: float | None  # None for a polynomial in L itself
    degree: int
    edge: float  # eigenvalues from here on are damped


class Amplifier:
    """For a Laplacian that is scaled so that its spectrum `[low, high]` reaches 1 at most."""

    def __init__(self, laplacian: scipy.sparse.csr_array, low: float, high: float) -> None:
        self.laplacian, self.low, self.high, self.nodes = laplacian, low, high, laplacian.shape[0]
        self.matrix = kernel_matrix(laplacian, torch.float64)
        self._single = Matrix(self.matrix.pattern, torch.from_numpy(laplacian.data).float())
        self._inverse: Inverse | None = None
        self._size = self._below = 0
        self._spent = self._tried = self._reserved = 0.0

    def start(self, block: Tensor, reserved: float) -> Tensor:
        """Take a new random block. The iteration needs `reserved` bytes besides a factor's."""
        self._size, self._reserved = block.size(1), reserved
        if self.laplacian.nnz < 32 * self.nodes:
            self._consider_inverse(_USUAL_PRODUCTS * self._step_cost(None), 0.0)
        if self._inverse is None:
            return block.double()
        if self._below or math.isnan(self._inverse.shift):
            self._move(self.low - 1e-9, self.low, np.empty(0))
        block = block.double()
        return self._inverse.step(block, Update(), False, block)

    def is_stuck(self, last: Progress, now: Progress) -> bool:
        """Whether eigenvalues that no polynomial tells apart reach beyond the block."""
        top, height = now.values[-1], now.values[-1] - self.low
        settled = last.values[-1] - top < 0.01 * height and now.worst > 0.3 * last.worst
        return self._inverse is None and settled and self._edge(now, None) > top

    def amplify(self, vectors: Tensor, residuals: Tensor, now: Progress) -> None:
        """Filter the vectors that have not converged, in place."""
        plan = self._plan(now, None)
        # What has been spent bounds the search, since a repeated eigenvalue looks endless.
        usual = _USUAL_PRODUCTS * self._step_cost(None)
        self._consider_inverse(min(plan.cost, max(usual, 4 * self._spent)), plan.cost)
        if self._inverse is not None:
            plan = self._best_shift(now)
        self._spent += plan.degree * self._step_cost(plan.shift) + self._round_cost()
        self._apply(plan, vectors, residuals, now)

    def _step_cost(self, shift: float | None) -> float:
        if shift is None or self._inverse is None:
            return _PRODUCT * self._size * (self.laplacian.nnz + 4 * self.nodes)
        return self._size * (_SOLVE * self._inverse.entries + _SOLVE_NODE * self.nodes)

    def _round_cost(self) -> float:
        return _ROUND * self.nodes * self._size * (1 + self._size / 100) + 5 * self._step_cost(None)

    def _consider_inverse(self, budget: float, without: float) -> None:
        """Switch to it if that costs less than the budget. Going on `without` may cost more."""
        if self._inverse is not None or budget < 3 * self._tried:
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
            if without > 30 * self._tried:
                raise

    def _edge(self, now: Progress, shift: float | None) -> float:
        """The block's last value, unless that repeats a needed one, which would then not grow."""
        top, cut = now.values[-1], now.values[now.needed - 1]
        if shift is not None:
            return max(top, cut + 0.02 * (cut - shift))
        margin = 0.02 * (top - self.low)
        return min(top + margin * (top - cut < min(margin, 1e-4)), self.high - 0.01)

    def _growth(self, values: ndarray, edge: float, shift: float | None) -> ndarray:
        """The logarithm of what each degree multiplies these eigenvectors by."""
        if shift is None:
            beyond = (edge - values) / (self.high - min(edge, self.high - 0.01))
        else:
            beyond = (edge - values) / (values - shift)
        return np.arccosh(abs(1 + 2 * beyond).clip(min=1)) + 1e-12

    def _plan(self, now: Progress, shift: float | None) -> Plan:
        edge, cut, left = (
            self._edge(now, shift),
            now.values[now.needed - 1 : now.needed],
            math.log(4 * now.worst / now.goal),
        )
        if shift is not None and shift >= now.values[now.done]:
            return Plan(math.inf, shift, 1, edge)
        slowest = self._growth(cut, edge, shift)[0]
        if shift is None:
            fastest, imbalance, most = (
                self._growth(np.array([self.low]), edge, None)[0],
                _LOG_IMBALANCE,
                400,
            )
        else:
            fastest, imbalance, most = (
                self._growth(now.values, edge, shift).max(),
                _LOG_INVERSE_IMBALANCE,
                16,
            )
        most = int(
            max(1, min(most, _LOG_GROWTH / fastest, imbalance / (fastest - slowest + 1e-12)))
        )
        steps = math.ceil(left / slowest)
        degree = min(steps, most)
        steps = left / self._growth(cut, now.values[-1] + EQUAL, shift)[0]
        cost = steps * self._step_cost(shift) + math.ceil(steps / most) * self._round_cost()
        return Plan(cost, shift, degree, edge)

    def _best_shift(self, now: Progress) -> Plan:
        """Keep the shift, or factorise just below the first vector, or the first unfinished one."""
        inverse, values = self._inverse, now.values
        assert inverse is not None
        again = _FACTOR * (inverse.entries + 4 * self.nodes) + _MULTIPLY * inverse.products
        best = (
            Plan(math.inf, None, 0, 0)
            if math.isnan(inverse.shift)
            else self._plan(now, inverse.shift)
        )
        for first in (0, now.done):
            reach = max(0.08 * (values[-1] - values[first]), 2 * EQUAL)
            shift = max(values[first] - max(reach, 2 * now.errors[first]), self.low - reach)
            plan = self._plan(now, shift)
            if plan.cost + again < best.cost:
                best, nearest = plan._replace(cost=plan.cost + again), values[first]
        if best.shift is not None and best.shift != inverse.shift:
            self._move(best.shift, nearest, values)
        return self._plan(now, inverse.shift)

    def _move(self, shift: float, nearest: float, values: ndarray) -> None:
        """Factorise at a shift, or so far down from it that no eigenvalue below is unknown."""
        assert self._inverse is not None
        while (below := self._inverse.factorise(shift)) != np.count_nonzero(values < shift):
            shift = nearest - 4 * (nearest - shift)
        self._below = below or 0

    def _apply(self, plan: Plan, vectors: Tensor, residuals: Tensor, now: Progress) -> None:
        """`x ← T(Z) x / T(z)`, where `Z x = z x + s`, as `x` plus a polynomial of `Z` times `s`.

        The rounding error then shrinks with the residual, so float32 products, and solves
        with an unstable factor, still reach float64's accuracy.
        """
        (_, shift, degree, edge), first = plan, now.done // 8 * 8
        values, lengths = now.values[first:], now.errors[first:].clip(min=1e-300)
        matrix: Matrix | Inverse = self._single
        if shift is None:
            points, (centre, radius) = values, ((self.high + edge) / 2, (self.high - edge) / 2)
            rest = residuals[:, first:].div_(torch.from_numpy(lengths)).float()
        else:
            assert self._inverse is not None
            # A root of T at z = 0 removes the highest modes, which weigh most in a residual.
            matrix, root, points = (
                self._inverse,
                math.cos(math.pi / 2 / degree),
                1 / (values - shift),
            )
            radius = 1 / ((edge - shift) * (1 + root))
            centre, lengths, rest = root * radius, -points, residuals[:, first:].contiguous()
            matrix.step(rest, Update(), False, rest)
        at_points = np.polynomial.chebyshev.chebvander((points - centre) / radius, degree).T
        # (T_d(t) − T_d(θ)) / (t − θ) = U_{d−1}(t) + 2 Σ_{j<d−1} T_{d−1−j}(θ) U_j(t)
        scale = np.copysign(abs(at_points[-1]).clip(min=1), at_points[-1])
        shares = 2 * at_points[-2::-1] / scale
        shares[-1] /= 2
        shares[:, : now.done - first] = 0
        rows = torch.from_numpy(np.ascontiguousarray(shares)).to(rest.dtype).unbind()
        second_kind = [(2 / radius, -2 * centre / radius, -1.0)] * (degree - 1)
        out = clenshaw(recycling_step(matrix, False), second_kind, lambda j: (rest, rows[j]))
        if (abs(at_points[-1, now.done - first :]) < 1).any():
            kept = at_points[-1] / scale
            kept[: now.done - first] = 1
            vectors[:, first:] *= torch.from_numpy(kept)
        vectors[:, first:].addcmul_(out, torch.from_numpy(lengths / radius))
