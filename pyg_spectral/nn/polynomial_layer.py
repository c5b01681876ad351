"""What the layers that take edges share: from a graph to an operator, and on to `apply`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_spectral._compat import explainer_masks, has_fused_hooks
from pyg_spectral.evaluate.apply import Weight, apply, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.formats import coalesced, is_sparse_graph, matrix_like, sample_mark
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.mass import refuse_mass
from pyg_spectral.graph.matrix import Adjust, GraphMatrix
from pyg_spectral.graph.prepare import (
    GraphLike,
    checked_edges,
    prepare,
    sampled_degrees,
    with_full_degree,
)
from pyg_spectral.graph.sampled_index import Mark
from pyg_spectral.graph.specs import Adjacency, Spec
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn import strict
from pyg_spectral.nn.base import OptInt, SpectralLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.complex import for_features
from pyg_spectral.operators.messages import MessageOperator
from pyg_spectral.operators.sharded import ShardedOperator, Shards
from pyg_spectral.operators.sparse import SparseOperator


class PolynomialLayer(SpectralLayer):
    """A subclass gives its `spec` and `num_hops`, and a `forward` made of the two calls below."""

    _weight_argument = "edge_weight"  # the name under which `message` takes the entries
    cached = False
    _shards: Shards | None = None  # during a call on a DTensor

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("x", kwargs.get("y"))
        if type(x) is not Tensor and isinstance(x, Tensor) and hasattr(x, "device_mesh"):
            from pyg_spectral.nn.sharding import sharded_call  # DTensor takes long to import

            return sharded_call(self, x, args, kwargs)
        return super().__call__(*args, **kwargs)

    def _num_nodes(self, x: Tensor) -> int:
        return x.shape[self.node_dim] if self._shards is None else sum(self._shards.rows)

    def spec(self) -> Spec:
        """Which matrix the layer makes of a graph."""
        raise NotImplementedError

    def operator(
        self,
        x: Tensor,
        graph: GraphLike,
        edge_weight: OptTensor,
        adjust: Adjust | None = None,
        spec: Spec | None = None,
        sizes: tuple[int, int] | None = None,
        given_as: GraphLike | None = None,
        **sent: Any,
    ) -> Operator:
        """That matrix: on a kernel, or through `propagate` if something needs the messages.

        `spec` replaces the layer's own, and `sizes` are those of a bipartite graph. If the layer
        has made `graph` of the caller's graph, that one is `given_as`.
        """
        if isinstance(graph, (Tensor, Graph)) and graph.device != x.device:
            raise ValueError(
                f"'x' is on {x.device}, but the graph is on {graph.device}. Move one of them."
            )
        dim, reverse, spec = self.node_dim, self.flow == "target_to_source", spec or self.spec()
        if isinstance(graph, Graph):
            if graph._mass is not None and not spec.takes_mass:
                refuse_mass(type(self).__name__)
            if graph._reach is not None:
                graph._reach.check(getattr(self, "num_hops", None), type(self).__name__)
        num_nodes = self._num_nodes(x) if sizes is None else torch.sym_max(*sizes)
        mark = sample_mark(graph)
        graph = graph if self.aggr in ("add", "sum") else coalesced(graph)
        if not self._fuses():
            edges = checked_edges(graph, edge_weight, num_nodes, reverse, sizes)
            matrix = self._on_sample(GraphMatrix(edges, spec, reverse, sizes, adjust=adjust), mark)
            whole = self._to_send_whole(graph if given_as is None else given_as)
            send = partial(self._send, whole=whole, **sent)
            return self._suited(MessageOperator(matrix, dim, send), x)
        matrix = prepare(graph, edge_weight, num_nodes, spec, reverse, sizes, self.cached)
        matrix = self._on_sample(matrix, mark).adjusted(adjust)
        if has_fused_hooks(self):
            return self._suited(MessageOperator(matrix, dim, self._hooked_hop), x)
        return self._suited(SparseOperator(matrix, dim), x)

    def _to_send_whole(self, graph: GraphLike) -> GraphLike | None:
        """The graph, if `propagate` has to get its format to run the methods that PyG's would."""
        replaced = self._replaced_stages() if self.fuse and not self.explain else []
        if not ("message_and_aggregate" in replaced or (replaced and self._strict)):
            return None
        is_fusable = self.SUPPORTS_FUSED_EDGE_INDEX and isinstance(graph, EdgeIndex)
        return graph if is_fusable or is_sparse_graph(graph) else None

    def _suited(self, operator: Operator, x: Tensor) -> Operator:
        operator = for_features(operator, x)
        return operator if self._shards is None else ShardedOperator(operator, self._shards)

    def _on_sample(self, matrix: GraphMatrix, mark: Mark | None) -> GraphMatrix:
        """The matrix with the true degrees, if its edges come from a converted loader."""
        if mark is None:
            return matrix
        user = getattr(self, "num_hops", None), type(self).__name__
        table = sampled_degrees(mark, matrix.edges, matrix.spec, matrix.reverse, *user)
        return matrix if table is None else with_full_degree(matrix, table)

    def convolve(
        self,
        operator: Operator,
        expansion: Expansion,
        x: Tensor,
        weight: Weight = None,
        bias: OptTensor = None,
    ) -> Tensor:
        """`apply`, which hooks on `message_and_aggregate` see as a whole and not hop by hop."""
        if operator.linear or not self._fuses():
            return apply(operator, expansion, x, weight, bias)
        unhooked = self._suited(SparseOperator(operator.source, self.node_dim), x)
        whole = partial(apply, unhooked, expansion, weight=weight)
        return finish(self._fused(whole, x), bias, x.dtype)

    def _hooked_hop(self, matrix: GraphMatrix, x: Tensor) -> Tensor:
        operator = for_features(SparseOperator(matrix, self.node_dim), x)
        return self._fused(partial(operator.step, update=Update()), x)

    def _send(self, matrix: GraphMatrix, x: Tensor, whole: Any) -> Tensor:
        edge_index, weight = matrix.messages(working_dtype(x.dtype))
        if whole is not None:
            adj_t = matrix_like(whole, edge_index, weight, matrix.shape)
            return self.propagate(adj_t, x=x, **{self._weight_argument: None})
        arguments: dict[str, object] = {self._weight_argument: weight, "size": matrix.sizes}
        if self.explain and self._strict:
            strict.check_mask_order(self, matrix, edge_index)
        elif self.explain:
            same = edge_index.shape == matrix.edges.edge_index.shape and matrix.as_given()
            arguments["given_edges"] = None if same else matrix.edges.edge_index.long()
            arguments["masks_loops"] = isinstance(matrix.spec, Adjacency)
        return self._propagate_in_parts(edge_index, x, arguments)

    def explain_message(
        self,
        inputs: Tensor,
        dim_size: OptInt,
        given_edges: OptTensor = None,
        masks_loops: bool = False,
    ) -> Tensor:
        # PyG guesses the order of the messages from their count, and errs when every
        # node already has a loop.
        mask, others_mask = explainer_masks(self)
        if not isinstance(given_edges, Tensor) or mask is None:
            return super().explain_message(inputs, dim_size)
        source, target = given_edges
        if len(mask) != len(source):  # the model itself has added or removed loops
            others = mask[others_mask]
            if len(others) != (source != target).sum():
                raise ValueError(
                    f"The edge mask has {len(mask)} entries, but this layer got {len(source)} "
                    "edges. Set explain=False on layers that run on another graph."
                )
            mask = mask.new_ones(len(source)).masked_scatter(source != target, others)
        is_loop = source == target
        hidden = (1 - mask[is_loop]) * masks_loops
        diagonal = 1 - scatter(hidden, target[is_loop], dim_size=dim_size, reduce="mean")
        sent = [mask[~is_loop]] * (1 + self.spec().is_complex)  # such an edge sends both ways
        return self._along_nodes(torch.cat([*sent, diagonal]), inputs) * inputs
