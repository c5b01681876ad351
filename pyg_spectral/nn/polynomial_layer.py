"""What the layers that take edges share: from a graph to an operator, and on to `apply`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral._torch.modes import Mode, read_mode
from pyg_spectral._torch.pyg import explainer_masks
from pyg_spectral.evaluate.apply import Weight, apply, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.graph.formats import coalesced, is_sparse_graph, matrix_like
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.matrix import Adjust, GraphMatrix
from pyg_spectral.graph.prepare import GraphLike, prepare
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn.base import strict
from pyg_spectral.nn.base.layer import OptInt, Path, SpectralLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.complex import ComplexOperator
from pyg_spectral.operators.messages import MessageOperator
from pyg_spectral.operators.sharded import ShardedOperator
from pyg_spectral.operators.sparse import SparseOperator


class PolynomialLayer(SpectralLayer):
    """A subclass gives its `spec` and `num_hops`, and a `forward` made of the two calls below."""

    _weight_argument = "edge_weight"  # the name under which `message` takes the entries
    cached = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("x", kwargs.get("y"))
        if type(x) is not Tensor and isinstance(x, Tensor) and hasattr(x, "device_mesh"):
            from pyg_spectral.nn.base.sharding import sharded_call  # DTensor takes long to import

            return sharded_call(self, x, args, kwargs)
        return super().__call__(*args, **kwargs)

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
        mode: Mode | None = None,
        send: Callable[..., Tensor] | None = None,
    ) -> Operator:
        """That matrix: on a kernel, or through `propagate` if something needs the messages.

        `spec` replaces the layer's own, and `sizes` are those of a bipartite graph. If the layer
        has made `graph` of the caller's graph, that one is `given_as`. `send` replaces `_send`.
        """
        if isinstance(graph, (Tensor, Graph)) and graph.device != x.device:
            raise ValueError(
                f"'x' is on {x.device}, but the graph is on {graph.device}. Move one of them."
            )
        mode, reverse = mode or read_mode(x), self.flow == "target_to_source"
        dim, spec, path = self.node_dim, spec or self.spec(), self._path(mode)
        if sizes is not None:
            num_nodes = torch.sym_max(*sizes)
        else:
            num_nodes = x.shape[dim] if mode.shards is None else sum(mode.shards.rows)
        # A mean or maximum has to count the repeats in a COO matrix as one entry.
        edges = (
            graph
            if self.aggr in ("add", "sum") or not getattr(graph, "is_sparse", False)
            else coalesced(graph)
        )
        fuses = path is not Path.MESSAGES
        matrix = prepare(edges, edge_weight, num_nodes, spec, reverse, sizes, mode, self, fuses)
        matrix = matrix if adjust is None else matrix.adjusted(adjust)
        if path is Path.FUSED:
            operator: Operator = SparseOperator(matrix, dim, mode)
        elif path is Path.HOOKED:
            operator = MessageOperator(matrix, dim, mode, self._hooked_hop)
        else:
            whole = self._to_send_whole(edges if given_as is None else given_as)
            operator = MessageOperator(
                matrix, dim, mode, partial(send or self._send, whole=whole, known={})
            )
        is_ordinary = mode.shards is None and not (x.is_complex() or spec.is_complex)
        return operator if is_ordinary else _wrapped(operator, x)

    def _to_send_whole(self, graph: GraphLike) -> GraphLike | None:
        """The graph, if `propagate` has to get its format to run the methods that PyG's would."""
        replaced = self._replaced_stages() if self.fuse and not self.explain else []
        if not ("message_and_aggregate" in replaced or (replaced and self._strict)):
            return None
        is_fusable = self.SUPPORTS_FUSED_EDGE_INDEX and isinstance(graph, EdgeIndex)
        return graph if is_fusable or is_sparse_graph(graph) else None

    def convolve(
        self,
        operator: Operator,
        expansion: Expansion,
        x: Tensor,
        weight: Weight = None,
        bias: OptTensor = None,
    ) -> Tensor:
        """`apply`, which hooks on `message_and_aggregate` see as a whole and not hop by hop."""
        if operator.reorderable or self._path(operator.mode) is Path.MESSAGES:
            return apply(operator, expansion, x, weight, bias)

        def whole(y: Tensor) -> Tensor:
            unhooked = self._unhooked(operator.matrix, y, operator.mode.shards)
            return apply(unhooked, expansion, y, weight)

        return finish(self._fused(whole, x), bias, x.dtype)

    def _hooked_hop(self, matrix: GraphMatrix, x: Tensor) -> Tensor:
        # A ShardedOperator around this hop has exchanged the features already.
        return self._fused(lambda y: self._unhooked(matrix, y, None).step(y, Update()), x)

    def _unhooked(self, matrix: GraphMatrix, x: Tensor, shards: Any) -> Operator:
        """A hook may call its function in another mode than the layer's, so this reads it anew."""
        mode = read_mode(x)._replace(shards=shards)
        return _wrapped(SparseOperator(matrix, self.node_dim, mode), x)

    def _send(self, matrix: GraphMatrix, x: Tensor, whole: Any, known: dict[Any, Any]) -> Tensor:
        """One hop through `propagate`. The hops of a call share their weights through `known`."""
        dtype = working_dtype(x.dtype)
        if known.get("matrix") is not matrix or known["dtype"] != dtype:
            known.update(matrix=matrix, dtype=dtype, messages=matrix.messages(dtype))
        edge_index, weight = known["messages"]
        if whole is not None:
            adj_t = matrix_like(whole, edge_index, weight, matrix.shape)
            return self.propagate(adj_t, x=x, **{self._weight_argument: None})
        arguments: dict[str, object] = {self._weight_argument: weight, "size": matrix.sizes}
        if self.explain and self._strict:
            strict.check_mask_order(self, matrix, edge_index)
        elif self.explain:
            same = edge_index.shape == matrix.edges.edge_index.shape and matrix.needs_no_diagonal()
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


def _wrapped(operator: Operator, x: Tensor) -> Operator:
    """The operator within those that complex numbers and sharded features need."""
    if x.is_complex() or operator.matrix.spec.is_complex:
        operator = ComplexOperator(operator)
    return operator if operator.mode.shards is None else ShardedOperator(operator)
