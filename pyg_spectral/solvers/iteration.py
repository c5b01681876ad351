"""Filtered block iteration: a solver that finds every copy of a repeated eigenvalue.

A filter amplifies all of an eigenspace alike, so a random block picks up every copy of an
eigenvalue at once. A single Krylov sequence, as in ARPACK, sees just one. The start is random,
so this is overwhelmingly likely, but no proof.

The iteration runs on the Laplacian divided by a bound of its spectrum. So no threshold here, or in
the amplifier and its correction, depends on the units of the weights.
"""

import math

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral.kernels.dense import linear, weight_gradient
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.kernels.update import Update
from pyg_spectral.solvers.amplifier import EQUAL, Amplifier
from pyg_spectral.solvers.components import spectral_interval
from pyg_spectral.solvers.correction import Progress
from pyg_spectral.solvers.eigenspaces import Quota

DENSE_SHARE = 4  # with fewer nodes than this for each column, a dense solve is faster
_ANGLE = 1e-9  # between a finished vector and the span of the true ones, where rounding allows
_HUB_ROUNDING = 2e-11  # in a sum over a million edges
_VARIANCE = 2**32 / 12  # of what `_drawn` gives
_LEAST_SPARE = 4  # columns, in which a copy that is still missing would show
_MOST_ROUNDS, _COPIES = 500, 6


def block_size(modes: int) -> int:
    """Spare columns set the rate of convergence. The kernels take multiples of 8."""
    return 8 * math.ceil((1.3 * modes + 6) / 8)


def lowest_modes(
    laplacian: scipy.sparse.csr_array, quota: Quota, definite: bool
) -> tuple[ndarray, ndarray, ndarray] | None:
    """Eigenvalues, their slack and their vectors, or `None` if too many are wanted."""
    k = quota.k or 0
    (low, high), nodes = spectral_interval(laplacian, definite), laplacian.shape[0]
    bound, size, repeated = max(high, -low), block_size(k + 1), None
    amplifier = Amplifier(laplacian, bound, low / bound, high / bound)
    quota, random = quota._replace(ceiling=quota.ceiling / bound), np.random.SFC64(0)
    with tqdm(desc=f"Eigenbasis of {nodes:,} nodes", unit=" rounds", delay=3, leave=False) as bar:
        while True:
            _require_block(nodes, min(size, nodes), repeated)
            if DENSE_SHARE * size > nodes:
                return None
            values, vectors, copies = _iterate(amplifier, quota, size, random, bar)
            if vectors is not None:
                return bound * values, np.full(len(values), bound * _slack(size)), vectors.numpy()
            # A fresh block, since converged columns would pass before new ones caught up.
            size = max(2 * size, block_size(k + min(copies, nodes)))
            repeated = bound * values[-1] if copies > 1 else None


