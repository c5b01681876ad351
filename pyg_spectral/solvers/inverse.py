"""The inverse of a shifted symmetric matrix, by a sparse factorisation of known cost.

Python handles Ctrl-C only between compiled calls. So each loop whose work grows with the factor
runs in pieces of bounded size, and only single passes over the matrix run in one call.
"""

import math
from itertools import pairwise

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.jobs import LANES
from pyg_spectral.kernels.cpu.launch import jitted, launch
from pyg_spectral.kernels.update import Update

ENTRIES_OF_A_PIECE = 1 << 23  # A thread visits this many in some hundredths of a second.


class Inverse:
    """`(M − shift·I)⁻¹` in float64. It allocates its factor at the first `factorise`."""

    def __init__(self, matrix: scipy.sparse.csr_array, order: np.ndarray) -> None:
        self._matrix = (*_pattern(matrix), matrix.data)
        self._order, self._parent, counts = _elimination_tree(self._matrix[:2], order)
        self._starts = np.concatenate([[0], counts.cumsum()])
        self._ranges = _column_ranges(self._starts)
        self.entries, self.products = int(self._starts[-1]), float(counts @ (counts / 2))
        self.shift = math.nan  # NaN unless the factor is complete
        self.below: int | None = None
        self._work = torch.empty(0, dtype=torch.float64)
        self._factor: tuple[np.ndarray, ...] = ()

    @property
    def bytes(self) -> int:
        """The factor's, and those of scratch."""
        return 12 * self.entries + 8 * LANES * len(self._order) * (1 + torch.get_num_threads())

    def factorise(self, shift: float) -> int | None:
        """Return how many eigenvalues lie below the shift, by Sylvester's law, unless singular."""
        self.shift, self.below, n = math.nan, None, len(self._order)
        if not self._factor:
            rows, values = np.empty(self.entries, np.int32), np.empty(self.entries)
            self._factor = self._starts, rows, values, np.empty(n)
        scratch, ends = self._scratch(1)[0].zero_().numpy(), self._starts.copy()
        state = scratch, ends, np.full(n, -1, np.int32), np.empty(n + 1, np.int32)
        tree, position = (self._order, _places(self._order), self._parent), (0, -1)
        while position[0] < n:
            position = jitted("factors.factorise")(
                self._matrix, float(shift), tree, self._factor, state, position, ENTRIES_OF_A_PIECE
            )
        for first, stop in self._ranges:
            jitted("factors.pad_columns")(self._factor, ends, self._parent, first, stop)
        pivots = self._factor[-1]
        regular = np.isfinite(pivots).all() and pivots.all()
        self.shift, self.below = shift, int((pivots < 0).sum()) if regular else None
        return self.below

    def step(
        self, x: Tensor, update: Update, transposed: bool, out: Tensor | None = None
    ) -> Tensor:
        """As `Matrix.step`. A term has a coefficient for each column, and `out` may be `x`."""
        if math.isnan(self.shift):  # The loop would follow row numbers that were never written.
            raise RuntimeError("The matrix has not been factorised, or that was interrupted.")
        a, b, c, previous, term, coefficient = update[:6]
        (nodes, width), out = x.shape, empty(x, *x.shape) if out is None else out
        threads = min(-(-width // LANES), torch.get_num_threads())
        starts, rows, values, pivots = self._factor
        job = jobs.Solve(
            tasks=threads,
            order=self._order.ctypes.data,
            starts=starts.ctypes.data,
            rows=rows.ctypes.data,
            values=values.ctypes.data,
            pivots=pivots.ctypes.data,
            x=x.data_ptr(),
            out=out.data_ptr(),
            previous=previous.data_ptr() if previous is not None and c else 0,
            term=0 if term is None else term.data_ptr(),
            coefficient=0 if coefficient is None else coefficient.data_ptr(),
            scratch=self._scratch(threads).data_ptr(),
            nodes=nodes,
            width=width,
            a=a,
            b=b,
            c=c,
        )
        # A piece gives each thread several whole solves, or else a part of one.
        solves = ENTRIES_OF_A_PIECE // (2 * (self.entries + LANES * nodes) + 1)
        forward = [(*part, 0, 0) for part in self._ranges]
        back = [(0, 0, *part) for part in reversed(self._ranges)]
        parts = [(0, nodes, 0, nodes)] if solves else forward + back
        columns = LANES * max(threads * max(solves, 1), 1)
        for first in range(0, width, columns):
            job.first_column, job.stop_column = first, min(first + columns, width)
            for part in parts:
                job.forward_first, job.forward_stop, job.back_first, job.back_stop = part
                job.next_task = 0
                launch(job)
        return out

    def _scratch(self, threads: int) -> Tensor:
        if len(self._work) < threads:
            self._work = empty(self._work, threads, len(self._order), LANES)
        return self._work


def sparse_order(matrix: scipy.sparse.csr_array, prices: tuple, budget: float) -> np.ndarray | None:
    """An order for `Inverse`, unless using it would cost more than the budget."""
    if matrix.shape[0] >= 2**30:
        return None
    order, graph, progress = jitted("ordering.start_minimum_degree")(*_pattern(matrix))
    complete = too_costly = False
    while not (complete or too_costly):
        complete, too_costly, progress = jitted("ordering.minimum_degree")(
            graph, progress, prices, float(budget), ENTRIES_OF_A_PIECE
        )
    return None if too_costly else order


def _elimination_tree(pattern: tuple, order: np.ndarray) -> tuple[np.ndarray, ...]:
    """That order with each subtree contiguous, and in it each node's parent and column count."""
    n, place, row = len(order), _places(order), 0
    parent, count, met_by = np.empty(n, np.int32), np.empty(n, np.int64), np.empty(n, np.int32)
    while row < n:
        row = jitted("ordering.elimination_tree")(
            pattern, order, place, (parent, count, met_by), row, ENTRIES_OF_A_PIECE
        )
    return jitted("ordering.postorder")(order, parent, count)


def _column_ranges(starts: np.ndarray) -> list[tuple[int, int]]:
    """The factor's columns, cut into pieces. A column counts as `LANES` more than its entries."""
    work = starts + LANES * np.arange(len(starts))
    cuts = work.searchsorted(np.arange(0, work[-1], ENTRIES_OF_A_PIECE))
    return list(pairwise(sorted({*cuts.tolist(), len(starts) - 1})))


def _places(order: np.ndarray) -> np.ndarray:
    place = np.empty_like(order)
    place[order] = np.arange(len(order), dtype=order.dtype)
    return place


def _pattern(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Always in these types, so that each loop is compiled once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
