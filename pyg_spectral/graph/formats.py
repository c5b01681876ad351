"""Every graph format, read as an `edge_index` and its weights."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from pyg_spectral._torch.modes import Mode, read_mode
from pyg_spectral._torch.tensors import coo_parts
from pyg_spectral.graph.checks import check_index_type, check_weight_shape, outside, violated
from pyg_spectral.graph.samples.sampled_index import Mark, SampledIndex, mark_of, unmarked
from pyg_spectral.graph.sparse_autograd import as_coalesced, compressed_values

_GRAPHS = Tensor, SparseTensor
_CONVERSIONS = {
    "networkx": "Take the edge_index of torch_geometric.utils.from_networkx(graph), and its "
    "weight if the edges have one.",
    "scipy": "For a matrix A[source, target], pass the edge_index and edge_weight of "
    "torch_geometric.utils.from_scipy_sparse_matrix(A).",
    "torch_geometric": "Pass data.edge_index, or pyg_spectral.Graph.from_data(data).",
    "numpy": "Pass one of shape [2, edges], which torch.as_tensor makes of an array or list, a "
    "torch sparse matrix or a pyg_spectral.Graph.",
}


def is_sparse_matrix(value: Adj) -> bool:
    if isinstance(value, SparseTensor):
        return True
    return value.layout != torch.strided and is_torch_sparse_tensor(value)


def is_sparse_graph(graph: object) -> bool:
    """`is_sparse_matrix`, for anything that may be passed as a graph."""
    return isinstance(graph, _GRAPHS) and is_sparse_matrix(graph)


def coalesced(graph: Any) -> Any:
    """The graph, with the repeats of a COO matrix merged: they are one entry, not two edges."""
    return graph.coalesce() if isinstance(graph, Tensor) and graph.is_sparse else graph


def matrix_like(like: Adj, edge_index: Tensor, weight: Tensor, shape: tuple[int, int]) -> Adj:
    """Edges as an `adj_t` in the format of another sparse matrix."""
    if isinstance(like, SparseTensor):
        return SparseTensor(edge_index[1], None, edge_index[0], weight, shape)
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), weight, shape, check_invariants=False)
    return matrix.coalesce().to_sparse(layout=like.layout)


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
        index, detached = coo_parts(matrix)
        return index[0], index[1], detached if values is None else values
    if matrix.layout == torch.sparse_csr:
        col = matrix.col_indices()
        row = _expand(matrix.crow_indices(), col)
    else:
        row = matrix.row_indices()
        col = _expand(matrix.ccol_indices(), row)
    return row, col, matrix.values() if values is None else values


@torch.compiler.disable
def checked_entries(matrix: Adj, dtype: torch.dtype, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and values of a sparse matrix of any shape."""
    row, col, values = sparse_entries(matrix)
    row, col = unmarked(row), unmarked(col)
    shape = [matrix.size(0), matrix.size(1)]
    for index, size in zip((row, col), shape, strict=True):
        message = f"{name} has an index outside its shape {shape}"
        if violated(outside(index, size), message, may_wait=False):
            raise ValueError(f"{message}. Build it with check_invariants=True to find the fault.")
    return row, col, torch.ones_like(row, dtype=dtype) if values is None else values.to(dtype)


def _owners(matrix: Adj) -> tuple[Tensor, Tensor | None]:
    """Tensors of indices and of values that live as long as the matrix does."""
    if isinstance(matrix, SparseTensor):
        index, values = matrix.storage.col(), matrix.storage.value()
    elif matrix.is_sparse:
        index, values = coo_parts(matrix)
    else:
        by_row = matrix.layout == torch.sparse_csr
        index, values = matrix.col_indices() if by_row else matrix.row_indices(), matrix.values()
    return unmarked(index), values


def sample_mark(graph: object) -> Mark | None:
    """The mark on a graph that comes from a converted loader's batch."""
    if isinstance(graph, SparseTensor):
        graph = graph.storage.col()
    elif isinstance(graph, EdgeIndex):
        graph = graph.as_tensor()
    return mark_of(graph) if isinstance(graph, SampledIndex) else None


def _expand(ptr: Tensor, index: Tensor) -> Tensor:
    counts = ptr.diff()
    message = "The sparse matrix's compressed indices must rise from 0 to its number of entries"
    bad = (counts < 0).any() | (ptr[0] != 0) | (ptr[-1] != index.numel())
    if violated(bad, message, may_wait=False):
        raise ValueError(message + ". Build it with check_invariants=True to find the fault.")
    return torch.repeat_interleave(counts, output_size=index.numel())


