"""What the first-order layers share: a sum or mean over neighbours, on any two sets of nodes."""

from typing import Any

from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.nn.conv.message_passing import FUSE_AGGRS
from torch_geometric.typing import OptTensor, Size, SparseTensor

from pyg_spectral.graph.checks import check_weight_values
from pyg_spectral.graph.features import read_features, require_real
from pyg_spectral.graph.formats import declared_sizes
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.graph.specs import NEIGHBOURS, Spec
from pyg_spectral.nn import strict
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

    def pair(self, x: Any) -> tuple[Tensor, OptTensor]:
        """The features of the sources, and any of the targets."""
        if not isinstance(x, (tuple, list)):
            x = read_features(x, self.node_dim)
            return x, x
        if len(x) != 2:
            raise ValueError(f"'x' has {len(x)} parts. Pass one tensor, or (x_source, x_target).")
        if hasattr(x[0], "device_mesh"):
            raise ValueError(
                "Sharded features need one set of nodes. Pass one DTensor, not a pair."
            )
        source = read_features(x[0], self.node_dim)
        return source, None if x[1] is None else read_features(x[1], self.node_dim)

    def neighbours(
        self, x: tuple[Tensor, OptTensor], graph: GraphLike, edge_weight: OptTensor, size: Size
    ) -> Operator:
        """The aggregation of `x[0]`, as an operator."""
        if x[0].is_complex() and not self._is_linear():
            require_real(x[0], f"aggr={self.aggr!r} is no sum or mean")
        sources, targets = self._sizes(x, graph, size)
        if sources != targets and self.flow == "target_to_source":
            raise ValueError(
                "On a bipartite graph, flow='target_to_source' leaves open which of the two sets "
                "sends. Keep the default flow, and pass edge_index.flip(0) with the senders first."
            )
        if isinstance(graph, SparseTensor) and graph.has_value() and not self._takes_weights:
            graph = graph.set_value(None, layout=None)
        sizes = None if sources == targets else (sources, targets)
        operator = self.operator(
            x[0], graph, edge_weight, sizes=sizes, pair=x if self._shards is None else (x[0], None)
        )
        if self._strict and not (self._takes_weights or (self.fuse and not self.explain)):
            strict.check_values_unused(self, operator.source, graph)
        return operator

    def _sizes(self, x: tuple[Tensor, OptTensor], graph: GraphLike, size: Size) -> list[int]:
        if not (size is None or (isinstance(size, (tuple, list)) and len(size) == 2)):
            raise TypeError(
                f"'size' is a {type(size).__name__}, not (sources, targets). Pass it by name. "
                "Of these layers, only GraphConv takes edge weights."
            )
        found: list[int] = []
        for part, declared, given in zip(x, declared_sizes(graph), size or (None, None)):  # noqa: B905
            counts = [None if part is None else self._num_nodes(part), declared, given]
            known = [count for count in counts if count is not None] or found
            if any(count != known[0] for count in known[1:]):
                side = "targets" if found else "sources"
                raise ValueError(
                    f"The number of {side} is {counts[0]} by 'x', {declared} by the graph and "
                    f"{given} by 'size'. On a bipartite graph, pass x=(x_source, x_target)."
                )
            found.append(known[0])
        return found

    def _send(self, matrix: GraphMatrix, x: Tensor, pair: Any = None) -> Tensor:
        """The edges as they are, since the aggregation itself takes any mean."""
        edges, (source, target) = matrix.edges, pair
        weight = edges.edge_weight if self._takes_weights or self._weighs() else None
        if weight is not None:
            check_weight_values(weight := weight.to(x.dtype))
        if not self._is_linear():  # it may have parameters, in the layer's type
            x, weight = x.to(source.dtype), weight if weight is None else weight.to(source.dtype)
        sent = x if self.decomposed_layers > 1 else (target, x) if matrix.reverse else (x, target)
        weights = {self._weight_argument: weight}
        return self.propagate(edges.edge_index.long(), x=sent, size=matrix.shape[::-1], **weights)

    def _weighs(self) -> bool:
        """PyG weighs messages by a matrix's values only where it can fuse the aggregation."""
        return isinstance(self.aggr, str) and self.aggr in FUSE_AGGRS
