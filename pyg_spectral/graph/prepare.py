"""From a layer's arguments to edges it can send messages on, or to a kernel operator."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_spectral.graph.checks import check_index_range, check_options, without_waiting
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.formats import declared_size, is_matrix, read_edges
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.normalization import Entries, Recipe, with_diagonal, working_dtype
from pyg_spectral.graph.reuse import find
from pyg_spectral.kernels.handles import blank_handle, from_handle, opaque, to_handle
from pyg_spectral.kernels.operator import Operator

if TYPE_CHECKING:
    GraphLike: TypeAlias = Adj | Graph
else:
    GraphLike = Adj  # TorchScript reads the layers' annotations, and cannot compile Graph

# Changes a matrix's entries in a way that depends on other tensors of the call.
Adjust = Callable[[Edges, Entries], Entries]


def normalize(
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    normalization: str | None = "sym",
    self_loops: float | None = 1.0,
    laplacian: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    r"""A graph's Laplacian, by default $I - \tilde D^{-1/2} \tilde A \tilde D^{-1/2}$.

    Degrees are summed at the receiving end, and repeated edges add up. The result is
    differentiable in the weights.

    Args:
        edge_index: The edges as `[2, edges]`, a sparse `adj_t[target, source]` or a `Graph`.
        edge_weight: One weight for each edge.
        num_nodes: The number of nodes. By default it is read from the edges.
        normalization: `"sym"`, `"rw"` for $I - D^{-1} A$, or `None` for $D - A$.
        self_loops: The weight of the loop added to each node that has none. 0 leaves
            loops alone, and `None` removes them.
        laplacian: `False` gives the normalised adjacency.
        flow: `"source_to_target"` or `"target_to_source"`.
        dtype: The type of the result. By default that of floating weights, or torch's.

    Shapes:
        The result is an `edge_index` `[2, entries]` and an `edge_weight` `[entries]`: the
        non-loop edges as given, then one diagonal entry for each node.
    """
    check_options(normalization, self_loops)
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"'flow' must be 'source_to_target' or 'target_to_source', not {flow!r}.")
    recipe = Recipe(normalization, self_loops, laplacian, flow == "target_to_source")
    edges = checked_edges(edge_index, edge_weight, num_nodes, recipe.reverse)
    dtype = result_dtype(dtype, edges.edge_weight)
    index, weight = with_diagonal(edges.edge_index, edges.entries(recipe, working_dtype(dtype)))
    return index.long(), weight.to(dtype)


def result_dtype(dtype: torch.dtype | None, like: Tensor | None) -> torch.dtype:
    """`dtype` if given, else that of a floating tensor, else torch's default."""
    if dtype is None:
        floating = like is not None and like.is_floating_point()
        return like.dtype if like is not None and floating else torch.get_default_dtype()
    if not dtype.is_floating_point:
        raise ValueError(f"'dtype' must be a floating-point type, but is {dtype}.")
    return dtype


def checked_edges(
    graph: GraphLike, edge_weight: Tensor | None, num_nodes: int | None, reverse: bool = False
) -> Edges:
    """Any graph as checked tensors, with nothing kept for later."""
    if isinstance(graph, Graph):
        return _edges_of_graph(graph, edge_weight, num_nodes)
    index, weight = read_edges(graph, edge_weight, num_nodes, reverse)
    if num_nodes is None:
        num_nodes = maybe_num_nodes(index, declared_size(graph))
    check_index_range(index, num_nodes)
    return Edges(index, weight, num_nodes)


def _edges_of_graph(graph: Graph, edge_weight: Tensor | None, num_nodes: int | None) -> Edges:
    num_nodes = graph.num_nodes if num_nodes is None else num_nodes
    if num_nodes < graph.num_nodes or (graph._sized and num_nodes != graph.num_nodes):
        raise ValueError(
            f"The Graph has {graph.num_nodes} nodes, but the features have {num_nodes}. "
            "Give the Graph its num_nodes, and 'x' its nodes along the layer's 'node_dim'."
        )
    if edge_weight is None:
        return Edges(graph._edge_index, graph._edge_weight, num_nodes, graph._degree)
    if graph._degree is not None:
        raise ValueError(
            "The degrees of a sampled Graph belong to the weights it was built with, so "
            "'edge_weight' cannot replace those. Put the weights into the Graph."
        )
    return Edges(*read_edges(graph._edge_index, edge_weight, num_nodes), num_nodes)


def prepare(
    graph: GraphLike,
    edge_weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    recipe: Recipe,
    adjust: Adjust | None = None,
) -> Operator:
    """The recipe's matrix for the kernels, reusing whatever earlier calls prepared."""
    compiling, shape = torch.compiler.is_compiling(), (num_nodes, num_nodes)
    if isinstance(graph, Graph):
        edges = _edges_of_graph(graph, edge_weight, num_nodes)
        if num_nodes != graph.num_nodes:
            return prepare(edges.edge_index, edges.edge_weight, num_nodes, dtype, recipe, adjust)
        constant = adjust is None and edge_weight is None
        prepared = graph._handle
    else:
        edges = Edges(*read_edges(graph, edge_weight, num_nodes, recipe.reverse), num_nodes)
        weight = edges.edge_weight
        learned = weight is not None and weight.requires_grad and torch.is_grad_enabled()
        # A parameter changes at every step, and a weak reference would stop torch swapping it.
        constant = adjust is None and not (learned or isinstance(edge_weight, Parameter))
        weight = weight if constant else None
        if compiling:
            prepared = _find(edges.edge_index, weight, num_nodes)
        else:
            weight_owner = graph if is_matrix(graph) else edge_weight
            prepared = to_handle(find(graph, edges.edge_index, weight_owner, weight, num_nodes))

    if constant and compiling:
        return Operator(_matrix(prepared, dtype, *recipe), shape, recipe.reverse)
    if constant:
        return Operator(
            to_handle(from_handle(prepared).matrix(recipe, dtype)), shape, recipe.reverse
        )
    with without_waiting() if isinstance(graph, Graph) and not compiling else nullcontext():
        entries = edges.entries(recipe, dtype)
        entries = entries if adjust is None else adjust(edges, entries)
    return Operator.bind(prepared, edges.pattern_values(entries, recipe), shape, recipe.reverse)


# Under torch.compile, these two look up the prepared graph when the compiled code runs.
@opaque(blank_handle)
def _find(edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> Tensor:
    return to_handle(find(edge_index, edge_index, edge_weight, edge_weight, num_nodes))


@opaque(blank_handle)
def _matrix(
    prepared: Tensor,
    dtype: torch.dtype,
    normalization: str | None,
    self_loops: float | None,
    laplacian: bool,
    reverse: bool,
    out_degree: bool,
    scale: float,
    shift: float,
    symmetric: bool,
    bounded: bool,
    lambda_max: float | None,
) -> Tensor:
    operator = normalization, self_loops, laplacian, reverse, out_degree, scale, shift
    recipe = Recipe(*operator, symmetric, bounded, lambda_max)
    return to_handle(from_handle(prepared).matrix(recipe, dtype))
