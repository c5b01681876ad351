"""What the drop-ins for PyG's layers share."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size, SparseTensor

from pyg_spectral.evaluate.expansion import ONE_HOP, Expansion
from pyg_spectral.evaluate.linear import as_type
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.formats import declared_sizes, is_matrix, is_sparse_graph
from pyg_spectral.graph.prepare import GraphLike, has_weights
from pyg_spectral.graph.specs import ADJACENCIES, Spec
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn import strict
from pyg_spectral.nn.bipartite import bipartite_sizes, read_pair
from pyg_spectral.nn.polynomial_layer import PolynomialLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.modes import is_autocast


class DropIn(PolynomialLayer):
    def __repr__(self) -> str:
        note = {None: "", True: " [converted]", False: " [converted, strict=False]"}[self._strict]
        return super().__repr__() + note

    def features_to_send(self, x: Any, graph: GraphLike, edge_weight: OptTensor) -> Any:
        """`x`, for a layer whose original in PyG sends it along the edges before anything else.

        There the weights promote integers. And autograd keeps only the messages, so that the
        caller may edit `x` in place before the backward pass.
        """
        if isinstance(x, (tuple, list)):
            return [self.features_to_send(part, graph, edge_weight) for part in x]
        if not isinstance(x, Tensor):
            return x
        values = graph if isinstance(graph, Tensor) and is_matrix(graph) else edge_weight
        if isinstance(graph, SparseTensor):
            values = graph.storage.value()
        if not (x.is_floating_point() or x.is_complex()):
            known = [
                t.dtype
                for t in (*self.parameters(), *self.buffers(), values)
                if isinstance(t, Tensor)
            ]
            return x.to(next((t for t in known if t.is_floating_point), torch.get_default_dtype()))
        learned = isinstance(values, Tensor) and values.requires_grad and torch.is_grad_enabled()
        return x.clone() if learned else x

    def _used_weight(self, graph: GraphLike, edge_weight: OptTensor) -> OptTensor:
        """PyG's product with a sparse matrix ignores any weights that are passed beside it."""
        if edge_weight is not None and self._strict and self.fuse and not self.explain:
            return None if is_sparse_graph(graph) else edge_weight
        return edge_weight

    def _sizes(
        self, pair: tuple[Tensor, OptTensor], graph: GraphLike, size: Size
    ) -> tuple[int, int] | None:
        targets = None if pair[1] is None else self._num_nodes(pair[1])
        return bipartite_sizes((self._num_nodes(pair[0]), targets), graph, size, self.flow)


class AdjacencyLayer(DropIn):
    """A layer on GCN's matrix. Those of PyG's that lack these options have these values."""

    normalize, add_self_loops = True, False

    def spec(self) -> Spec:
        return ADJACENCIES[*self._options(), "summed"]

    def _options(self) -> tuple[str | None, float]:
        return ("sym", float(bool(self.add_self_loops))) if self.normalize else (None, 0.0)

    def expansion(self, x: Tensor) -> Expansion:
        """The polynomial in that matrix, if the layer is one polynomial."""
        return ONE_HOP

    def adjacency(
        self,
        x: Tensor,
        graph: GraphLike,
        edge_weight: OptTensor,
        spec: Spec | None = None,
        sizes: tuple[int, int] | None = None,
    ) -> Operator:
        """The layer's matrix, or that of `spec`. `sizes` are those of a bipartite graph."""
        edge_weight = self._used_weight(graph, edge_weight)
        if spec is None and self._strict:
            normalization, loops = self._options()
            convention = pygs_loops(graph, has_weights(graph, edge_weight), loops)
            spec = ADJACENCIES[normalization, *convention]
        operator = self.operator(x, graph, edge_weight, spec=spec, sizes=sizes)
        if self._strict:
            strict.check_adjacency(self, operator.source, x)
        return operator

    def sources(self, x: Any, graph: GraphLike) -> tuple[Tensor, tuple[int, int] | None]:
        """The senders' features, and the sizes of a bipartite graph, for a layer of one hop.

        Such a layer takes two sets of nodes if it uses the matrix as it comes.
        """
        if not self.normalize and isinstance(x, (tuple, list)):
            pair = read_pair(x, self.node_dim)
            return pair[0], self._sizes(pair, graph, None)
        x = read_features(x, self.node_dim)
        return x, None if self.normalize else self._declared_rectangle(x, graph)

    def _declared_rectangle(self, x: Tensor, graph: GraphLike) -> tuple[int, int] | None:
        sources, targets = declared_sizes(graph)
        if sources is None or targets is None or sources == targets:
            return None
        senders = sources if self.flow == "source_to_target" else targets
        if senders != x.size(self.node_dim):
            raise ValueError(
                f"The adjacency has {senders} columns. It needs one for each of the "
                f"{x.size(self.node_dim)} nodes of 'x'."
            )
        return sources, targets


def pygs_loops(graph: GraphLike, weighted: bool, self_loops: float) -> tuple[float, str]:
    """The `self_loops` and `given_loops` of PyG's `gcn_norm`, which depend on the format."""
    if self_loops == 0:
        return self_loops, "summed"
    if isinstance(graph, SparseTensor):
        return self_loops, "replaced"
    if isinstance(graph, Tensor) and is_matrix(graph):
        return self_loops, "added to"
    return (self_loops, "last") if weighted else (1.0, "summed")  # which ignores `improved`


def widened(x: object, node_dim: int) -> Tensor:
    """Features as an operator's step takes them: dense, and in the type that sums are taken in."""
    dense = densified(read_features(x, node_dim))
    return as_type(dense, working_dtype(dense.dtype))


def as_autocast(out: Tensor, *added: OptTensor) -> Tensor:
    """Under autocast, the type that PyG's layer gives: a linear map's, widened by these."""
    if not is_autocast(out) or out.element_size() > 4:
        return out
    types = [part.dtype for part in added if part is not None]
    return out.to(reduce(torch.promote_types, types, torch.get_autocast_dtype(out.device.type)))


def restart(operator: Operator, x: Tensor, start: Tensor, alpha: float | Tensor) -> Tensor:
    """`(1 − α) M x + α start`, in one pass where the kernel can take it."""
    alike = (start.shape, start.dtype, start.device) == (x.shape, x.dtype, x.device)
    rows, columns = operator.source.shape
    if isinstance(alpha, Tensor) or not alike or rows != columns:
        return (1 - alpha) * operator.step(x, Update()) + alpha * start
    return operator.step(x, Update(1.0 - alpha, 0.0, float(alpha), start))
