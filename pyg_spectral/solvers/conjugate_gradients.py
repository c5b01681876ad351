"""A solve with part of a positive definite matrix, under autograd, to any derivative."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update
from pyg_spectral.products.sparse import Product

# Both are shares of their value at the start, so they hold in any units.
_TOLERANCE = 1e-13  # the largest correction that a node may still need
_SPENT = 1e-250  # the energy at which a column stops, before it underflows


def solve(matrix: Product, scaling: Tensor, right: Tensor) -> Tensor:
    """The `y` with `(M y)[i] = right[i]` wherever `scaling[i]` is not 0, and `y[i] = 0` elsewhere.

    `scaling` is `[nodes, 1]`, and there holds the inverse of the diagonal.
    """
    return _Solve.apply(matrix, scaling, matrix.values, right)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, matrix: Product, scaling: Tensor, values: Tensor, right: Tensor
    ) -> Tensor:
        out = _iterate(matrix, scaling, right)
        ctx.matrix, ctx.scaling = matrix, scaling
        ctx.save_for_backward(None if values is None else out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (out,), adjoint = ctx.saved_tensors, solve(ctx.matrix.t(), ctx.scaling, grad)
        return None, None, None if out is None else -ctx.matrix.gradient(adjoint, out), adjoint


def _iterate(matrix: Product, scaling: Tensor, right: Tensor) -> Tensor:
    """Conjugate gradients with Jacobi's preconditioner, for each column by itself."""
    residual = right.where(scaling != 0, 0.0)
    sizes = torch.nn.functional.pad((scaling * residual).abs(), (0, 0, 0, 1)).amax(0)
    sizes = sizes.masked_fill(sizes == 0, 1.0)  # a column that is not finite ends as NaN
    residual = residual.div_(sizes).nan_to_num_(0.0, 0.0, 0.0).contiguous()
    # With an energy of 1 at the start, no size of the weights can take it out of range.
    roots = (residual * scaling * residual).sum(0).abs().sqrt()
    roots = roots.masked_fill(roots == 0, 1.0)
    residual, goal = residual.div_(roots), _TOLERANCE / roots
    out, scaled = torch.zeros_like(residual), scaling * residual
    direction, energy = scaled.clone(), (residual * scaled).sum(0)
    for step in range(1000 + 10 * len(right)):
        if step % 4 == 0 and not (scaled.abs() > goal).any():
            return out.mul_(roots).mul_(sizes).where(scaling != 0, 0.0)
        image = matrix.step(direction, Update())
        curvature, active = (direction * image).sum(0), energy > _SPENT
        if (active & (curvature <= 0)).any():
            break
        length = (energy / curvature).where(active, 0.0)
        out.addcmul_(direction, length)
        torch.mul(residual.addcmul_(image, length, value=-1), scaling, out=scaled)
        before, energy = energy, (residual * scaled).sum(0)
        torch.addcmul(scaled, direction, (energy / before).where(active, 0.0), out=direction)
    raise ValueError(
        "Conjugate gradients failed: with these weights, D − A has no smoothest signal, or is "
        "singular to rounding. Make negative weights positive, and raise or drop vanishing ones."
    )
