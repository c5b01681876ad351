"""Products of a tall matrix and a layer's weights, by the faster of torch's two libraries."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from pyg_spectral._compat import dispatch_modes, untracked_view

# With AVX-512, torch's convolution (oneDNN) is two or three times as fast as its BLAS on tall
# matrices. But it takes up to a millisecond to set up each new shape, which this much work repays.
_LEAST_WORK = 2e7 if torch.backends.cpu.get_cpu_capability() == "AVX512" else float("inf")
_BLOCK_ELEMENTS = 1 << 20  # a fresh result of this size lands in memory that is in use already


def is_tall(x: Tensor, outputs: int) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and x.numel() * outputs >= _LEAST_WORK


def _convolves(x: Tensor, outputs: int) -> bool:
    """Compilers, tracers and modes get a product. Inductor would transpose an image to and fro."""
    seen = torch.compiler.is_compiling() or torch.jit.is_tracing() or dispatch_modes()
    return not seen and is_tall(x, outputs)


def _as_image(x: Tensor) -> Tensor:
    return x.reshape(1, 1, -1, x.size(-1)).permute(0, 3, 1, 2)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with its derivatives."""
    if not _convolves(x, weight.size(0)):
        return F.linear(x, weight, bias)
    return _convolution(x, weight, bias)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = F.conv2d(_as_image(x), weight[:, :, None, None], bias)
    return untracked_view(out.permute(0, 2, 3, 1).contiguous(), (*x.shape[:-1], weight.size(0)))


def linear_into(out: Tensor, x: Tensor, weight: Tensor, add: bool) -> None:
    """Write `linear(x, weight)` to `out`, or add it."""
    if not _convolves(x, weight.size(0)) or torch.is_autocast_enabled("cpu"):
        out.addmm_(x, weight.T, beta=int(add))
        return
    blocks, weight = 1 + out.numel() // _BLOCK_ELEMENTS, weight.contiguous()
    for part, rows in zip(out.chunk(blocks), x.chunk(blocks), strict=True):
        (part.add_ if add else part.copy_)(_convolution(rows, weight))


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`gradᵀ x`."""
    shape = grad.size(1), x.size(1)
    if not _convolves(x, shape[0]):
        return x.new_empty(shape).addmm_(grad.T, x, beta=0)  # which autocast leaves alone
    return conv2d_weight(_as_image(x), (*shape, 1, 1), _as_image(grad))[:, :, 0, 0]
