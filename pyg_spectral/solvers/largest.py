"""The largest eigenvalue in size, without its eigenvector."""

from contextlib import suppress
from inspect import signature

import numpy as np
import scipy.sparse
import torch
from scipy.linalg import eigvalsh_tridiagonal
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, eigs

from pyg_spectral.kernels.update import Update
from pyg_spectral.solvers.components import kernel_matrix, spectral_interval

_DENSE_NODES, _DENSE_DIRECTED_NODES, _MOST_DENSE_NODES = 200, 400, 3000
_EXCESS = np.array([1e-7, 1e-6, 1e-5, 3e-5, 7.5e-5])  # bounds that are tried, above the estimate
_RISK = 1e-7  # of a start so nearly orthogonal to the eigenvector that a bound is wrong
# When ARPACK needs a fresh vector, SciPy 1.17 draws it from `rng`. Before, ARPACK seeds itself.
_ARPACK_SEED = {"rng": 0} if "rng" in signature(eigs).parameters else {}


def symmetric_radius(matrix: scipy.sparse.csr_array, definite: bool) -> float:
    """An upper bound within 1e-4, from the Lanczos recurrence.

    Its polynomials `p_j` are orthonormal on the start `v`, so any eigenpair has
    `⟨v, φ⟩² Σ p_j(λ)² ≤ 1`. Beyond their roots they grow, which bounds λ.
    """
    nodes, (low, high) = matrix.shape[0], spectral_interval(matrix, definite)
    bound = max(high, -low)
    if nodes <= _DENSE_NODES or bound == 0:
        return bound and float(
            torch.linalg.eigvalsh(torch.from_numpy(matrix.toarray())).abs().max()
        )
    scaled = kernel_matrix(matrix, bound)  # so the thresholds below are shares of that bound
    vector = torch.from_numpy(np.random.default_rng(0).standard_normal((nodes, 1)))
    vector, previous, dot = vector / vector.norm(), None, vector.new_empty(1)
    diagonal: list[float] = []
    beside = [0.0]
    while True:
        for _ in range(10 + len(diagonal) // 5):
            update = Update(1.0, 0.0, -beside[-1], previous, other=vector, dot=dot)
            previous, vector = vector, scaled.step(vector, update, False, previous)
            diagonal.append(dot.item())
            beside.append(max(float(vector.sub_(previous, alpha=diagonal[-1]).norm()), 1e-100))
            if beside[-1] < 1e-14:  # the start spans no more
                break
            vector.div_(beside[-1])
        ends = [
            eigvalsh_tridiagonal(diagonal, beside[1:-1], "i", (at, at))[0]
            for at in (0, len(diagonal) - 1)
        ]
        tried = max(ends[1], -ends[0]) * (1 + _EXCESS)
        points = np.stack([tried, -tried])
        older, newer, total = 0 * points, np.ones_like(points), np.ones_like(points)
        with np.errstate(over="ignore", invalid="ignore"):
            for a, b, next_b in zip(diagonal, beside, beside[1:], strict=False):
                older, newer = newer, ((points - a) * newer - b * older) / next_b
                total = np.fmax(total, total + newer**2)
        holds = (total > nodes / _RISK**2) | (tried >= [[high / bound], [-low / bound]])
        if holds.all(0).any():
            return bound * min(float(tried[holds.all(0)][0]), 1.0)


def directed_radius(matrix: scipy.sparse.csr_array) -> float:
    # Edges between strongly connected components change no eigenvalue, but mislead solvers.
    entries, (_, label) = matrix.tocoo(), connected_components(matrix, connection="strong")
    entries.data = entries.data * (label[entries.row] == label[entries.col])
    matrix, nodes = entries.tocsr(), matrix.shape[0]
    if matrix.count_nonzero() == np.count_nonzero(matrix.diagonal()):
        return float(abs(matrix.diagonal()).max(initial=0.0))
    if nodes > _DENSE_DIRECTED_NODES:
        start = np.random.default_rng(0).uniform(-1, 1, nodes)
        options = {"v0": start, "ncv": 40, "tol": 1e-6, "maxiter": 100} | _ARPACK_SEED
        unit = float(abs(matrix.data).max())  # ARPACK's tolerance is absolute below 4e-11
        for count in (6, 1):  # asked for one eigenvalue, ARPACK may settle on the second largest
            with suppress(ArpackNoConvergence):
                found = eigs(matrix / unit, count, **options)[0]
                return unit * float(abs(found).max()) * (1 + 2e-6)
        if nodes > _MOST_DENSE_NODES:
            raise RuntimeError(
                "The largest eigenvalue did not converge. Leave 'lambda_max' unset: "
                "ChebConv's default is an upper bound."
            )
    return float(abs(np.linalg.eigvals(matrix.toarray())).max())