def _drawn(random: np.random.SFC64, nodes: int, size: int) -> Tensor:
    """Uniform 16-bit integers, which take a tenth of the time of normal numbers."""
    numbers = random.random_raw(nodes * size // 4).view(np.int16)
    return torch.from_numpy(numbers).view(nodes, size)


def _slack(size: int) -> float:
    """How far apart copies of an eigenvalue may come out, as a share of the spectral bound."""
    return EQUAL * max(1.0, size / 128)


def _require_block(nodes: int, modes: int, repeated: float | None) -> None:
    what = f"Finding {modes:,} modes of a component with {nodes:,} nodes"
    if repeated is not None:
        what += f" (the eigenvalue {repeated:.6g} at the cut repeats, and is kept whole)"
    fix = "Choose a smaller k, or a polynomial filter, which needs no basis."
    require_memory(_COPIES * 8 * nodes * modes, what, fix)


def _iterate(
    amplifier: Amplifier, quota: Quota, size: int, random: np.random.SFC64, bar: tqdm
) -> tuple[ndarray, Tensor | None, int]:
    """The wanted modes. If the block is too small: no vectors, but how often the last repeats."""
    start, spare = _drawn(random, amplifier.nodes, size), None
    slack, block = np.full(size, _slack(size)), amplifier.start(start, _COPIES * 8 * start.numel())
    last, stalls = math.inf, 0
    for number in range(_MOST_ROUNDS):
        values, block, residuals, errors = _rayleigh_ritz(amplifier.matrix, block, spare, random)
        values[0] *= abs(values[0]) > _HUB_ROUNDING
        wanted = max(quota.wanted(values, slack), 1)
        now = _progress(quota, values, errors, wanted, 2 * last if stalls > 1 else slack[0] / 2)
        is_full = wanted + _LEAST_SPARE > size
        if not is_full and now.worst <= now.goal:
            return values[:wanted], block[:, :wanted], 0
        # Rounding in the row of a hub may keep a residual from falling any further.
        last, stalls = now.worst, stalls + 1 if 0.7 * last < now.worst < _HUB_ROUNDING else 0
        bar.set_postfix_str(f"residual {now.worst:.0e}, goal {now.goal:.0e}", refresh=False)
        bar.update()

        if (number > 0 and is_full) or amplifier.is_stuck(now):
            # A random vector's squared length within an eigenspace is about its dimension.
            same = (abs(values - values[wanted - 1]) <= 2 * slack) & (errors < 1e-6)
            parts = weight_gradient(start[:, :8].double(), block).numpy()[:, same]
            return values[:wanted], None, int((parts**2).sum(1).mean() / _VARIANCE)
        amplifier.amplify(block, residuals, now)
        spare = residuals
    raise RuntimeError(
        f"The eigensolver did not converge on a component with {amplifier.nodes:,} nodes: very "
        "many of its lowest eigenvalues are nearly equal. Try a smaller k. If weights are tiny "
        "beside the added loops, scale them up or pass self_loops=None."
    )


def _progress(
    quota: Quota, values: ndarray, errors: ndarray, wanted: int, floor: float
) -> Progress:
    """What has to converge: the wanted vectors, and the next if it could yet prove wanted."""

    def up_to(needed: int) -> Progress:
        cut = values[needed - 1]
        gap = min(values[-1] - cut, 4 * (cut - values[0]))  # the last column may be far off yet
        return Progress(values, errors, needed, max(_ANGLE * gap, floor))

    now, slack = up_to(wanted), np.full(len(values), _slack(len(values)))
    if wanted == len(values):
        return now
    if wanted > (quota.k or 0) and not quota.whole:
        return now
    # Where other components or zero set the cut, a mode may yet lie between this one and it.
    short_of_cut = now.cut + 2 * slack[0] < quota.cut(values, slack)
    # A vector of the last eigenspace with a trace of a higher mode has such a large residual.
    mixed = now.worst <= now.goal and errors[wanted] > 0.03 * (values[wanted] - now.cut)
    return up_to(wanted + 1) if short_of_cut or (mixed and quota.whole) else now


def _rayleigh_ritz(
    matrix: Matrix, block: Tensor, spare: Tensor | None, random: np.random.SFC64
) -> tuple[ndarray, Tensor, Tensor, ndarray]:
    """The best eigenvalues and vectors within a block's span, their residuals and its lengths.

    It overwrites the block, and any spare one.
    """
    for attempt in range(8):  # each pass orthonormalises columns that are independent to 1e-7
        gram = weight_gradient(block, block)
        scale = gram.diagonal().clamp(min=1e-300).rsqrt()
        squares, directions = torch.linalg.eigh(scale[:, None] * gram * scale)
        basis = scale[:, None] * directions * squares.clamp(min=1e-15).rsqrt()
        if squares[0] > 0.02:
            break
        block, spare = linear(block, basis.T, None, spare), block
        # A mode that no value foretold can drown the others. Rounding noise would not do in their
        # place, since it is alike on twin nodes.
        drowned = attempt > 0 or scale.min() < 1e-12  # the columns came in with length 1
        if drowned and (lost := squares < 1e-9).any():
            block[:, lost] = _drawn(random, len(block), len(lost))[:, : int(lost.sum())].double()
    spare = matrix.step(block, Update(), False, spare)
    values, rotation = torch.linalg.eigh(basis.T @ weight_gradient(block, spare) @ basis)
    vectors, squares = linear(block, (basis @ rotation).T, None, spare), torch.empty_like(values)
    update = Update(term=vectors, coefficient=-values, other=block, dot=squares)
    residuals = matrix.step(vectors, update, False, block)
    return values.numpy(), vectors, residuals, squares.sqrt().numpy()
