"""The calls at which a converted layer's result would not be PyG's, which `strict` refuses.

Each test is made of tensor operations, so that it compiles, and runs once for a constant graph.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_spectral._compat import CACHED_GRAPH, coo_parts, explainer_masks
from pyg_spectral.graph.checks import violated
from pyg_spectral.graph.entries import Entries, degree_table, sum_at, working_dtype
from pyg_spectral.graph.formats import is_matrix
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import checked_edges
from pyg_spectral.graph.specs import Adjacency, Laplacian
from pyg_spectral.graph.symmetry import scrambled
from pyg_spectral.kernels.devices import exact_device, to_tensor
from pyg_spectral.nn.cheb_scale import onto_unit_interval
from pyg_spectral.operators.handles import from_handle
from pyg_spectral.operators.modes import has_shape_only, is_readable, is_recording, needs_plain_ops


def refuse(layer: Any, differs: Tensor | bool, cause: str, fix: str) -> None:
    message = (
        f"This converted {type(layer).__name__} would not give PyG's result here: {cause}. To keep "
        f"PyG's numbers, {fix}. To get the formula's, call convert(model, strict=False) and retrain"
    )
    if violated(differs, message) if isinstance(differs, Tensor) else differs:
        raise ValueError(message + ".")


def check_adjacency(layer: Any, matrix: Any, graph: Any, x: Tensor) -> None:
    """For the layers that use PyG's `gcn_norm`."""
    edges, loops = matrix.edges, matrix.spec.self_loops
    if matrix.spec.normalization is None or edges.full_degree is not None:
        return
    form = "SparseTensor" if isinstance(graph, SparseTensor) else "edges"
    form = "matrix" if isinstance(graph, Tensor) and is_matrix(graph) else form
    weight = edges.edge_weight
    if form == "edges" and weight is None and loops == 2:
        form = "improved"
    if loops and (form != "edges" or weight is not None):
        _once(matrix, form, _check_loops, layer, matrix, form)
    if form == "matrix" and not loops and graph.is_sparse and not graph.is_coalesced():
        row = coo_parts(graph)[0][0]
        cause = "PyG takes this COO matrix for coalesced, and misplaces its entries"
        refuse(
            layer, row.diff() < 0, cause, "leave the layer unconverted, or mend it by coalesce()"
        )
    if weight is not None and weight.dtype == torch.float16:
        degree = sum_at(matrix.directed().edge_index[1], weight.detach().float(), edges.num_nodes)
        cause = "PyG sums these degrees in float16, where they overflow"
        refuse(layer, degree.half().isinf(), cause, "leave the layer unconverted")
    # PyG's cache outlasts `cached`.
    if CACHED_GRAPH in vars(layer) and (layer.cached or getattr(layer, CACHED_GRAPH) is not None):
        dtype = working_dtype(x.dtype)
        hold(layer, CACHED_GRAPH, _once(matrix, dtype, signature, matrix, dtype), "graph")


_LOOPS = {
    "improved": ("PyG ignores improved=True on edges without weights", "set improved=False"),
    "edges": ("PyG keeps the last of a node's repeated loops, not their sum", "drop the others"),
    "SparseTensor": ("PyG overwrites the loops of a SparseTensor", "remove them from it"),
    "matrix": (
        "PyG adds a loop to one that a sparse matrix already has",
        "add the loops yourself, with PyG's add_self_loops, and set add_self_loops=False",
    ),
}


def _check_loops(layer: Any, matrix: GraphMatrix, form: str) -> None:
    edges, fill = matrix.edges.for_float64(), getattr(matrix.spec, "self_loops", 0.0)
    (source, target), nodes = edges.edge_index, edges.num_nodes
    is_loop = source == target
    at_once = is_loop.is_cpu and is_readable(is_loop) and not needs_plain_ops()
    if form != "improved" and at_once and not is_loop.any():
        return
    weight = None if edges.edge_weight is None else edges.edge_weight.detach().double()
    _, given, count = degree_table(source, target, weight, nodes, torch.float64)
    differs = count == 0 if form == "improved" else count > (form == "edges")
    if form == "SparseTensor":
        differs = differs & ((1.0 if weight is None else given) != fill)
    # A node that has no other edge gets 1, whatever its loop weighs.
    ends = sum_at(edges.edge_index.flatten(), (~is_loop).double().repeat(2), nodes)
    refuse(layer, differs & ((ends > 0) | ((count > 0) & (given == 0))), *_LOOPS[form])


