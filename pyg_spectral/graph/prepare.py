"""From a layer's arguments to its `GraphMatrix`."""

from typing import TYPE_CHECKING, Any, TypeAlias

from torch import Tensor
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_spectral._torch.handles import Handle, blank_handle, from_handle, opaque
from pyg_spectral._torch.modes import Mode, are_plain, read_mode
from pyg_spectral.graph.checks import check_index_range, check_sides
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.formats import (
    declared_size,
    is_sparse_graph,
    read_edges,
    read_graph,
)
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.laplacians.mass import refuse_mass
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.reuse import Prepared, find
from pyg_spectral.graph.samples.sampled_index import Mark

if TYPE_CHECKING:
    GraphLike: TypeAlias = Adj | Graph
else:
    GraphLike = Adj  # TorchScript reads the layers' annotations, and cannot compile Graph


def checked_edges(
    graph: GraphLike,
    edge_weight: Tensor | None,
    num_nodes: int | None,
    reverse: bool = False,
) -> Edges:
    """Any graph as checked tensors, with nothing kept for later."""
    if isinstance(graph, Graph):
        return _edges_of_graph(graph, edge_weight, num_nodes)
    index, weight = read_edges(graph, edge_weight, num_nodes, reverse)
    if num_nodes is None:
        num_nodes = maybe_num_nodes(index, declared_size(graph))
    check_index_range(index, num_nodes)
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
    mark: Mark, edges: Edges, spec: Spec, reverse: bool, layer: object, mode: Mode
) -> Tensor | None:
    """Check edges that come from a converted loader. Return any true degrees that `spec` needs."""
    index, weight, num_nodes = edges[:3]
    hops, user = getattr(layer, "num_hops", None), type(layer).__name__
    if mark.is_pooled(num_nodes):
        return None
    if spec.uses_degrees:
        return mark.true_degrees(index, weight, num_nodes, hops, user, mode)
    mark.check_use_without_degrees(index, weight, reverse, hops, user, mode)
    return None


def _edges_of_graph(graph: Graph, edge_weight: Tensor | None, num_nodes: int | None) -> Edges:
    num_nodes = graph.num_nodes if num_nodes is None else num_nodes
    if num_nodes < graph.num_nodes or (graph._size_is_fixed and num_nodes != graph.num_nodes):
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
    mode: Mode | None = None,
    layer: Any = None,
    for_kernels: bool = True,
) -> GraphMatrix:
    """The spec's matrix. One `for_kernels` reuses whatever earlier calls have prepared.

    A bipartite graph has `sizes`, one for each row of its edges, and `num_nodes` is the larger.
    Only for a `layer` do a converted loader's edges get the full graph's degrees.
    """
    mode, both = mode or read_mode(), sizes or (num_nodes, num_nodes)
    if isinstance(graph, Graph):
        return _of_graph(
            graph, edge_weight, num_nodes, spec, reverse, sizes, mode, layer, for_kernels
        )
    index, weight, mark, owners = read_graph(
        graph, edge_weight, num_nodes, reverse, bool(sizes), mode
    )
    learned = weight is not None and weight.requires_grad and mode.grad
    constant, prepared = None if learned else weight, None
    if not for_kernels:
        check_sides(index, both)
    elif mode.watched or not are_plain(index, constant):
        prepared = _find(index, constant, *both, watched=True)
    else:
        # A matrix's edges are read anew at each call, so no count of edits can vouch for them.
        cached = owners[0] is index and layer is not None and layer.cached
        prepared = find(index, constant, both, *owners, cached)

    table = None
    if mark is not None and layer is not None:
        table = sampled_degrees(mark, Edges(index, weight, num_nodes), spec, reverse, layer, mode)
        if table is not None and prepared is not None:
            prepared = _as_sample(prepared, table, watched=isinstance(prepared, Tensor))
    if not isinstance(prepared, Prepared):
        edges = Edges(index, weight, num_nodes, table)
        return GraphMatrix(edges, spec, reverse, sizes, prepared, for_kernels and not learned)
    if learned:  # This takes the private index, as the caller may edit its own before backward.
        edges = prepared.edges._replace(edge_weight=weight)
        return GraphMatrix(edges, spec, reverse, sizes, prepared.pattern)
    return prepared.matrix_of(spec, reverse)


def _of_graph(
    graph: Graph,
    edge_weight: Tensor | None,
    num_nodes: int,
    spec: Spec,
    reverse: bool,
    sizes: tuple[int, int] | None,
    mode: Mode,
    layer: Any,
    for_kernels: bool,
) -> GraphMatrix:
    """`prepare` for a `Graph`, which has been checked and copied already."""
    if layer is not None and graph._mass is not None and not spec.takes_mass:
        refuse_mass(type(layer).__name__)
    if layer is not None and graph._reach is not None:
        graph._reach.check(getattr(layer, "num_hops", None), type(layer).__name__)
    edges = _edges_of_graph(graph, edge_weight, num_nodes)
    if num_nodes != graph.num_nodes or sizes is not None:
        return prepare(*edges[:3], spec, reverse, sizes, mode, None, for_kernels)
    if not for_kernels:
        return GraphMatrix(edges, spec, reverse)
    prepared = graph._handle if mode.watched else from_handle(graph._handle)
    if edge_weight is None and not mode.watched:
        return from_handle(prepared).matrix_of(spec, reverse)
    return GraphMatrix(edges, spec, reverse, None, prepared, edge_weight is None, may_wait=False)


@opaque(blank_handle)
def _as_sample(prepared: Tensor, table: Tensor) -> Tensor:
    sample: Handle = from_handle(prepared).as_sample(table)
    return sample


@opaque(blank_handle)
def _find(edge_index: Tensor, edge_weight: Tensor | None, sources: int, targets: int) -> Tensor:
    prepared: Handle = find(edge_index, edge_weight, (sources, targets), edge_index, edge_weight)
    return prepared
