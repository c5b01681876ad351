"""The inverse of a shifted symmetric matrix, by a sparse factorisation of known cost."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import jitted, launch
from pyg_spectral.kernels.update import Update

LANES = 16  # rows factorised at once, and columns solved at once


class Inverse:
    """`(M − shift·I)⁻¹` in float64. It allocates its factor at the first `factorise`."""

    def __init__(self, matrix: scipy.sparse.csr_array, order: np.ndarray) -> None:
        self._matrix = (*_pattern(matrix), matrix.data)
        self._order, self._parent, counts = jitted("ordering.elimination_tree")(
            *self._matrix[:2], order
        )
        self._starts = np.concatenate([[0], counts.cumsum()])
        self.entries, self.products = int(self._starts[-1]), float(counts @ (counts / 2))
        self.shift = float("nan")
        self.below: int | None = None
        self._work = torch.empty(0, dtype=torch.float64)
        self._factor: tuple[np.ndarray, ...] = ()

    @property
    def bytes(self) -> int:
        """The factor's, and those of scratch."""
        return 12 * self.entries + 8 * LANES * len(self._order) * (1 + torch.get_num_threads())

    def factorise(self, shift: float) -> int | None:
        """Return how many eigenvalues lie below the shift, by Sylvester's law, unless singular."""
        self.shift = shift
        if not self._factor:
            self._factor = self._starts, np.empty(self.entries, np.int32), np.empty(self.entries)
            self._pivots = np.empty(len(self._order))
        scratch = self._scratch(1)[0].zero_().numpy()
        tree = self._order, self._parent
        jitted("factors.factorise")(self._matrix, shift, tree, self._factor, self._pivots, scratch)
        regular = np.isfinite(self._pivots).all() and self._pivots.all()
        self.below = int((self._pivots < 0).sum()) if regular else None
        return self.below

    def step(
        self, x: Tensor, update: Update, transposed: bool, out: Tensor | None = None
    ) -> Tensor:
        """As `Matrix.step`. A term has a coefficient for each column, and `out` may be `x`."""
        a, b, c, previous, term, coefficient = update[:6]
        (nodes, width), out = x.shape, empty(x, *x.shape) if out is None else out
        threads = min(-(-width // LANES), torch.get_num_threads())
        starts, rows, values = self._factor
        job = jobs.Solve(
            tasks=threads,
            order=self._order.ctypes.data,
            starts=starts.ctypes.data,
            rows=rows.ctypes.data,
            values=values.ctypes.data,
            pivots=self._pivots.ctypes.data,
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
    order = jitted("ordering.minimum_degree")(*_pattern(matrix), prices, budget)
    return order if len(order) else None


def _pattern(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Always in these types, so that each loop is compiled once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