def check_chebyshev(layer: Any, matrix: Any, batch: Tensor | None, lambda_max: Any) -> None:
    """For `ChebConv`, whose `matrix` is `2L/λ_max − I`."""
    edges, kind = matrix.edges, layer.normalization
    if edges.full_degree is not None or len(layer.lins) == 1:
        return
    if kind == "rw":
        cause = "PyG divides each edge by its sender's out-degree, and 'rw' by its receiver's"
        fix = "leave the layer unconverted"
    elif lambda_max is None and kind is None and batch is not None:
        cause = "PyG takes one lambda_max from the whole batch, not one from each graph"
        fix = "leave out 'batch'"
    elif lambda_max is None and kind is not None and edges.edge_weight is not None:
        cause = "with negative weights, PyG's default lambda_max exceeds 2"
        fix = "pass twice the Laplacian's largest entry as 'lambda_max'"
    else:
        return

    def compare() -> None:
        if kind == "sym" and matrix.within_limit():
            return
        given = None if lambda_max is None else to_tensor(lambda_max)
        theirs = Laplacian(kind, None).entries(edges.flipped(), matrix._widest())
        theirs = onto_unit_interval(
            edges.edge_index, theirs, None if given is None else batch, given
        )
        ours = matrix.entries(matrix._widest())
        refuse(layer, _apart(*(_flat(matrix, entries) for entries in (theirs, ours))), cause, fix)

    _once(matrix, ("Chebyshev", lambda_max is None), compare)


def _flat(matrix: GraphMatrix, entries: Entries) -> Tensor:
    return torch.cat([entries.edges.masked_fill(matrix.edges.is_loop(), 0.0), entries.diagonal])


def check_values_unused(layer: Any, matrix: Any, graph: Any) -> None:
    if isinstance(graph, Tensor) and is_matrix(graph) and layer._weighs():
        cause = "PyG drops a sparse matrix's values when it builds single messages"
        refuse(layer, matrix.edges.edge_weight != 1, cause, "set those values to 1")


def check_mask_order(layer: Any, matrix: GraphMatrix, sent: Tensor) -> None:
    mask, given = explainer_masks(layer)[0], matrix.edges.edge_index
    if mask is not None and len(mask) == sent.size(1) == given.size(1):
        cause = "every node has a loop, so PyG applies the explainer's mask to the wrong edges"
        refuse(layer, sent != given, cause, "leave the layer unconverted")


def hold(layer: Any, name: str, value: Tensor, what: str) -> None:
    """Refuse a `value` other than the first, which is kept where PyG keeps its cache."""
    first = getattr(layer, name)
    if first is value or has_shape_only(value) or (needs_plain_ops() and is_recording()):
        return
    if first is not None:
        cause = f"with cached=True, PyG goes on using the {what} of its first call"
        refuse(layer, _apart(first.to(value.device), value), cause, f"pass the same {what}")
        cause = "with cached=True, PyG passes no gradient back after its first call"
        refuse(layer, value.requires_grad, cause, "detach 'x' and 'edge_weight'")
    if needs_plain_ops() or (first is not None and is_recording()):
        return
    # A constant graph gives one tensor at every call. Keeping that one saves comparing it again.
    if first is None or layer._holds_pygs_cache or first.to(value.device).equal(value):
        setattr(layer, name, value.detach() if value.requires_grad else value)
        layer._holds_pygs_cache = False


def signature(matrix: GraphMatrix, dtype: torch.dtype) -> Tensor:
    """The matrix times a fixed signal, which tells it from another."""
    device = matrix.edges.edge_index.device
    signal = scrambled(matrix.edges.num_nodes, exact_device(device))[:, None] + 1
    if matrix.prepared is None:
        return matrix.probe(1)[1](signal).to(dtype)[:, 0].to(device)
    return (matrix.product(dtype) @ signal.to(dtype).to(device))[:, 0]


def signature_of_cache(layer: Any, graph: Any, weight: Tensor | None) -> Tensor:
    """That of the normalised graph that one of PyG's layers has cached."""
    reverse = layer.flow == "target_to_source"
    edges = checked_edges(graph, weight, None, reverse)
    return signature(GraphMatrix(edges, Adjacency(None, 0.0), reverse), torch.float32).detach()


def _apart(first: Tensor, second: Tensor) -> Tensor | bool:
    if first.dim() == second.dim() == 1:  # a cached graph does not show its last isolated nodes
        first = F.pad(first, (0, max(0, second.size(0) - first.size(0))))
    if first.shape != second.shape:
        return True
    tolerance = max(1e-4, 16 * torch.finfo(first.dtype).eps, 16 * torch.finfo(second.dtype).eps)
    first, second = first.detach(), second.detach()
    size = first.abs().nan_to_num(0.0, 0.0)
    close = (first - second).abs() <= tolerance * (size + 0.1 * size.mean())
    return ~(close | (first == second) | (first.isnan() & second.isnan()))


def _once(matrix: GraphMatrix, key: Any, make: Callable[..., Any], *arguments: Any) -> Any:
    if matrix.is_fixed() and not isinstance(matrix.prepared, Tensor):
        key = "strict", key, matrix.spec, matrix.reverse, matrix.scale
        return from_handle(matrix.prepared).once(key, make, *arguments)
    return make(*arguments)
