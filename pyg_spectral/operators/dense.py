"""The dense product under autograd."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral._compat import dispatch_modes
from pyg_spectral.kernels import dense
from pyg_spectral.operators.handles import opaque
from pyg_spectral.operators.modes import is_plain_tensor, needs_plain_ops


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x Wᵀ + bias`, for any `bias` that broadcasts. Tracers and modes get torch's product."""
    width = weight.shape[0]
    if bias is not None and not is_addend(bias, x, x.shape[0], width):
        return linear(x, weight) + bias
    if not _takes_kernel(x, weight):
        return F.linear(x, weight, bias)
    product = _Linear.apply if torch.is_grad_enabled() else _linear
    if x.dim() == 2:
        return product(x, weight, bias)
    return product(x.flatten(0, -2), weight, bias).view(*x.shape[:-1], width)


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`gradᵀ x`. With gradients enabled, a second derivative will follow it."""
    if torch.is_grad_enabled():
        return x.new_empty(grad.size(1), x.size(1)).addmm_(grad.t(), x, beta=0)  # without autocast
    return _weight_gradient(grad, x)


def is_addend(bias: Tensor, like: Tensor, rows: int, width: int) -> bool:
    """Whether a kernel may add this, which it would neither broadcast nor check."""
    shape = bias.shape
    return (
        (shape == (width,) or (like.dim() == 2 and shape == (rows, width)))
        and bias.dtype == like.dtype
        and bias.device == like.device
    )


def _takes_kernel(x: Tensor, weight: Tensor) -> bool:
    if needs_plain_ops() or not (torch.compiler.is_compiling() or dispatch_modes() == 0):
        return False
    return (
        dense.is_tall(x, weight.shape[0])
        and not torch.is_autocast_enabled("cpu")
        and (torch.compiler.is_compiling() or (is_plain_tensor(x) and is_plain_tensor(weight)))
    )


@torch.compiler.allow_in_graph
class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        ctx.by_row = bias is not None and bias.dim() == 1
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        grad_x = grad_weight = grad_bias = None
        if for_x:
            grad_x = grad @ weight if torch.is_grad_enabled() else _linear(grad, weight.t(), None)
        if for_weight:
            grad_weight = weight_gradient(grad, x)
        if for_bias:
            grad_bias = grad.sum(0) if ctx.by_row else grad
        return grad_x, grad_weight, grad_bias


@opaque(lambda x, weight, bias: x.new_empty(x.size(0), weight.size(0)))
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return dense.linear(x, weight, bias if bias is None else bias.contiguous())


@opaque(lambda grad, x: x.new_empty(grad.size(1), x.size(1)))
def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    return dense.weight_gradient(grad, x)
