"""The dense product under autograd."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral._torch.handles import opaque
from pyg_spectral._torch.modes import Mode, are_plain
from pyg_spectral._torch.tensors import direct_apply
from pyg_spectral.kernels import dense


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, mode: Mode) -> Tensor:
    """`x Wᵀ + bias`, for any `bias` that broadcasts. Tracers and modes get torch's product."""
    width = weight.shape[0]
    if bias is not None and (mode.tracing or not is_addend(bias, x, x.shape[0], width)):
        return linear(x, weight, None, mode) + bias
    torch_only = mode.plain_ops or mode.autocast or (mode.watched and not mode.compiling)
    if torch_only or not dense.is_tall(x, width) or not (mode.compiling or are_plain(x, weight)):
        return F.linear(x, weight, bias)
    rows = x if x.dim() == 2 else x.flatten(0, -2)
    if mode.grad:
        out = (_Linear.apply if mode.watched else _apply_linear)(rows, weight, bias, mode.watched)
    else:
        out = _linear(rows, weight, bias, watched=mode.watched)
    return out if rows is x else out.view(*x.shape[:-1], width)


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`gradᵀ x`. With gradients enabled, a second derivative will follow it."""
    if torch.is_grad_enabled():
        return x.new_empty(grad.size(1), x.size(1)).addmm_(grad.t(), x, beta=0)  # without autocast
    return _weight_gradient(grad, x)


def is_addend(bias: Tensor, like: Tensor, rows: int, width: int) -> bool:
    """Whether a kernel may add `bias` to its result. It neither broadcasts nor checks types."""
    shape = bias.shape
    return (
        (shape == (width,) or (like.dim() == 2 and shape == (rows, width)))
        and bias.dtype == like.dtype
        and bias.device == like.device
    )


@torch.compiler.allow_in_graph
class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, watched: bool) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        ctx.by_row = bias is not None and bias.dim() == 1
        return _linear(x, weight, bias, watched=watched)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        grad_x = grad_weight = grad_bias = None
        if for_x:
            grad_x = grad @ weight if torch.is_grad_enabled() else _linear(grad, weight.t(), None)
        if for_weight:
            grad_weight = weight_gradient(grad, x)
        if for_bias:
            grad_bias = grad.sum(0) if ctx.by_row else grad
        return grad_x, grad_weight, grad_bias, None


_apply_linear = direct_apply(_Linear)


@opaque(lambda x, weight, bias: x.new_empty(x.size(0), weight.size(0)))
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return dense.linear(x, weight, bias if bias is None else bias.contiguous())


@opaque(lambda grad, x: x.new_empty(grad.size(1), x.size(1)))
def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    return dense.weight_gradient(grad, x)
