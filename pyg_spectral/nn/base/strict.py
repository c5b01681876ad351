"""The calls that a converted layer refuses, because PyG's result there is stale or an accident.

Each test is made of tensor operations, so that it compiles, and runs once for a constant graph.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_spectral._torch.devices import float64_device, working_dtype
from pyg_spectral._torch.modes import Mode, has_shape_only
from pyg_spectral._torch.pyg import CACHED_GRAPH, explainer_masks
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.checks import violated
from pyg_spectral.graph.entries import sum_at
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.matrix import GraphMatrix, keep
from pyg_spectral.graph.prepare import checked_edges
from pyg_spectral.graph.symmetry import scrambled
from pyg_spectral.operators.base import Operator


def refuse(layer: Any, differs: Tensor | bool, cause: str, fix: str) -> None:
    message = (
        f"This converted {type(layer).__name__} would not give PyG's result here: {cause}. To keep "
        f"PyG's numbers, {fix}. To get the formula's, call convert(model, strict=False) and retrain"
    )
    if violated(differs, message) if isinstance(differs, Tensor) else differs:
        raise ValueError(message + ".")


def check_half_degrees(layer: Any, matrix: GraphMatrix) -> None:
    """For float16 weights, in a layer that uses PyG's `gcn_norm`."""
    edges, weight = matrix.senders_first(), matrix.edges.edge_weight
    if weight is not None and matrix.spec.uses_degrees and edges.full_degree is None:
        degree = sum_at(edges.edge_index[1], weight.detach().float(), edges.num_nodes)
        cause = "PyG sums these degrees in float16, where they overflow"
        refuse(layer, degree.half().isinf(), cause, "leave the layer unconverted")


def check_cached_graph(layer: Any, operator: Operator, dtype: torch.dtype) -> None:
    """For a layer in which PyG keeps the normalised graph of the first call."""
    matrix = operator.matrix
    if (
        CACHED_GRAPH in vars(layer)
        and matrix.spec.uses_degrees
        and matrix.edges.full_degree is None
    ):
        hold(
            layer,
            CACHED_GRAPH,
            _kept_signature(matrix, working_dtype(dtype)),
            "graph",
            operator.mode,
        )


def check_mask_order(layer: Any, matrix: GraphMatrix, sent: Tensor) -> None:
    mask, given = explainer_masks(layer)[0], matrix.edges.edge_index
    if mask is not None and len(mask) == sent.size(1) == given.size(1):
        cause = "every node has a loop, so PyG applies the explainer's mask to the wrong edges"
        refuse(layer, sent != given, cause, "leave the layer unconverted")


def hold(layer: Any, name: str, value: Tensor, what: str, mode: Mode) -> None:
    """Refuse a `value` other than the first, which is kept where PyG keeps its cache."""
    first = getattr(layer, name)
    if first is value or has_shape_only(value) or (mode.plain_ops and mode.recording):
        return
    if first is not None:
        cause = f"with cached=True, PyG goes on using the {what} of its first call"
        refuse(layer, _apart(first.to(value.device), value), cause, f"pass the same {what}")
        cause = "with cached=True, PyG passes no gradient back after its first call"
        refuse(layer, value.requires_grad, cause, "detach 'x' and 'edge_weight'")
    if mode.plain_ops or (first is not None and mode.recording):
        return
    # A constant graph gives one tensor at every call. Keeping that one saves comparing it again.
    if first is None or layer._holds_pygs_cache or first.to(value.device).equal(value):
        setattr(layer, name, value.detach() if value.requires_grad else value)
        layer._holds_pygs_cache = False


def signature(matrix: GraphMatrix, dtype: torch.dtype) -> Tensor:
    """The matrix times a fixed signal, which tells it from another."""
    device = matrix.edges.edge_index.device
    signal = scrambled(matrix.edges.num_nodes, float64_device(device))[:, None] + 1
    if matrix.owner is None:
        return spectrum.probe(matrix, 1)[1](signal).to(dtype)[:, 0].to(device)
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


def _kept_signature(matrix: GraphMatrix, dtype: torch.dtype) -> Tensor:
    key = "signature", dtype
    found = matrix.kept.get(key)
    return keep(matrix.kept, key, signature(matrix, dtype)) if found is None else found


def check_flow_is_followed(layer: Any, graph: object) -> None:
    """PyG's `GraphConv` multiplies by a sorted `EdgeIndex` without looking at its `flow`."""
    is_fused = isinstance(graph, EdgeIndex) and graph.is_sorted_by_col and layer.fuse
    if is_fused and not layer.explain:
        raise ValueError(
            "On an EdgeIndex that is sorted by column, PyG's GraphConv ignores "
            "flow='target_to_source'. Keep the default flow for PyG's numbers, or convert with "
            "strict=False to reverse the edges."
        )
