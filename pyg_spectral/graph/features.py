"""Node features, dense or sparse."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_spectral.graph.formats import checked_entries, is_sparse_matrix


def checked_tensor(x: object, name: str = "x", shape: str = "[nodes, features]") -> Tensor:
    """An argument as a torch tensor of any layout. An array or a list is refused."""
    if isinstance(x, SparseTensor):
        x = x.to_torch_sparse_coo_tensor()
    if not isinstance(x, Tensor):
        raise TypeError(f"'{name}' is of type {type(x).__name__}. Pass a tensor of {shape}.")
    return x


def read_features(x: object, node_dim: int) -> Tensor:
    """`x` as a dense tensor or a sparse matrix."""
    if isinstance(x, (tuple, list)):
        raise ValueError(
            "'x' is a pair, as for a bipartite graph, but a spectral filter needs one set of "
            "nodes. Pass one tensor, or use a bipartite layer such as SAGEConv."
        )
    if not isinstance(x, Tensor):
        x = checked_tensor(x)
    if not (0 <= node_dim < x.dim() - 1 or -x.dim() <= node_dim < -1):
        raise ValueError(
            f"'x' has shape {list(x.shape)}, but needs nodes along dimension {node_dim} and "
            "features along the last. For a single feature, pass x.unsqueeze(-1)."
        )
    if not x.is_floating_point():
        if x.dtype not in (torch.complex64, torch.complex128):
            fix = "x.cfloat()" if x.is_complex() else "x.float()"
            raise ValueError(f"'x' must be of a floating-point type, not {x.dtype}. Pass {fix}.")
        return densified(x)
    return (
        x if x.layout == torch.strided or (x.dim() == 2 and is_sparse_matrix(x)) else x.to_dense()
    )


def require_real(x: Tensor, cause: str, fix: str = "") -> None:
    if x.is_complex():
        raise ValueError(
            f"'x' is complex, but {cause}. Pass torch.view_as_real(x).flatten(-2), which has its "
            f"parts as twice the columns{fix}."
        )


def densified(x: Tensor) -> Tensor:
    # Under vmap, even a to_dense() that does nothing falls back to a loop.
    if x.layout == torch.strided:
        return x
    if x.dim() == 2 and is_sparse_matrix(x):
        checked_entries(x.detach(), x.dtype, "Sparse 'x'")  # torch would write out of bounds
    return x.to_dense()
