"""Chebyshev-filtered block iteration: the solver that cannot miss a repeated eigenvalue.

A polynomial amplifies all of an eigenspace alike, so a random block picks up every
copy of an eigenvalue at once. A single Krylov sequence, as in ARPACK, sees just one.
"""

import math

import scipy.sparse
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral.evaluate.coefficients import Numbers
from pyg_spectral.evaluate.series import series
from pyg_spectral.fourier.problem import CONVERGED, Problem, require_block
from pyg_spectral.operators.product import Product

_MOST_DEGREE = 400
# The most that one round may favour the lowest mode over the last wanted one, and over
# the damped rest. Beyond these, float32 loses the former, or overflows.
_LOG_IMBALANCE, _LOG_GROWTH = math.log(1e5), math.log(1e20)


def block_size(modes: int) -> int:
    """Spare columns set the rate of convergence. The kernel likes multiples of 8."""
    return 8 * math.ceil((modes + max(8, modes // 3)) / 8)


def rayleigh_ritz(
    laplacian: scipy.sparse.csr_array, block: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The best eigenvalues and eigenvectors within a block's span, and their residuals."""
    basis = _orthonormal(block)
    image = torch.from_numpy(laplacian @ basis.numpy())
    values, rotation = torch.linalg.eigh(basis.T @ image)
    vectors = basis @ rotation
    return values, vectors, (image @ rotation).addcmul_(vectors, values, value=-1)


def _orthonormal(block: Tensor) -> Tensor:
    """Cholesky's QR, which is a few matrix products, where the columns are independent enough."""
    for _ in range(2):
        gram = block.T @ block
        scale = gram.diagonal().rsqrt()
        cosines = scale[:, None] * gram * scale
        smallest = float(torch.linalg.eigvalsh(cosines)[0]) if scale.isfinite().all() else 0.0
        if smallest < 1e-12:
            break
        block = block @ (scale[:, None] * torch.linalg.cholesky(cosines, upper=True).inverse())
        # The error is about 1e-16 / smallest. If that is large, a second pass mends it.
        if smallest > 0.1:
            return block
    return torch.linalg.qr(block).Q.contiguous()


def block_iteration(
    laplacian: scipy.sparse.csr_array, problem: Problem, generator: torch.Generator, rounds: int
) -> tuple[Tensor, Tensor] | None:
    """The wanted modes, or `None` if they are too many, or do not converge in `rounds`."""
    assert problem.k is not None
    nodes, size = laplacian.shape[0], block_size(problem.k + 1)
    require_block(nodes, size)
    block = torch.randn(nodes, size, generator=generator).double()
    start, age, last_top = block[:, :8].clone(), 0, math.inf

    with tqdm(desc=f"Eigenbasis of {nodes:,} nodes", unit=" rounds", delay=3, leave=False) as bar:
        for _ in range(rounds):
            values, vectors, residuals = rayleigh_ritz(laplacian, block)
            errors = residuals.norm(dim=0) / problem.bound
            wanted = max(problem.wanted(values), 1)
            cut, top = float(values[wanted - 1]), float(values[-1])
            # Below a ceiling, only a converged value above it shows that nothing is left.
            proof = wanted + (float(values[wanted - 1]) < problem.ceiling < math.inf)
            worst = float(errors[:proof].max())
            if age > 0 and wanted < size and worst <= CONVERGED:
                return values[:wanted], vectors[:, :wanted].contiguous()
            bar.set_postfix_str(f"residual {worst:.0e}, goal {CONVERGED:.0e}", refresh=False)
            bar.update()

            height = top - problem.low
            crowded = top - cut < min(0.02 * height, 1e-4 * problem.bound)
            stalled = crowded and age >= 3 and last_top - top < 0.01 * height
            if stalled or (age > 0 and wanted >= size - 1):
                # A random vector's squared length within an eigenspace is about its dimension.
                copies = ((values - cut).abs() <= problem.tolerance) & (errors < 1e-7)
                repeats = float((start.T @ vectors)[:, copies].square().sum(1).mean())
                size = max(2 * size, block_size(problem.k + int(min(repeats, nodes))))
                require_block(nodes, min(size, nodes), cut if repeats > 1 else None)
                if 3 * size > nodes:
                    return None
                # Converged columns would pass the test above before new ones caught up.
                block = torch.randn(nodes, size, generator=generator).double()
                start, age, last_top = block[:, :8].clone(), 0, math.inf
                continue

            edge = min(top + 0.02 * height * crowded, problem.high - 0.01 * problem.bound)
            slowest = float(values[min(proof, size) - 1])
            correction = _correction(laplacian, problem, values, residuals, edge, slowest, worst)
            block = vectors.mul_(correction[0]).add_(correction[1])
            age, last_top = age + 1, top
    return None


def _mapped(laplacian: scipy.sparse.csr_array, centre: float, radius: float) -> Product:
    """`(L - centre·I) / radius` in float32."""
    entries = (laplacian - centre * scipy.sparse.eye_array(laplacian.shape[0])).tocoo()
    row, col, values = map(torch.from_numpy, (entries.row, entries.col, entries.data / radius))
    return Product.of(row, col, values.float(), entries.shape)


def _correction(
    laplacian: scipy.sparse.csr_array,
    problem: Problem,
    values: Tensor,
    residuals: Tensor,
    edge: float,
    slowest: float,
    error: float,
) -> tuple[Tensor, Tensor]:
    """`T(L) x` as `factor · x + correction`, for a Chebyshev `T` that damps `[edge, high]`.

    With `L x = θ x + r`, the correction is a polynomial of `L` applied to `r` alone. Its
    rounding error shrinks with `r`, so float32 products reach float64 accuracy.
    """
    centre, radius = (problem.high + edge) / 2, (problem.high - edge) / 2

    def growth(value: float) -> float:
        return math.acosh(max((centre - value) / radius, 1.0)) + 1e-12

    lowest = growth(problem.low)
    limits = (
        _MOST_DEGREE,
        _LOG_GROWTH / lowest,
        _LOG_IMBALANCE / max(lowest - growth(slowest), 1e-12),
        math.log(10 * max(error, CONVERGED) / CONVERGED) / growth(slowest) + 1,
    )
    degree = max(2, int(min(limits)))

    points = (values - centre) / radius
    at_values = [torch.ones_like(points), points]
    while len(at_values) <= degree:
        at_values.append(2 * points * at_values[-1] - at_values[-2])
    scale = at_values[degree].abs().clamp(min=1.0)
    # (T_d(t) - T_d(θ)) / (t - θ) = U_{d-1}(t) + 2 Σ_{j<d-1} T_{d-1-j}(θ) U_j(t)
    coefficients = 2 * torch.stack(at_values[degree - 1 :: -1]) / scale
    coefficients[-1] /= 2
    operator, second_kind = _mapped(laplacian, centre, radius), [(2.0, 0.0, -1.0)] * (degree - 1)
    lengths = residuals.norm(dim=0).clamp(min=1e-300)
    directions = residuals.div_(lengths).float()
    filtered = series(operator, second_kind, Numbers(coefficients.float()[:, None]), directions)
    return at_values[degree] / scale, residuals.copy_(filtered).mul_(lengths / radius)
