"""What the drop-ins for PyG's layers share."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, SparseTensor

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral._torch.modes import Mode
from pyg_spectral._torch.pyg import CACHED_GRAPH
from pyg_spectral.evaluate.expansion import ONE_HOP, Expansion
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.formats import declared_sizes, is_sparse_graph
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.laplacians.adjacency import ADJACENCIES
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.prepare import GraphLike, has_weights
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn.base import strict
from pyg_spectral.nn.base.bipartite import bipartite_sizes, read_pair
from pyg_spectral.nn.polynomial_layer import PolynomialLayer
from pyg_spectral.operators.base import Operator


class DropIn(PolynomialLayer):
    def __prepare_scriptable__(self) -> torch.nn.Module:
        raise NotImplementedError(
            f"pyg_spectral's {type(self).__name__} does not run under torch.jit.script, which "
            "torch has deprecated. Use torch.export or torch.jit.trace, or convert PyG's own layer."
        )

    def __repr__(self) -> str:
        note = {None: "", True: " [converted]", False: " [converted, strict=False]"}[self._strict]
        return super().__repr__() + note

    def features_to_send(self, x: Any, graph: GraphLike, edge_weight: OptTensor) -> Any:
        """`x`, for a layer whose original in PyG sends it along the edges before anything else.

        There the weights promote integers. And autograd keeps only the messages, so that the
        caller may edit `x` in place before the backward pass.
        """
        if not isinstance(x, Tensor):
            is_pair = isinstance(x, (tuple, list))
            return [self.features_to_send(part, graph, edge_weight) for part in x] if is_pair else x
        values = edge_weight
        if isinstance(graph, SparseTensor):
            values = graph.storage.value()
        elif isinstance(graph, Tensor) and graph.layout != torch.strided:
            values = graph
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
        ignored = self._strict and is_sparse_graph(graph) and self.fuse and not self.explain
        return None if ignored else edge_weight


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
        if edge_weight is not None:
            edge_weight = self._used_weight(graph, edge_weight)
        if spec is None and self._strict:
            normalization, loops = self._options()
            weighted = edge_weight is not None or (
                isinstance(graph, Graph) and has_weights(graph, None)
            )
            spec = ADJACENCIES[normalization, *pygs_loops(graph, weighted, loops)]
        operator = self.operator(x, graph, edge_weight, spec=spec, sizes=sizes)
        if self._strict:
            weight = operator.matrix.edges.edge_weight
            if weight is not None and weight.dtype == torch.float16:
                strict.check_half_degrees(self, operator.matrix)
            # PyG goes on using a cache that it has filled, even after `cached` is switched off.
            if self.cached or self.__dict__.get(CACHED_GRAPH) is not None:
                strict.check_cached_graph(self, operator, x.dtype)
        return operator

    def sources(self, x: Any, graph: GraphLike) -> tuple[Tensor, tuple[int, int] | None]:
        """The senders' features, and the sizes of a bipartite graph, for a layer of one hop.

        Such a layer takes two sets of nodes if it uses the matrix as it comes.
        """
        if not self.normalize and isinstance(x, (tuple, list)):
            pair = read_pair(x, self.node_dim)
            rows = [None if part is None else part.size(self.node_dim) for part in pair]
            return pair[0], bipartite_sizes(rows, graph, None, self.flow)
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
    if isinstance(graph, Tensor) and graph.layout != torch.strided:
        return self_loops, "added to"
    return (self_loops, "last") if weighted else (1.0, "summed")  # which ignores `improved`


def widened(x: object, node_dim: int) -> Tensor:
    """Features as an operator's step takes them: dense, and in the type that sums are taken in."""
    x = read_features(x, node_dim)
    if x.layout == torch.strided and x.dtype in (torch.float32, torch.float64):
        return x
    return as_type(densified(x), working_dtype(x.dtype))


def as_autocast(out: Tensor, mode: Mode, *added: OptTensor) -> Tensor:
    """Under autocast, the type that PyG's layer gives: a linear map's, widened by these."""
    if not mode.autocast or out.element_size() > 4:
        return out
    types = [part.dtype for part in added if part is not None]
    return out.to(reduce(torch.promote_types, types, torch.get_autocast_dtype(out.device.type)))


def restart(operator: Operator, x: Tensor, start: Tensor, alpha: float | Tensor) -> Tensor:
    """`(1 − α) M x + α start`, in one pass where the kernel can take it."""
    alike = (start.shape, start.dtype, start.device) == (x.shape, x.dtype, x.device)
    rows, columns = operator.matrix.shape
    if isinstance(alpha, Tensor) or not alike or rows != columns:
        return (1 - alpha) * operator.step(x, Update()) + alpha * start
    return operator.step(x, Update(1.0 - alpha, 0.0, float(alpha), start))
