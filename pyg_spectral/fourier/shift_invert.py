"""ARPACK on a factorised Laplacian, with a count that proves that it missed nothing."""

from inspect import signature

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import ArpackError, LinearOperator, SuperLU, eigsh, splu
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral.fourier.block_iteration import rayleigh_ritz
from pyg_spectral.fourier.problem import EQUAL, Problem, require_block

_MOST_ATTEMPTS = 6
# When ARPACK needs a fresh vector, SciPy 1.17 draws it from `rng`. Before, ARPACK seeds itself.
ARPACK_SEED = {"rng": 0} if "rng" in signature(eigsh).parameters else {}


def separator_size(laplacian: scipy.sparse.csr_array) -> int:
    """The widest level of a breadth-first search, which sets the cost of factorising."""
    depth = dijkstra(abs(laplacian), indices=0, unweighted=True)
    return int(np.bincount(depth.astype(np.int64)).max())


def shift_invert(
    laplacian: scipy.sparse.csr_array, problem: Problem, generator: torch.Generator
) -> tuple[Tensor, Tensor] | None:
    """The wanted modes of a positive semidefinite matrix, or `None` if unproven."""
    assert problem.k is not None
    nodes, missing = laplacian.shape[0], problem.k + 1
    factor = _factorise(laplacian, -1e-7 * problem.bound)
    vectors = torch.empty(nodes, 0, dtype=torch.float64)
    for _ in range(_MOST_ATTEMPTS):
        count = vectors.size(1) + missing + 2
        require_block(nodes, count)
        if 3 * count > nodes:
            return None
        try:
            more = _lowest_beyond(factor, vectors.numpy(), missing + 2, generator)
        except ArpackError:
            return None
        values, vectors, residuals = rayleigh_ritz(laplacian, torch.cat([vectors, more], dim=1))
        if residuals.norm(dim=0).max() > EQUAL * problem.bound:
            return None

        wanted, cut = problem.wanted(values), problem.cut(values)
        beyond = float(values[wanted]) if wanted < count else cut + 1e3 * problem.tolerance
        missing = _count_below(laplacian, (cut + beyond) / 2) - wanted
        if missing == 0:
            return values[:wanted], vectors[:, :wanted].contiguous()
        if not 0 < missing <= 2 * problem.k + 32:
            return None  # ARPACK would find so many copies only one by one
    return None


def _factorise(laplacian: scipy.sparse.csr_array, shift: float) -> SuperLU:
    shifted = laplacian - shift * scipy.sparse.eye_array(laplacian.shape[0])
    return splu(
        shifted.tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )


def _count_below(laplacian: scipy.sparse.csr_array, shift: float) -> int:
    """Sylvester's law: `L - shift·I` has a negative pivot for each eigenvalue below `shift`."""
    try:
        factor = _factorise(laplacian, shift)
    except RuntimeError:  # exactly singular
        return -1
    symmetric = np.array_equal(factor.perm_r, factor.perm_c)
    return int((factor.U.diagonal() < 0).sum()) if symmetric else -1


def _lowest_beyond(
    factor: SuperLU, known: np.ndarray, count: int, generator: torch.Generator
) -> Tensor:
    """The lowest `count` eigenvectors that ARPACK sees, orthogonal to the known ones."""

    def deflate(vector: np.ndarray) -> np.ndarray:
        return vector - known @ (known.T @ vector)

    def solve(vector: np.ndarray) -> np.ndarray:
        bar.update()
        return deflate(factor.solve(deflate(vector)))

    nodes = len(known)
    start = torch.randn(nodes, generator=generator, dtype=torch.float64).numpy()
    with tqdm(desc=f"Eigenbasis of {nodes:,} nodes", unit=" solves", delay=3, leave=False) as bar:
        inverse = LinearOperator(factor.shape, solve, dtype=np.float64)
        found = eigsh(
            inverse, count, which="LA", v0=deflate(start), tol=1e-12, maxiter=100, **ARPACK_SEED
        )
    return torch.from_numpy(found[1])
