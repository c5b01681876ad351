"""A whole polynomial as one operator, in memory that does not grow with the degree."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu import row_blocks
from pyg_spectral.kernels.handles import from_handle, opaque
from pyg_spectral.kernels.layout import Update
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.memory import empty
from pyg_spectral.kernels.operator import Operator
from pyg_spectral.polynomial import Recurrence, Step, adjoint_series, clenshaw, series, terms


def fused_series(
    operator: Operator, recurrence: Recurrence, coefficients: Tensor, x: Tensor
) -> Tensor:
    """`series` in reused buffers. With constant weights, backward keeps only `x`."""
    if operator.values is not None or not recurrence:
        return series(operator.step, recurrence, coefficients, x)
    flat = x.flatten(1)
    if coefficients.size(2) > 1:
        coefficients = coefficients.repeat(1, 1, flat.size(1) // coefficients.size(2))
    out = _Series.apply(
        operator.handle, flat, coefficients, flatten(recurrence), operator.transposed
    )
    return out.unflatten(2, x.shape[1:])


def recycling_step(matrix: Matrix, transposed: bool, keep: Tensor | None = None) -> Step:
    """A step that overwrites the term before last, unless that is `keep`."""

    def step(x: Tensor, update: Update) -> Tensor:
        out = None if update.previous is keep else update.previous
        return matrix.step(x, update, transposed, out)

    return step


def flatten(recurrence: Recurrence) -> list[float]:
    """A recurrence as an operator's argument. `triples` undoes this."""
    return [number for row in recurrence for number in row]


def triples(numbers: list[float]) -> Recurrence:
    return list(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))


def _sum_inputs(
    matrix: Matrix, transposed: bool, recurrence: Recurrence, coefficients: Tensor, inputs: Tensor
) -> Tensor:
    """`Σ_k P_k Σ_b coefficients[k, b] · inputs[b]`."""
    (first, *others), rows = inputs.unbind(), coefficients.flatten(0, 1).unbind()

    def summand(k: int) -> tuple[Tensor, Tensor | None]:
        if not others and k < len(recurrence):
            return first, rows[k]
        own, *theirs = rows[k * len(inputs) : (k + 1) * len(inputs)]
        mixed = torch.mul(first, own, out=empty(first, *first.shape))
        for part, coefficient in zip(others, theirs, strict=True):
            mixed.addcmul_(part, coefficient)
        return mixed, None

    return clenshaw(recycling_step(matrix, transposed), recurrence, summand)


def _accumulate(out: Tensor, term: Tensor, coefficient: Tensor, first: bool) -> None:
    if first:
        torch.mul(term, coefficient, out=out)
    else:
        out.addcmul_(term, coefficient)


def _dot(left: Tensor, right: Tensor, per_column: bool) -> Tensor:
    if not per_column:
        return torch.dot(left.flatten(), right.flatten())
    blocks = row_blocks(left.size(0), left.size(1)) if left.is_cpu else [(0, len(left))]
    start = left.new_zeros(left.size(1))
    return sum(((left[i:j] * right[i:j]).sum(0) for i, j in blocks), start)


@opaque(lambda handle, x, coefficients, *_: x.new_empty(coefficients.size(1), *x.shape))
def _series(
    handle: Tensor, x: Tensor, coefficients: Tensor, numbers: list[float], transposed: bool
) -> Tensor:
    matrix, recurrence = from_handle(handle), triples(numbers)
    x, coefficients = x.contiguous(), coefficients.contiguous()
    if coefficients.size(1) == 1:
        return _sum_inputs(matrix, transposed, recurrence, coefficients, x[None])[None].detach()
    out = empty(x, coefficients.size(1), *x.shape)
    for k, term in enumerate(terms(recycling_step(matrix, transposed, x), recurrence, x)):
        _accumulate(out, term, coefficients[k, :, None], k == 0)
    return out


@opaque(
    lambda handle, grad, x, coefficients, numbers, transposed, for_x: (
        grad.new_empty(grad.shape[1:] if for_x else 0),
        coefficients.new_empty(coefficients.shape),
    )
)
def _series_gradients(
    handle: Tensor,
    grad: Tensor,
    x: Tensor | None,  # None where the coefficients need no gradient
    coefficients: Tensor,
    numbers: list[float],
    transposed: bool,
    for_x: bool,
) -> tuple[Tensor, Tensor]:
    matrix, recurrence = from_handle(handle), triples(numbers)
    grad, coefficients = grad.contiguous(), coefficients.contiguous()
    grad_x, grad_coefficients = grad.new_empty(0), torch.zeros_like(coefficients)
    per_column = coefficients.size(2) > 1
    if x is not None and len(grad) == 1:
        # One run of the recurrence on the gradient serves both results.
        x, start = x.contiguous(), grad[0]
        grad_x = empty(x, *x.shape) if for_x else grad_x
        step = recycling_step(matrix, not transposed, start)
        dots, rows = [], coefficients[:, 0].unbind()
        for k, term in enumerate(terms(step, recurrence, start)):
            dots.append(_dot(term, x, per_column))
            if for_x:
                _accumulate(grad_x, term, rows[k], k == 0)
        return grad_x, torch.stack(dots).view(coefficients.shape)
    if x is not None:
        x = x.contiguous()
        for k, term in enumerate(terms(recycling_step(matrix, transposed, x), recurrence, x)):
            for member, part in enumerate(grad):
                grad_coefficients[k, member] = _dot(term, part, per_column)
    if for_x:
        grad_x = _sum_inputs(matrix, not transposed, recurrence, coefficients, grad)
    return grad_x, grad_coefficients


@torch.compiler.allow_in_graph
class _Series(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        handle: Tensor,
        x: Tensor,
        coefficients: Tensor,
        numbers: list[float],
        transposed: bool,
    ) -> Tensor:
        ctx.handle, ctx.numbers, ctx.transposed = handle, numbers, transposed
        ctx.save_for_backward(x if coefficients.requires_grad else None, coefficients)
        return _series(handle, x, coefficients, numbers, transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, coefficients = ctx.saved_tensors
        for_x = ctx.needs_input_grad[1]
        if torch.is_grad_enabled():  # a second derivative will follow these operations
            recurrence = triples(ctx.numbers)
            operator = Operator(ctx.handle, (grad.size(1), grad.size(1)), ctx.transposed)
            grad_x = adjoint_series(operator.t().step, recurrence, coefficients, grad)
            if x is not None:
                shape, each = (
                    (len(grad), 1, coefficients.size(2)),
                    terms(operator.step, recurrence, x),
                )
                grad_coefficients = torch.stack(
                    [(grad * t).sum_to_size(shape) for t in each]
                ).squeeze(2)
        else:
            grad_x, grad_coefficients = _series_gradients(
                ctx.handle, grad, x, coefficients, ctx.numbers, ctx.transposed, for_x
            )
        return None, grad_x if for_x else None, None if x is None else grad_coefficients, None, None
