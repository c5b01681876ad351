"""Filtered block iteration: a solver that cannot miss a repeated eigenvalue.

A filter amplifies all of an eigenspace alike, so a random block picks up every copy of an
eigenvalue at once. A single Krylov sequence, as in ARPACK, sees just one.
"""

import math

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral.fourier.amplifier import Amplifier, Progress
from pyg_spectral.fourier.components import spectral_interval
from pyg_spectral.fourier.eigenspaces import EQUAL, Quota
from pyg_spectral.kernels.dense import linear, weight_gradient
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.kernels.update import Update

DENSE_SHARE = 4  # with fewer nodes than this for each column, a dense solve is faster
_ANGLE = 1e-9  # between a finished vector and the span of the true ones, where rounding allows
_MOST_ROUNDS, _COPIES = 500, 6


def block_size(modes: int) -> int:
    """Spare columns set the rate of convergence. The kernels take multiples of 8."""
    return 8 * math.ceil((1.3 * modes + 6) / 8)


def lowest_modes(
    laplacian: scipy.sparse.csr_array, quota: Quota
) -> tuple[ndarray, ndarray, ndarray] | None:
    """Eigenvalues, their slack and their vectors, or `None` if too many are wanted."""
    assert quota.k is not None
    (low, high), nodes = spectral_interval(laplacian), laplacian.shape[0]
    bound, size, repeated = max(high, -low), block_size(quota.k + 1), None
    amplifier = Amplifier(laplacian / bound, low / bound, high / bound)
    quota, generator = (
        quota._replace(ceiling=quota.ceiling / bound),
        torch.Generator().manual_seed(0),
    )
    with tqdm(desc=f"Eigenbasis of {nodes:,} nodes", unit=" rounds", delay=3, leave=False) as bar:
        while True:
            _require_block(nodes, min(size, nodes), repeated)
            if DENSE_SHARE * size > nodes:
                return None
            values, vectors, copies = _iterate(amplifier, quota, size, generator, bar)
            if vectors is not None:
                return bound * values, np.full(len(values), EQUAL * bound), vectors.numpy()
            # A fresh block, since converged columns would pass before new ones caught up.
            size = max(2 * size, block_size(quota.k + min(copies, nodes)))
            repeated = bound * values[-1] if copies > 1 else None


def _require_block(nodes: int, modes: int, repeated: float | None) -> None:
    what = f"Finding {modes:,} modes of a component with {nodes:,} nodes"
    if repeated is not None:
        what += f" (the eigenvalue {repeated:.6g} at the cut repeats, and is kept whole)"
    fix = "Choose a smaller k, or a polynomial filter, which needs no basis."
    require_memory(_COPIES * 8 * nodes * modes, what, fix)


def _iterate(
    amplifier: Amplifier, quota: Quota, size: int, generator: torch.Generator, bar: tqdm
) -> tuple[ndarray, Tensor | None, int]:
    """The wanted modes. If the block is too small: no vectors, but how often the last repeats."""
    block = torch.randn(amplifier.nodes, size, generator=generator, dtype=torch.float32)
    probes, slack, last = block[:, :8].clone(), np.full(size, EQUAL), None
    block = amplifier.start(block, reserved=_COPIES * 8 * block.numel())
    for _ in range(_MOST_ROUNDS):
        values, block, residuals, errors = _rayleigh_ritz(amplifier.matrix, block)
        wanted = max(quota.wanted(values, slack), 1)
        # Below a ceiling, only a converged value above it shows that nothing is left.
        needed = min(
            wanted + 1, max(wanted, quota._replace(ceiling=math.inf).wanted(values, slack))
        )
        goal = max(_ANGLE * (values[-1] - values[needed - 1]), EQUAL / 2)
        now = Progress(values, errors, needed, goal)
        if wanted < size and now.worst <= goal:
            return values[:wanted], block[:, :wanted], 0
        bar.set_postfix_str(f"residual {now.worst:.0e}, goal {goal:.0e}", refresh=False)
        bar.update()

        if last is not None and (needed == size or amplifier.is_stuck(last, now)):
            # A random vector's squared length within an eigenspace is about its dimension.
            same = (abs(values - values[wanted - 1]) <= 2 * EQUAL) & (errors < 1e-6)
            lengths = weight_gradient(probes.double(), block).numpy()[:, same] ** 2
            return values[:wanted], None, int(lengths.sum(1).mean())
        amplifier.amplify(block, residuals, now)
        last = now
        del residuals
    raise RuntimeError(
        f"The eigensolver did not converge on a component with {amplifier.nodes:,} nodes: very "
        "many of its lowest eigenvalues are nearly equal. Try a smaller k. If weights are tiny "
        "beside the added loops, scale them up or pass self_loops=None."
    )


def _rayleigh_ritz(matrix: Matrix, block: Tensor) -> tuple[ndarray, Tensor, Tensor, ndarray]:
    """The best eigenvalues and vectors within a block's span, their residuals and its lengths.

    It overwrites the block.
    """
    spare = None
    for _ in range(5):  # each pass orthonormalises columns that are independent to 1e-7
        gram = weight_gradient(block, block)
        scale = gram.diagonal().rsqrt()
        squares, directions = torch.linalg.eigh(scale[:, None] * gram * scale)
        basis = scale[:, None] * directions * squares.clamp(min=1e-15).rsqrt()
        if squares[0] > 0.02:
            break
        block, spare = linear(block, basis.T, None, spare), block
    spare = matrix.step(block, Update(), False, spare)
    values, rotation = torch.linalg.eigh(basis.T @ weight_gradient(block, spare) @ basis)
    vectors, squares = linear(block, (basis @ rotation).T, None, spare), torch.empty_like(values)
    residuals = matrix.step(vectors, Update(term=vectors, coefficient=-values), False, block)
    return values.numpy(), vectors, residuals, torch.linalg.vector_norm(residuals, dim=0).numpy()