def read_graph(
    graph: Adj,
    edge_weight: Tensor | None,
    num_nodes: int | None,
    reverse: bool,
    bipartite: bool,
    mode: Mode,
) -> tuple[Tensor, Tensor | None, Mark | None, tuple[Tensor, Tensor | None]]:
    """Plain edges and weights of the right shapes and types, whose values are not yet checked.

    After them come any mark of a converted loader, and the caller's tensors that hold the two.
    """
    if not (
        isinstance(graph, _GRAPHS) and (edge_weight is None or isinstance(edge_weight, Tensor))
    ):
        _refuse_classes(graph, edge_weight)
    index, mark, owners = graph, None, None
    if isinstance(graph, SparseTensor) or graph.layout != torch.strided:
        mark = sample_mark(graph)
        index, edge_weight = read_matrix(graph, edge_weight, num_nodes, reverse, bipartite)
        index, owners = unmarked(index), None if mode.plain_ops else _owners(graph)
    elif isinstance(graph, (EdgeIndex, SampledIndex)):
        mark = sample_mark(graph)
        index = unmarked(graph.as_tensor() if isinstance(graph, EdgeIndex) else graph)
    elif mode.plain_ops and not mode.recording:  # torch.func hides a mark within its own wrapper.
        within = torch.func.debug_unwrap(graph)
        if isinstance(within, SampledIndex) and within.shape == graph.shape:
            mark, index = mark_of(within), within.plain
    if not mode.tracing:
        if index.dim() != 2 or index.shape[0] != 2 or index.dtype not in (torch.int64, torch.int32):
            check_index_type(index)  # which says what is wrong
        if edge_weight is not None:
            check_weight_shape(edge_weight, index)
    weight = edge_weight if edge_weight is None or edge_weight.dim() == 1 else edge_weight.flatten()
    return index, weight, mark, owners or (index, edge_weight)


def read_edges(
    graph: Adj, edge_weight: Tensor | None, num_nodes: int | None, reverse: bool = False
) -> tuple[Tensor, Tensor | None]:
    """The first two results of `read_graph`, for a graph with one set of nodes."""
    return read_graph(graph, edge_weight, num_nodes, reverse, False, read_mode())[:2]


def _refuse_classes(edge_index: Any, edge_weight: Any) -> None:
    if not isinstance(edge_index, _GRAPHS):
        kind = type(edge_index)
        package = kind.__module__.partition(".")[0]
        fix = _CONVERSIONS.get(package, _CONVERSIONS["numpy"])
        raise TypeError(f"'edge_index' is a {package}.{kind.__name__}, not a tensor. {fix}")
    raise TypeError(
        f"'edge_weight' is of type {type(edge_weight).__name__}. "
        "Pass a tensor with one weight for each edge, and any num_nodes by name."
    )


def read_matrix(
    adj_t: Adj, edge_weight: Tensor | None, num_nodes: int | None, reverse: bool, bipartite: bool
) -> tuple[Tensor, Tensor | None]:
    if edge_weight is not None:
        raise ValueError(
            "'edge_weight' was given together with a sparse adjacency, which has weights of its "
            "own. Leave it out, as PyG ignores it there, or put the weights into the matrix."
        )
    if reverse:
        raise ValueError(
            "A sparse adjacency is adj_t[target, source], so flow='target_to_source' is "
            "ambiguous. Pass its transpose and keep the default flow."
        )
    target, source, values = sparse_entries(adj_t)
    # TorchScript needs this isinstance, although both types have a `size`.
    shape = list(adj_t.shape) if isinstance(adj_t, Tensor) else [adj_t.size(0), adj_t.size(1)]
    fits = shape[0] == shape[1] and (num_nodes is None or shape[0] == num_nodes)
    if not (fits or bipartite):
        raise ValueError(
            f"The sparse adjacency has shape {shape}. It must be square, with a row for each "
            "node of 'x': give its size when you build it."
        )
    return torch.stack([source, target]), values


def declared_sizes(graph: Any) -> tuple[int | None, int | None]:
    """The number of sources and of targets, where the format carries them."""
    if isinstance(graph, EdgeIndex):
        return graph.sparse_size()
    if is_sparse_graph(graph):
        return graph.size(1), graph.size(0)
    return None, None


def declared_size(graph: Adj) -> int | None:
    sources, targets = declared_sizes(graph)
    return None if sources is None or targets is None else max(sources, targets)


def graph_of_data(data: Data, weight_attr: str | None) -> tuple[Adj, Tensor | None]:
    """The edges of a `Data` object, from `edge_index` or else `adj_t`."""
    if isinstance(data, HeteroData):
        raise TypeError("'data' is a HeteroData. Pass data.to_homogeneous() or a single graph.")
    names = data.keys()
    if "edge_index" not in names and "adj_t" in names:
        return data.adj_t, None
    if "edge_index" not in names:
        raise ValueError("'data' has neither 'edge_index' nor 'adj_t'. Build its edges first.")
    if weight_attr in names:
        return data.edge_index, data[weight_attr]
    if weight_attr not in (None, "edge_weight"):
        raise ValueError(
            f"'data' has no attribute {weight_attr!r}. Set 'weight_attr' to the name of its "
            "edge weights, or to None."
        )
    return data.edge_index, None
