"""What the first-order layers share: a sum or mean over neighbours, on any two sets of nodes."""

from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation
from torch_geometric.nn.conv.message_passing import FUSE_AGGRS
from torch_geometric.typing import OptTensor, Size, SparseTensor

from pyg_spectral._torch.modes import read_mode
from pyg_spectral.graph.checks import check_weight_values
from pyg_spectral.graph.features import require_real
from pyg_spectral.graph.formats import is_sparse_graph
from pyg_spectral.graph.laplacians.neighbours import NEIGHBOURS
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.bipartite import bipartite_sizes
from pyg_spectral.nn.base.drop_in import DropIn
from pyg_spectral.nn.base.layer import kernels_follow
from pyg_spectral.operators.base import Operator


@kernels_follow
class NeighbourLayer(DropIn):
    num_hops = 1
    _weight_argument = "entry"  # PyG would fill an `edge_weight` from any sparse matrix
    _takes_weights = False
    _linear_aggregations = DropIn._linear_aggregations | {"mean": MeanAggregation}

    def spec(self) -> Spec:
        return NEIGHBOURS[self.aggr == "mean"]

    def message(self, x_j: Tensor, entry: OptTensor = None) -> Tensor:
        # Where a subclass's own call of `propagate` gives none, PyG passes a placeholder.
        return super().message(x_j, entry if isinstance(entry, Tensor) else None)

    def neighbours(
        self, x: tuple[Tensor, OptTensor], graph: GraphLike, edge_weight: OptTensor, size: Size
    ) -> Operator:
        """The aggregation of `x[0]`, as an operator."""
        if x[0].is_complex() and not self._is_linear():
            require_real(x[0], f"aggr={self.aggr!r} is no sum or mean")
        mode, sizes, edges = read_mode(x[0]), None, graph
        is_list = type(graph) is Tensor and graph.layout == torch.strided
        if not (is_list and x[1] is x[0] and size is None):  # Otherwise nothing tells of two sets.
            rows = [None if part is None else part.size(self.node_dim) for part in x]
            rows = rows if mode.shards is None else [sum(mode.shards.rows)] * 2
            sizes = bipartite_sizes(rows, graph, size, self.flow)
            edge_weight = self._used_weight(graph, edge_weight)
        if isinstance(graph, SparseTensor) and graph.has_value() and not self._takes_weights:
            edges = graph.set_value(None, layout=None)
        send = partial(self._send_as_given, graph, x if mode.shards is None else (x[0], None))
        given_as = None if edges is graph else graph
        return self.operator(x[0], edges, edge_weight, None, None, sizes, given_as, mode, send)

    def _send_as_given(
        self, graph: GraphLike, pair: Any, matrix: GraphMatrix, x: Tensor, whole: Any, known: Any
    ) -> Tensor:
        """The edges as they are, since the aggregation itself takes any mean."""
        edges, (source, target) = matrix.edges, pair
        weight = edges.edge_weight if self._takes_weights or self._weighs(graph) else None
        if weight is not None:
            check_weight_values(weight := weight.to(x.dtype))
        if not self._is_linear():  # it may have parameters, in the layer's type
            x, weight = x.to(source.dtype), weight if weight is None else weight.to(source.dtype)
        arguments = {self._weight_argument: weight, "size": matrix.shape[::-1]}
        if whole is not None:
            return self.propagate(whole, x=(x, target), **arguments)
        index, layer = edges.edge_index.long(), self
        if "message" in vars(self) and not self._takes_weights:
            # A function that replaces `message` has PyG's arguments, which lack the `entry`.
            layer = copy(self)
            layer.__dict__["message"] = lambda x_j, entry: self.message(x_j=x_j)
        if self.decomposed_layers > 1:
            return layer._propagate_in_parts(index, x, arguments)
        return layer.propagate(index, x=(target, x) if matrix.reverse else (x, target), **arguments)

    def _weighs(self, graph: GraphLike) -> bool:
        """PyG weighs messages by a matrix's values only where it fuses the aggregation."""
        if self._strict and is_sparse_graph(graph):
            return self.fuse and not self.explain
        return isinstance(self.aggr, str) and self.aggr in FUSE_AGGRS
