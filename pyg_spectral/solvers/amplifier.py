"""The choice of a block iteration's filter: a polynomial in `L`, or in `(L − shift·I)⁻¹`.

The first is slow where low eigenvalues crowd, as on roads. The second needs a factorisation,
which is dense on social graphs. Estimated costs choose between them, never a clock, so that a
solve repeats.
"""

import math

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.kernels.update import Update
from pyg_spectral.solvers.components import kernel_matrix
from pyg_spectral.solvers.correction import LOG_IMBALANCE, Plan, Progress, correct, growth
from pyg_spectral.solvers.inverse import Inverse, sparse_order

EQUAL = 4e-14  # the accuracy of eigenvalues, as a share of the spectral bound
# Nanoseconds for each column: a product's entry, a solve's entry and node, and a round's node.
_PRODUCT, _SOLVE, _SOLVE_NODE, _ROUND = 0.04, 0.1, 1.5, 6.0
# Nanoseconds to factorise an entry and a multiplication, and a penalty for ordering in vain.
_FACTOR, _MULTIPLY, _ORDER = 15.0, 0.08, 80.0
_USUAL_PRODUCTS, _USUAL_SOLVES, _MOST_PRODUCTS, _MOST_SOLVES = 700, 24, 400, 16
_LOG_INVERSE_IMBALANCE, _LOG_GROWTH = math.log(1e9), math.log(1e20)  # for float64, and overflow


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
        return self._inverse.step(block, Update(1e-9), False, block)  # so that no column grows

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
        correct(self._inverse or self._single, self.high, plan, vectors, residuals, now)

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
        return growth(value, edge, self.high, shift)

    def _plan(self, now: Progress, shift: float | None) -> Plan:
        edge, first = self._edge(now, shift), now.values[now.done]
        if shift is not None and shift >= first:
            return Plan(math.inf, shift, 1, edge)
        if shift is None:  # a degree that only doubles cannot be surprised by a lower eigenvalue
            lowest = max(self.low, first - 2 * now.errors[now.done]) if self._degree else self.low
            imbalance, most = LOG_IMBALANCE, _MOST_PRODUCTS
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


def _log_cosh(x: float) -> float:
    return x - math.log(2) if x > 20 else math.log1p(2 * math.sinh(x / 2) ** 2)
