"""Every graph format, read as an `edge_index` and its weights."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from pyg_spectral.graph.checks import check_index_type, check_weight_shape
from pyg_spectral.graph.sparse_autograd import as_coalesced, compressed_values


def is_matrix(value: Adj) -> bool:
    if isinstance(value, SparseTensor):
        return True
    return is_torch_sparse_tensor(value)


def densified(x: Tensor) -> Tensor:
    # Under vmap, even a to_dense() that does nothing falls back to a loop.
    return x if x.layout == torch.strided else x.to_dense()


def is_rectangular(value: Any) -> bool:
    return is_matrix(value) and value.size(0) != value.size(1)


def sparse_entries(matrix: Adj) -> tuple[Tensor, Tensor, Tensor | None]:
    """Rows, columns and values. The indices are unchecked, and may repeat."""
    if isinstance(matrix, SparseTensor):
        return matrix.coo()
    if matrix.dim() != 2 or matrix.dense_dim() != 0:
        raise ValueError(
            f"A sparse matrix must have two sparse dimensions and no others, but has shape "
            f"{list(matrix.shape)}. Store one number for each entry."
        )
    values: Tensor | None = None
    if matrix.requires_grad and torch.is_grad_enabled():
        if torch.jit.is_scripting():
            matrix = matrix.coalesce() if matrix.is_sparse else matrix
        else:
            values = compressed_values(matrix)
            matrix = as_coalesced(matrix) if values is None else matrix
        values = matrix.values() if values is None else values
    if matrix.is_sparse:
        row, col = matrix._indices()[0], matrix._indices()[1]
        return row, col, matrix._values() if values is None else values
    if matrix.layout == torch.sparse_csr:
        col = matrix.col_indices()
        row = _expand(matrix.crow_indices(), col)
    else:
        row = matrix.row_indices()
        col = _expand(matrix.ccol_indices(), row)
    return row, col, matrix.values() if values is None else values


def _expand(ptr: Tensor, index: Tensor) -> Tensor:
    counts = ptr.diff()
    if bool((counts < 0).any()) or int(ptr[0]) != 0 or int(ptr[-1]) != index.numel():
        raise ValueError(
            "The sparse matrix's compressed indices must rise from 0 to its number of entries. "
            "Build it with check_invariants=True to find the fault."
        )
    return torch.repeat_interleave(counts, output_size=index.numel())


def read_edges(
    edge_index: Adj, edge_weight: Tensor | None, num_nodes: int | None, reverse: bool = False
) -> tuple[Tensor, Tensor | None]:
    """Plain tensors of the right shapes and types. Their values are not yet checked."""
    if not torch.jit.is_scripting():
        _check_classes(edge_index, edge_weight)
    if is_matrix(edge_index):
        index, edge_weight = _read_matrix(edge_index, edge_weight, num_nodes, reverse)
    else:
        assert isinstance(edge_index, Tensor)
        index = edge_index
        if not torch.jit.is_scripting():
            index = index.as_tensor() if isinstance(index, EdgeIndex) else index
    if not torch.jit.is_tracing():
        check_index_type(index)
        if edge_weight is not None:
            check_weight_shape(edge_weight, index)
    return index, None if edge_weight is None else edge_weight.flatten()


def _check_classes(edge_index: Any, edge_weight: Any) -> None:
    if not isinstance(edge_index, Tensor | SparseTensor):
        raise TypeError(
            f"'edge_index' is of type {type(edge_index).__name__}. Pass a tensor of shape "
            "[2, edges] (torch.as_tensor makes one), a torch sparse matrix or a Graph."
        )
    if edge_weight is not None and not isinstance(edge_weight, Tensor):
        raise TypeError(
            f"'edge_weight' is of type {type(edge_weight).__name__}. "
            "Pass a tensor with one weight for each edge, and any num_nodes by name."
        )


def _read_matrix(
    adj_t: Adj, edge_weight: Tensor | None, num_nodes: int | None, reverse: bool
) -> tuple[Tensor, Tensor | None]:
    if edge_weight is not None:
        raise ValueError(
            "'edge_weight' was given together with a sparse adjacency, which has weights of its "
            "own. Put the weights into the matrix, or pass a plain 'edge_index'."
        )
    if reverse:
        raise ValueError(
            "A sparse adjacency is adj_t[target, source], so flow='target_to_source' is "
            "ambiguous. Pass its transpose and keep the default flow."
        )
    target, source, values = sparse_entries(adj_t)
    # The test tells TorchScript which of the two types it has.
    shape = list(adj_t.shape) if isinstance(adj_t, Tensor) else [adj_t.size(0), adj_t.size(1)]
    if shape[0] != shape[1] or (num_nodes is not None and shape[0] != num_nodes):
        raise ValueError(
            f"The sparse adjacency has shape {shape}. It must be square, with a row for each "
            "node of 'x': give its size when you build it."
        )
    return torch.stack([source, target]), values


def declared_size(edge_index: Adj) -> int | None:
    """The number of nodes, where the format carries one."""
    if isinstance(edge_index, EdgeIndex):
        rows, columns = edge_index.sparse_size()
        return None if rows is None or columns is None else max(rows, columns)
    return edge_index.size(0) if is_matrix(edge_index) else None


def graph_of_data(data: Data, weight_attr: str | None) -> tuple[Adj, Tensor | None]:
    """The edges of a `Data` object, from `edge_index` or else `adj_t`."""
    if isinstance(data, HeteroData):
        raise TypeError("'data' is a HeteroData. Pass data.to_homogeneous() or a single graph.")
    if "edge_index" not in data and "adj_t" in data:
        return data.adj_t, None
    if "edge_index" not in data:
        raise ValueError("'data' has neither 'edge_index' nor 'adj_t'. Build its edges first.")
    if weight_attr is not None and weight_attr in data:
        return data.edge_index, data[weight_attr]
    if weight_attr not in (None, "edge_weight"):
        raise ValueError(
            f"'data' has no attribute {weight_attr!r}. Set 'weight_attr' to the name of its "
            "edge weights, or to None."
        )
    return data.edge_index, None
