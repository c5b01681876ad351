"""Other eigensolvers. Each gets the Laplacian, scaled into [0, 1], and a number of modes."""

import multiprocessing
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg, splu

Matrix = scipy.sparse.csr_matrix
TOLERANCE, SHIFT = 1e-10, 1e-10


def shifted(matrix: Matrix, shift: float) -> Matrix:
    return matrix + shift * scipy.sparse.eye(matrix.shape[0], format="csr")


def lanczos(matrix: Matrix, count: int) -> np.ndarray:
    """From the far end, since ARPACK's tolerance is relative to each eigenvalue."""
    return eigsh(shifted(-matrix, 1), count, which="LA", tol=TOLERANCE, ncv=3 * count + 20)[1]


def shift_invert(matrix: Matrix, count: int) -> np.ndarray:
    return eigsh(matrix.tocsc(), count, sigma=-SHIFT, tol=TOLERANCE)[1]


def symmetric_shift_invert(matrix: Matrix, count: int) -> np.ndarray:
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    factor = splu(shifted(matrix, SHIFT).tocsc(), "MMD_AT_PLUS_A", **options)
    inverse = LinearOperator(matrix.shape, factor.solve, dtype=float)
    return eigsh(matrix, count, sigma=-SHIFT, OPinv=inverse, tol=TOLERANCE)[1]


def with_primme(matrix: Matrix, count: int) -> np.ndarray:
    import primme

    return primme.eigsh(matrix, count, which="SA", tol=TOLERANCE)[1]


def with_multigrid(matrix: Matrix, count: int) -> np.ndarray:
    import pyamg

    levels = pyamg.smoothed_aggregation_solver(shifted(matrix, SHIFT))
    start = np.random.default_rng(0).normal(size=(matrix.shape[0], count + 4))
    options = {"M": levels.aspreconditioner(), "tol": 1e-8, "maxiter": 500, "largest": False}
    return lobpcg(matrix, start, **options)[1]


# Of several set-ups, the fastest counts.
PEERS = {
    "`eigsh`": [lanczos],
    "`eigsh`, shift-invert": [symmetric_shift_invert, shift_invert],
    "PRIMME": [with_primme],
    "LOBPCG with PyAMG": [with_multigrid],
}


def _run(solver: Callable, matrix: Matrix, count: int, pipe: Connection) -> None:
    warnings.simplefilter("ignore")  # a peer that has not converged is reported as wrong
    spent = 0.0
    for _ in range(3):
        start = time.perf_counter()
        vectors = solver(matrix, count)
        seconds = time.perf_counter() - start
        pipe.send((seconds, np.sort((vectors * (matrix @ vectors)).sum(0))[:count]))
        if (spent := spent + seconds) > 1.5:
            break


def within(patience: float, solver: Callable, matrix: Matrix, count: int) -> list[tuple]:
    """The seconds and eigenvalues of up to three runs, in a process that can be stopped."""
    context, runs = multiprocessing.get_context("fork"), []
    here, there = context.Pipe()
    process = context.Process(target=_run, args=(solver, matrix, count, there))
    process.start()
    there.close()
    try:
        while here.poll(patience):
            runs.append(here.recv())
    except EOFError:  # it has finished, or failed
        runs = runs or [(patience, np.full(count, np.inf))]
    process.kill()
    process.join()
    return runs
