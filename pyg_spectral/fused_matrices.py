"""`Σ P_k x W_kᵀ` as one operator, which keeps no term for the backward pass."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.fused import flatten, recycling_step, triples
from pyg_spectral.kernels.handles import from_handle, opaque
from pyg_spectral.kernels.memory import empty
from pyg_spectral.kernels.operator import Operator, as_matrix
from pyg_spectral.polynomial import Recurrence, powers, terms

_ALL = slice(None)


def suits(operator: Operator, x: Tensor, weight: Tensor) -> bool:
    """Whether backward runs an equally wide recurrence anyway, and so needs no terms."""
    return (
        weight.size(0) == x.size(-1)
        and weight.requires_grad
        and x.requires_grad
        and x.layout == torch.strided
        and operator.values is None
        and x.dtype in (torch.float32, torch.float64)
        and not torch.is_autocast_enabled(x.device.type)
    )


def matrix_series(operator: Operator, recurrence: Recurrence, weights: Tensor, x: Tensor) -> Tensor:
    """For `x` of `[nodes, ..., in]`. `weights`, `[count, out, in]`, serve the last terms."""
    return _MatrixSeries.apply(
        operator.handle, x, weights, flatten(recurrence), operator.transposed
    )


def _pieces(
    handle: Tensor, x: Tensor, count: int, numbers: list[float], transposed: bool
) -> Iterator[tuple[int, slice, Tensor]]:
    """The last `count` terms, as the number of a term, some of its nodes, and their rows."""
    matrix, recurrence, width = from_handle(handle), triples(numbers), x.size(-1)
    wide = as_matrix(x.contiguous())
    if count == 1 and recurrence == powers(1) and x.numel():  # no later step reads the term
        blocks = matrix.pattern.layout(transposed).product_blocks(matrix.csr(transposed), wide)
        pieces = ((0, nodes, block) for nodes, block in blocks)
    else:
        each = terms(recycling_step(matrix, transposed, wide), recurrence, wide)
        last = islice(each, len(recurrence) + 1 - count, None)
        pieces = ((k, _ALL, term) for k, term in enumerate(last))
    return pieces if x.dim() == 2 else ((k, n, term.view(-1, width)) for k, n, term in pieces)


def _rows(x: Tensor, nodes: slice) -> Tensor:
    # On a small graph, even views that change nothing cost noticeable time.
    x = x if nodes == _ALL else x[nodes]
    return x if x.dim() == 2 else x.flatten(0, -2)


@opaque(lambda handle, x, weights, *_: x.new_empty(*x.shape[:-1], weights.size(1)))
def _matrix_series(
    handle: Tensor, x: Tensor, weights: Tensor, numbers: list[float], transposed: bool
) -> Tensor:
    out = empty(x, *x.shape[:-1], weights.size(1))
    for k, nodes, term in _pieces(handle, x, weights.size(0), numbers, transposed):
        _rows(out, nodes).addmm_(term, weights[k].T, beta=min(k, 1))
    return out


@opaque(
    lambda handle, grad, x, weights, *_: (x.new_empty(x.shape), weights.new_empty(weights.shape))
)
def _matrix_series_gradients(
    handle: Tensor, grad: Tensor, x: Tensor, weights: Tensor, numbers: list[float], transposed: bool
) -> tuple[Tensor, Tensor]:
    grad_x, grad_weights = empty(x, *x.shape), weights.new_zeros(weights.shape)
    for k, nodes, term in _pieces(handle, grad, weights.size(0), numbers, not transposed):
        _rows(grad_x, nodes).addmm_(term, weights[k], beta=min(k, 1))
        grad_weights[k].addmm_(term.T, _rows(x, nodes))
    return grad_x, grad_weights


@torch.compiler.allow_in_graph
class _MatrixSeries(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, handle: Tensor, x: Tensor, weights: Tensor, numbers: list[float], transposed: bool
    ) -> Tensor:
        ctx.handle, ctx.numbers, ctx.transposed = handle, numbers, transposed
        ctx.save_for_backward(x, weights)
        return _matrix_series(handle, x, weights, numbers, transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative will follow these operations
            adjoint = Operator(ctx.handle, (x.size(0), x.size(0)), not ctx.transposed)
            each = torch.stack(
                list(terms(adjoint.step, triples(ctx.numbers), grad))[-len(weights) :]
            )
            grad_x = torch.einsum("k...o,koi->...i", each, weights)
            grad_weights = torch.einsum("k...o,...i->koi", each, x)
        else:
            grad_x, grad_weights = _matrix_series_gradients(
                ctx.handle, grad, x, weights, ctx.numbers, ctx.transposed
            )
        return None, grad_x, grad_weights, None, None
