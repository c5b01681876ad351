"""From a layer's arguments to the source of its operator."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import Tensor
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_spectral.graph.checks import check_sides
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.formats import (
    declared_size,
    is_matrix,
    is_sparse_graph,
    read_edges,
    stored_tensors,
)
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.reuse import find
from pyg_spectral.graph.sampled_index import Mark
from pyg_spectral.graph.specs import Spec
from pyg_spectral.operators.handles import Handle, blank_handle, from_handle, opaque
from pyg_spectral.operators.modes import is_watched

if TYPE_CHECKING:
    GraphLike: TypeAlias = Adj | Graph
else:
    GraphLike = Adj  # TorchScript reads the layers' annotations, and cannot compile Graph


def checked_edges(
    graph: GraphLike,
    edge_weight: Tensor | None,
    num_nodes: int | None,
    reverse: bool = False,
    sizes: tuple[int, int] | None = None,
) -> Edges:
    """Any graph as checked tensors, with nothing kept for later. `sizes` are as in `prepare`."""
    if isinstance(graph, Graph):
        edges = _edges_of_graph(graph, edge_weight, num_nodes)
        if sizes is not None:
            check_sides(edges.edge_index, sizes)
        return edges
    index, weight = read_edges(graph, edge_weight, num_nodes, reverse, sizes is not None)
    if num_nodes is None:
        num_nodes = maybe_num_nodes(index, declared_size(graph))
    check_sides(index, sizes or (num_nodes, num_nodes))
    return Edges(index, weight, num_nodes)


def has_weights(graph: GraphLike, edge_weight: Tensor | None) -> bool:
    """Whether there are weights beside the graph, or in it. A torch matrix always has some."""
    if edge_weight is not None:
        return True
    if isinstance(graph, Graph):
        return graph._edge_weight is not None
    return graph.has_value() if isinstance(graph, SparseTensor) else is_sparse_graph(graph)


def on_host(graph: GraphLike, edge_weight: Tensor | None) -> tuple[GraphLike, Tensor | None]:
    return graph.to("cpu"), None if edge_weight is None else edge_weight.cpu()


def sampled_degrees(
    mark: Mark, edges: Edges, spec: Spec, reverse: bool, hops: int | None, user: str
) -> Tensor | None:
    """Check edges that come from a converted loader. Return any true degrees that `spec` needs."""
    index, weight, num_nodes = edges[:3]
    if mark.is_pooled(num_nodes):
        return None
    if spec.uses_degrees:
        return mark.true_degrees(index, weight, num_nodes, hops, user)
    mark.check_use_as_given(index, weight, reverse, hops, user)
    return None


def _edges_of_graph(graph: Graph, edge_weight: Tensor | None, num_nodes: int | None) -> Edges:
    num_nodes = graph.num_nodes if num_nodes is None else num_nodes
    if num_nodes < graph.num_nodes or (graph._sized and num_nodes != graph.num_nodes):
        raise ValueError(
            f"The Graph has {graph.num_nodes} nodes, but the features have {num_nodes}. "
            "Give the Graph its num_nodes, and 'x' its nodes along the layer's 'node_dim'."
        )
    if edge_weight is None:
        return Edges(graph._edge_index, graph._edge_weight, num_nodes, graph._degree, graph._mass)
    if graph._degree is not None:
        raise ValueError(
            "The degrees of a sampled Graph belong to the weights it was built with, so "
            "'edge_weight' cannot replace those. Put the weights into the Graph."
        )
    return Edges(
        *read_edges(graph._edge_index, edge_weight, num_nodes), num_nodes, None, graph._mass
    )


def prepare(
    graph: GraphLike,
    edge_weight: Tensor | None,
    num_nodes: int,
    spec: Spec,
    reverse: bool = False,
    sizes: tuple[int, int] | None = None,
    cached: bool = False,
) -> GraphMatrix:
    """The spec's matrix for the kernels, reusing whatever earlier calls prepared.

    A bipartite graph has `sizes`, one for each row of its edges. `num_nodes` is the larger.
    """
    if isinstance(graph, Graph):
        edges = _edges_of_graph(graph, edge_weight, num_nodes)
        if num_nodes != graph.num_nodes or sizes is not None:
            return prepare(edges.edge_index, edges.edge_weight, num_nodes, spec, reverse, sizes)
        prepared = graph._handle if is_watched() else from_handle(graph._handle)
        return GraphMatrix(edges, spec, reverse, None, prepared, edge_weight is None, False)

    index, given = read_edges(graph, edge_weight, num_nodes, reverse, sizes is not None)
    learned = given is not None and given.requires_grad and torch.is_grad_enabled()
    weight, both = None if learned else given, sizes or (num_nodes, num_nodes)
    if is_watched(index, weight):
        prepared, edges = _find(index, weight, *both), Edges(index, given, num_nodes)
    else:
        prepared = find(
            index,
            weight,
            both,
            *stored_tensors(graph, edge_weight),
            cached and not is_matrix(graph),
        )
        # The caller may edit its own tensors before the backward pass.
        edges = prepared.edges._replace(edge_weight=given) if learned else prepared.edges
    return GraphMatrix(edges, spec, reverse, sizes, prepared, not learned)


def with_full_degree(matrix: GraphMatrix, table: Tensor) -> GraphMatrix:
    """The same matrix, for edges that are a sample of a graph with these degrees."""
    prepared = matrix.prepared if matrix.prepared is None else _as_sample(matrix.prepared, table)
    return replace(matrix, edges=matrix.edges._replace(full_degree=table), prepared=prepared)


@opaque(blank_handle)
def _as_sample(prepared: Tensor, table: Tensor) -> Tensor:
    sample: Handle = from_handle(prepared).as_sample(table)
    return sample


@opaque(blank_handle)
def _find(edge_index: Tensor, edge_weight: Tensor | None, sources: int, targets: int) -> Tensor:
    prepared: Handle = find(edge_index, edge_weight, (sources, targets), edge_index, edge_weight)
    return prepared
