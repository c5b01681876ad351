"""A layer's linear maps, of dense or sparse features."""

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter
from torch_geometric.nn import Linear

from pyg_spectral._compat import has_global_hooks, has_hooks
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import densified
from pyg_spectral.graph.formats import checked_entries
from pyg_spectral.kernels.dense import linear
from pyg_spectral.operators.modes import needs_plain_ops
from pyg_spectral.operators.product import Product


def check_linear(lin: Linear, x: Tensor) -> bool:
    """Size a lazy layer, and say what is wrong if `x` does not fit. Return `is_plain`."""
    if type(lin) is Linear and type(lin.weight) is UninitializedParameter:
        lin.initialize_parameters(lin, (x,))
    plain = is_plain(lin)
    if plain:
        check_weight(lin.weight, x)
    return plain


def check_weight(weight: Tensor, x: Tensor) -> None:
    if torch.jit.is_tracing():
        return
    if weight.size(1) != x.size(-1):
        raise ValueError(
            f"'x' has {x.size(-1)} features (shape {list(x.shape)}), but the layer takes "
            f"{weight.size(1)}. Build it with in_channels={x.size(-1)}, or -1 to infer that."
        )
    if weight.device != x.device:
        raise ValueError(f"'x' is on {x.device}, but the layer is on {weight.device}. Move one.")
    if weight.dtype != x.dtype and not torch.is_autocast_enabled(x.device.type):
        raise ValueError(
            f"'x' is {x.dtype}, but the layer's weights are {weight.dtype}. "
            f"Pass x.to({weight.dtype}), or convert the model."
        )


def is_plain(lin: Linear) -> bool:
    """Whether `lin` is nothing but its matrix, so that it may be reordered or merged."""
    return (
        type(lin) is Linear
        and lin.bias is None
        and type(lin.weight) in (Parameter, Tensor)
        and "forward" not in vars(lin)
        and not (has_hooks(lin) or has_global_hooks())
    )


def transform(lin: Linear, x: Tensor, dtype: torch.dtype) -> Tensor:
    """`lin(x)` for features that came as `dtype`, in the type that sums are taken in."""
    if is_plain(lin) and not needs_plain_ops():
        return multiply(lin.weight, x, dtype)
    return as_type(lin(as_type(densified(x), dtype)), working_dtype(dtype))


def multiply(weight: Tensor, x: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> Tensor:
    """`transform` for a plain map."""
    wide = working_dtype(dtype)
    if x.layout == torch.strided:
        return as_type(linear(as_type(x, dtype), weight, bias), wide)
    out = _as_product(x, wide) @ weight.T.to(wide)
    return out if bias is None else out + bias


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)  # even a `to` that does nothing takes its time


@torch.compiler.disable
def _as_product(x: Tensor, dtype: torch.dtype) -> Product:
    row, col, values = checked_entries(x, dtype, "Sparse 'x'")
    return Product.of(row, col, values, (x.size(0), x.size(1)))
