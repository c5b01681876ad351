"""What the first-order layers share: a sum or mean over neighbours, on any two sets of nodes."""

from copy import copy
from typing import Any

from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.nn.conv.message_passing import FUSE_AGGRS
from torch_geometric.typing import OptTensor, Size, SparseTensor

from pyg_spectral.graph.checks import check_weight_values
from pyg_spectral.graph.features import require_real
from pyg_spectral.graph.formats import is_sparse_graph
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.graph.specs import NEIGHBOURS, Spec
from pyg_spectral.nn.drop_in import DropIn
from pyg_spectral.operators.base import Operator

_LINEAR = {"add": SumAggregation, "sum": SumAggregation, "mean": MeanAggregation}


class NeighbourLayer(DropIn):
    num_hops = 1
    _weight_argument = "entry"  # PyG would fill an `edge_weight` from any sparse matrix
    _takes_weights = False

    def spec(self) -> Spec:
        return NEIGHBOURS[self.aggr == "mean"]

    def _is_linear(self) -> bool:
        return isinstance(self.aggr, str) and type(self.aggr_module) is _LINEAR.get(self.aggr)

    def message(self, x_j: Tensor, entry: OptTensor = None) -> Tensor:
        # Where a subclass's own call of `propagate` gives none, PyG passes a placeholder.
        return super().message(x_j, entry if isinstance(entry, Tensor) else None)

    def neighbours(
        self, x: tuple[Tensor, OptTensor], graph: GraphLike, edge_weight: OptTensor, size: Size
    ) -> Operator:
        """The aggregation of `x[0]`, as an operator."""
        if x[0].is_complex() and not self._is_linear():
            require_real(x[0], f"aggr={self.aggr!r} is no sum or mean")
        sizes, edge_weight = self._sizes(x, graph, size), self._used_weight(graph, edge_weight)
        pair = x if self._shards is None else (x[0], None)
        if isinstance(graph, SparseTensor) and graph.has_value() and not self._takes_weights:
            return self.operator(
                x[0],
                graph.set_value(None, layout=None),
                edge_weight,
                None,
                None,
                sizes,
                graph,
                pair=pair,
            )
        weighs = self._takes_weights or self._weighs(graph)
        return self.operator(x[0], graph, edge_weight, sizes=sizes, pair=pair, weighs=weighs)

    def _send(
        self, matrix: GraphMatrix, x: Tensor, whole: Any, pair: Any = None, weighs: bool = False
    ) -> Tensor:
        """The edges as they are, since the aggregation itself takes any mean."""
        edges, (source, target) = matrix.edges, pair
        weight = edges.edge_weight if weighs else None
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
