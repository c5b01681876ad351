"""A layer's linear maps, of features that may be dense or sparse, and real or complex."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter
from torch_geometric.nn import Linear

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral._torch.modes import Mode
from pyg_spectral._torch.modules import unhooked_parameters
from pyg_spectral.graph.features import densified
from pyg_spectral.graph.formats import checked_entries
from pyg_spectral.products.complex import split
from pyg_spectral.products.dense import linear
from pyg_spectral.products.sparse import Product

_WORKING_TYPES = torch.float32, torch.float64


def plain_parameters(lin: Linear, x: Tensor, mode: Mode) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a map that does nothing else, so that it may be reordered or merged.

    This also sizes a lazy map, and says what is wrong if `x` does not fit.
    """
    if type(lin) is not Linear:
        return None
    parameters = unhooked_parameters(lin)
    if parameters is None and type(lin.weight) is UninitializedParameter:
        lin.initialize_parameters(lin, (x,))  # which also removes the hook that would do this
        parameters = unhooked_parameters(lin)
    if parameters is None or mode.global_hooks:
        return None
    weight = parameters.get("weight")
    # A bias that is missing here may have become a buffer or a plain attribute.
    if (type(weight) is not Parameter and type(weight) is not Tensor) or "bias" not in parameters:
        return None
    if mode.tracing or (weight.shape[1], weight.dtype, weight.device) != (
        x.shape[-1],
        x.dtype,
        x.device,
    ):
        check_weight(weight, x, mode)
    return weight, parameters["bias"]


def check_weight(weight: Tensor, x: Tensor, mode: Mode) -> None:
    if not mode.tracing and weight.shape[1] != x.shape[-1]:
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
    if not (fits or mode.autocast):
        raise ValueError(
            f"'x' is {x.dtype}, but the layer's weights are {weight.dtype}. "
            f"Pass x.to({as_type(x.new_empty(0), weight.dtype).dtype}), or convert the model."
        )


def transform(lin: Linear, x: Tensor, dtype: torch.dtype, mode: Mode) -> Tensor:
    """`lin(x)`, computed in the features' own `dtype`, and returned in at least float32."""
    x = as_type(x, dtype)
    plain = plain_parameters(lin, x, mode)
    if plain is not None and not mode.plain_ops:
        return multiply(plain[0], x, dtype, mode, plain[1])
    if x.is_complex() and not any(part.is_complex() for part in lin.parameters()):
        # The map has added its bias to the imaginary part too.
        out, bias = _on_parts(lin, x), getattr(lin, "bias", None)
        return out if bias is None else out - 1j * bias
    return as_type(lin(densified(x)), working_dtype(dtype))


def multiply(
    weight: Tensor, x: Tensor, dtype: torch.dtype, mode: Mode, bias: Tensor | None = None
) -> Tensor:
    """`x Wᵀ + bias`, with types as in `transform`."""
    if x.layout != torch.strided:
        wide = working_dtype(dtype)
        out = _as_product(x, wide) @ weight.T.to(wide)
    elif x.is_complex() and not weight.is_complex():
        real = as_type(weight, working_dtype(dtype))
        out = _on_parts(lambda parts: linear(parts, real, None, mode), as_type(x, dtype))
    elif bias is not None and bias.is_complex():
        out = multiply(weight, x, dtype, mode)
    else:
        out = linear(x if x.dtype == dtype else as_type(x, dtype), weight, bias, mode)
        is_ready = out.dtype == dtype and dtype in _WORKING_TYPES
        return out if is_ready else as_type(out, working_dtype(dtype))
    return out if bias is None else out + bias


def _on_parts(run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A real linear map of complex features."""
    return torch.complex(*as_type(run(split(x, 0)), working_dtype(x.dtype)).unbind())


@torch.compiler.disable
def _as_product(x: Tensor, dtype: torch.dtype) -> Product:
    """Sparse features as a matrix on the sparse kernel."""
    row, col, values = checked_entries(x, dtype, "Sparse 'x'")
    return Product.of(row, col, values, (x.size(0), x.size(1)))
