"""A whole polynomial as one node of autograd, which keeps its input and no term."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.handles import Handle, from_handle, opaque
from pyg_spectral._torch.modes import Mode
from pyg_spectral._torch.tensors import direct_apply
from pyg_spectral.evaluate.coefficients import Coefficients, Matrices, Numbers
from pyg_spectral.evaluate.precision import narrowed
from pyg_spectral.evaluate.recurrence import Recurrence, flatten, stepwise, terms, triples
from pyg_spectral.evaluate.sweeps import sweep, total
from pyg_spectral.products.sparse import Product


def series(
    product: Product, recurrence: Recurrence, mixer: Coefficients, mode: Mode, x: Tensor
) -> Tensor:
    """`Σ P_k mix(k, x)`, for `x` with its nodes first and a product with constant values."""
    # A custom operator takes only tensors and plain values, from which `_mixer` rebuilds the mixer.
    how = flatten(recurrence), product.transposed, isinstance(mixer, Matrices), mixer.transposed
    if not (mode.grad and (x.requires_grad or mixer.values.requires_grad)):
        return _series(
            product.handle, x.detach(), mixer.values.detach(), *how, watched=mode.watched
        )
    recorded = _Series.apply if mode.watched else _apply_series
    return recorded(product.handle, x, mixer.values, mode.watched, *how)


def _mixer(values: Tensor, matrices: bool, transposed: bool) -> Coefficients:
    return Matrices(values, transposed) if matrices else Numbers(values, transposed)


@torch.compiler.allow_in_graph
class _Series(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, handle: Handle, x: Tensor, values: Tensor, watched: bool, *how: Any
    ) -> Tensor:
        ctx.handle, ctx.how = handle, how
        ctx.save_for_backward(x if values.requires_grad else None, values)
        return _series(handle, x, values, *how, watched=watched)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, values), for_x = ctx.saved_tensors, ctx.needs_input_grad[1]
        # With gradients enabled, a second derivative will follow these operations.
        gradients = _recorded_gradients if torch.is_grad_enabled() else _series_gradients
        grad_x, grad_values = gradients(ctx.handle, grad, x, values, for_x, *ctx.how)
        return None, grad_x if for_x else None, None if x is None else grad_values, *[None] * 5


_apply_series = direct_apply(_Series)


def _recorded_gradients(
    handle: Handle, grad: Tensor, x: Tensor | None, values: Tensor, for_x: bool, *how: Any
) -> tuple[Tensor, Tensor]:
    flat_recurrence, transposed, matrices, mixer_transposed = how
    step = Product(handle, (grad.size(0), grad.size(0)), not transposed).step
    mixer = _mixer(values.to(grad.dtype), matrices, not mixer_transposed)
    recurrence = triples(flat_recurrence)
    grad_x, grad_values = stepwise(step, recurrence, mixer.mix, grad), values
    if x is not None:
        each = (term.flatten(0, -2) for term in terms(step, recurrence, grad))
        grad_values = torch.stack([mixer.gradient(term, x.flatten(0, -2)) for term in each])
    return grad_x, grad_values


def _result(x: Tensor, values: Tensor, matrices: bool, mixer_transposed: bool) -> Tensor:
    return x.new_empty(*x.shape[:-1], _mixer(values, matrices, mixer_transposed).width(x.size(-1)))


@opaque(lambda handle, x, values, flat_recurrence, transposed, *kind: _result(x, values, *kind))
def _series(
    handle: Tensor,
    x: Tensor,
    values: Tensor,
    flat_recurrence: list[float],
    transposed: bool,
    matrices: bool,
    mixer_transposed: bool,
) -> Tensor:
    matrix = from_handle(handle).matrix(x.dtype)  # which may be more precise than x
    mixer = _mixer(values.to(matrix.dtype), matrices, mixer_transposed)
    recurrence, wide = triples(flat_recurrence), x.to(matrix.dtype).contiguous()
    out = total(matrix, transposed, recurrence, mixer, wide)
    return narrowed(out, x.dtype).detach()  # no view, which autograd could not add to


@opaque(
    lambda handle, grad, x, values, for_x, *how: (
        _result(grad, values, how[-2], not how[-1]) if for_x else grad.new_empty(0),
        values.new_empty(values.shape),
    )
)
def _series_gradients(
    handle: Tensor,
    grad: Tensor,
    x: Tensor | None,  # None where the coefficients need no gradient
    values: Tensor,
    for_x: bool,
    flat_recurrence: list[float],
    transposed: bool,
    matrices: bool,
    mixer_transposed: bool,
) -> tuple[Tensor, Tensor]:
    matrix, dtype = from_handle(handle).matrix(grad.dtype), grad.dtype
    recurrence = triples(flat_recurrence)
    mixer = _mixer(values.to(matrix.dtype).contiguous(), matrices, mixer_transposed)
    adjoint = matrix, not transposed, recurrence, mixer._replace(transposed=not mixer_transposed)
    grad, x = (
        grad.to(matrix.dtype).contiguous(),
        x if x is None else x.to(matrix.dtype).contiguous(),
    )
    if x is not None and grad.size(-1) <= x.size(-1) * (1 + for_x):
        # One run of the recurrence on the gradient serves both results.
        grad_x, grad_values = sweep(*adjoint, grad, x, for_x)
    else:
        grad_x = total(*adjoint, grad) if for_x else grad.new_empty(0)
        grad_values = values.new_empty(values.shape)
        if x is not None:
            grad_values = sweep(matrix, transposed, recurrence, mixer, x, grad, False)[1]
    return grad_x.to(dtype), grad_values.to(values.dtype)
