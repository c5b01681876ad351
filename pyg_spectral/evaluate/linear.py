"""A layer's linear maps, of dense or sparse features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter
from torch_geometric.nn import Linear

from pyg_spectral._compat import has_global_hooks, has_hooks
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.formats import checked_entries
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
    if x.layout == torch.strided:
        return lin(x.to(dtype)).to(working_dtype(dtype))
    if is_plain(lin) and not needs_plain_ops():
        return transform_all([lin], x, dtype)[0]
    return transform(lin, x.to_dense(), dtype)


def transform_all(lins: Sequence[Linear], x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Plain linear maps of one input, in one pass over it."""
    weight = torch.cat([lin.weight for lin in lins])
    if x.layout == torch.strided:
        out = F.linear(x.to(dtype), weight).to(working_dtype(dtype))
    else:
        out = _as_product(x, working_dtype(dtype)) @ weight.T.to(working_dtype(dtype))
    return [out] if len(lins) == 1 else list(out.chunk(len(lins), dim=-1))


@torch.compiler.disable
def _as_product(x: Tensor, dtype: torch.dtype) -> Product:
    row, col, values = checked_entries(x, dtype, "Sparse 'x'")
    return Product.of(row, col, values, (x.size(0), x.size(1)))
