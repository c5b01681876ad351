"""Node features, dense or sparse: their checks and their linear maps."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parameter import UninitializedParameter
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, SparseTensor

from pyg_spectral.graph.checks import outside, violated
from pyg_spectral.graph.formats import densified, is_matrix, sparse_entries
from pyg_spectral.graph.normalization import working_dtype
from pyg_spectral.kernels.handles import needs_plain_ops
from pyg_spectral.kernels.operator import Operator


def read_features(x: object, node_dim: int) -> Tensor:
    if isinstance(x, SparseTensor):
        x = x.to_torch_sparse_coo_tensor()
    if isinstance(x, tuple | list):
        raise ValueError(
            "'x' is a pair, as for a bipartite graph, but a spectral filter needs one set of "
            "nodes. Pass one tensor, or use a bipartite layer such as SAGEConv."
        )
    if not isinstance(x, Tensor):
        raise TypeError(f"'x' is of type {type(x).__name__}. Pass a tensor of [nodes, features].")
    if not (0 <= node_dim < x.dim() - 1 or -x.dim() <= node_dim < -1):
        raise ValueError(
            f"'x' has shape {list(x.shape)}, but needs nodes along dimension {node_dim} and "
            "features along the last. For a single feature, pass x.unsqueeze(-1)."
        )
    if not x.is_floating_point():
        raise ValueError(f"'x' must be of a floating-point type, but is {x.dtype}. Pass x.float().")
    return x if x.dim() == 2 and is_matrix(x) else densified(x)


def check_linear(lin: Linear, x: Tensor) -> None:
    """Size a lazy layer, and say what is wrong if `x` does not fit."""
    if type(lin) is Linear and isinstance(lin.weight, UninitializedParameter):
        lin(torch.empty(0, x.size(-1), dtype=x.dtype, device=x.device))
    if is_plain(lin):
        check_weight(lin.weight, x)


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
    hooks = lin._forward_hooks, lin._forward_pre_hooks, lin._backward_hooks, lin._backward_pre_hooks
    return (
        type(lin) is Linear and lin.bias is None and "forward" not in vars(lin) and not any(hooks)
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
        out = as_operator(x, working_dtype(dtype), "Sparse 'x'") @ weight.T.to(working_dtype(dtype))
    return [out] if len(lins) == 1 else list(out.chunk(len(lins), dim=-1))


@torch.compiler.disable
def checked_entries(matrix: Adj, dtype: torch.dtype, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and values of a sparse matrix of any shape."""
    row, col, values = sparse_entries(matrix)
    shape = [matrix.size(0), matrix.size(1)]
    for index, size in zip((row, col), shape, strict=True):
        message = f"{name} has an index outside its shape {shape}"
        if violated(outside(index, size), message):
            raise ValueError(f"{message}. Build it with check_invariants=True to find the fault.")
    return row, col, torch.ones_like(row, dtype=dtype) if values is None else values.to(dtype)


@torch.compiler.disable
def as_operator(matrix: Adj, dtype: torch.dtype, name: str) -> Operator:
    row, col, values = checked_entries(matrix, dtype, name)
    # The transpose is sorted only in the backward pass, so the kernel needs its own indices.
    row, col = (index.clone() if index.dtype == torch.int32 else index for index in (row, col))
    return Operator.of(row, col, values, (matrix.size(0), matrix.size(1)))


def widens(lin: Linear, x: Tensor) -> bool:
    """Whether it is cheaper, and the same, to filter before `lin`."""
    return x.layout == torch.strided and is_plain(lin) and x.size(-1) < lin.weight.size(0)
