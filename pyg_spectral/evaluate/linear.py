"""A layer's linear maps, of dense or sparse features."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter
from torch_geometric.nn import Linear

from pyg_spectral._compat import has_global_hooks, has_hooks
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import densified
from pyg_spectral.graph.formats import checked_entries
from pyg_spectral.operators.complex import split
from pyg_spectral.operators.dense import linear
from pyg_spectral.operators.modes import is_autocast, needs_plain_ops
from pyg_spectral.operators.product import Product


def plain_weight(lin: Linear, x: Tensor) -> Tensor | None:
    """The matrix of a map that is only that and its bias, so that it may be reordered or merged.

    This sizes a lazy map, and says what is wrong if `x` does not fit.
    """
    if type(lin) is not Linear:
        return None
    weight = lin.weight
    if type(weight) is UninitializedParameter:
        lin.initialize_parameters(lin, (x,))
        weight = lin.weight
    altered = "forward" in vars(lin) or has_hooks(lin) or has_global_hooks()
    if altered or type(weight) not in (Parameter, Tensor):
        return None
    check_weight(weight, x)
    return weight


def check_weight(weight: Tensor, x: Tensor) -> None:
    if not torch.jit.is_tracing() and weight.shape[1] != x.shape[-1]:
        raise ValueError(
            f"'x' has {x.size(-1)} features (shape {list(x.shape)}), but the layer takes "
            f"{weight.size(1)}. Build it with in_channels={x.size(-1)}, or -1 to infer that."
        )
    if weight.device != x.device:
        raise ValueError(f"'x' is on {x.device}, but the layer is on {weight.device}. Move one.")
    fits = weight.dtype == x.dtype or (
        x.is_complex()
        and working_dtype(weight.dtype) == working_dtype(x.dtype)
        and not weight.is_complex()
    )
    if not (fits or is_autocast(x)):
        raise ValueError(
            f"'x' is {x.dtype}, but the layer's weights are {weight.dtype}. "
            f"Pass x.to({as_type(x.new_empty(0), weight.dtype).dtype}), or convert the model."
        )


def transform(lin: Linear, x: Tensor, dtype: torch.dtype) -> Tensor:
    """`lin(x)` for features that came as `dtype`, in the type that sums are taken in."""
    x = as_type(x, dtype)
    weight = plain_weight(lin, x)
    if weight is not None and not needs_plain_ops():
        return multiply(weight, x, dtype, lin.bias)
    if x.is_complex() and not any(part.is_complex() for part in lin.parameters()):
        out, bias = _on_parts(lin, x), getattr(lin, "bias", None)
        return out if bias is None else out - 1j * bias
    return as_type(lin(densified(x)), working_dtype(dtype))


def multiply(weight: Tensor, x: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> Tensor:
    """`transform` for a plain map."""
    wide = working_dtype(dtype)
    if x.is_complex() and not weight.is_complex():
        out = _on_parts(
            lambda parts: linear(parts, as_type(weight, parts.dtype)), as_type(x, dtype)
        )
    elif x.layout == torch.strided:
        if bias is None or not bias.is_complex():
            return as_type(linear(as_type(x, dtype), weight, bias), wide)
        out = multiply(weight, x, dtype)
    else:
        out = _as_product(x, wide) @ weight.T.to(wide)
    return out if bias is None else out + bias


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` in that precision. A complex `x` stays complex."""
    if x.dtype == dtype:  # even a `to` that does nothing takes its time
        return x
    if x.is_complex():
        return x.to(torch.complex128 if working_dtype(dtype) == torch.float64 else torch.complex64)
    return x.to(dtype)


def _on_parts(run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A real linear map of complex features."""
    return torch.complex(*as_type(run(split(x, 0)), working_dtype(x.dtype)).unbind())


@torch.compiler.disable
def _as_product(x: Tensor, dtype: torch.dtype) -> Product:
    row, col, values = checked_entries(x, dtype, "Sparse 'x'")
    return Product.of(row, col, values, (x.size(0), x.size(1)))
