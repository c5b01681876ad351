"""What the layers that take edges share: from a graph to an operator, and on to `apply`."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import scatter

from pyg_spectral._compat import explainer_masks, fused_hooks
from pyg_spectral.evaluate.apply import Weight, apply, finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.graph.checks import check_index_range
from pyg_spectral.graph.formats import read_edges
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.matrix import Adjust, GraphMatrix
from pyg_spectral.graph.prepare import GraphLike, checked_edges, prepare
from pyg_spectral.graph.specs import Adjacency, Spec
from pyg_spectral.nn.base import OptInt, SpectralLayer
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.messages import MessageOperator
from pyg_spectral.operators.sparse import SparseOperator


class PolynomialLayer(SpectralLayer):
    """A subclass gives its `spec` and `num_hops`, and a `forward` made of the two calls below."""

    _weight_argument = "edge_weight"  # the name under which `message` takes the entries

    def spec(self) -> Spec:
        """Which matrix the layer makes of a graph."""
        raise NotImplementedError

    def operator(
        self, x: Tensor, graph: GraphLike, edge_weight: OptTensor, adjust: Adjust | None = None
    ) -> Operator:
        """That matrix: on a kernel, or through `propagate` if something needs the messages."""
        device = graph.device if isinstance(graph, Tensor | Graph) else x.device
        if device != x.device:
            raise ValueError(
                f"'x' is on {x.device}, but the graph is on {device}. Move one of them."
            )
        num_nodes, reverse = x.size(self.node_dim), self.flow == "target_to_source"
        if self._fuses():
            matrix = prepare(graph, edge_weight, num_nodes, self.spec(), reverse)
            return SparseOperator(matrix.adjusted(adjust), self.node_dim)
        edges = checked_edges(graph, edge_weight, num_nodes, reverse)
        matrix = GraphMatrix(edges, self.spec(), reverse, adjust=adjust)
        return MessageOperator(matrix, self.node_dim, partial(self._send, matrix))

    def convolve(
        self,
        operator: Operator,
        expansion: Expansion,
        x: Tensor,
        weight: Weight = None,
        bias: OptTensor = None,
    ) -> Tensor:
        """`apply`, within any hooks on `message_and_aggregate`."""
        before, after = fused_hooks(self)
        if not ((before or after) and operator.linear):
            return apply(operator, expansion, x, weight, bias)
        whole = partial(apply, operator, expansion, weight=weight)
        return finish(self._fused(whole, x), bias, x.dtype)

    def _send(self, matrix: GraphMatrix, edge_index: Tensor, weight: Tensor, x: Tensor) -> Tensor:
        arguments: dict[str, object] = {self._weight_argument: weight}
        if self.explain:
            same = edge_index.shape == matrix.edges.edge_index.shape and matrix.as_given()
            arguments["given_edges"] = None if same else matrix.edges.edge_index.long()
            arguments["masks_loops"] = isinstance(matrix.spec, Adjacency)
        return self.propagate(edge_index, x=x, **arguments)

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
        return self._along_nodes(torch.cat([mask[~is_loop], diagonal]), inputs) * inputs

    # TorchScript compiles neither closures nor `propagate`, so the drop-ins use these.
    def _scripted_edges(
        self, x: Tensor, graph: Adj, edge_weight: OptTensor
    ) -> tuple[Tensor, OptTensor]:
        num_nodes = x.size(self.node_dim)
        index, weight = read_edges(graph, edge_weight, num_nodes, self.flow == "target_to_source")
        check_index_range(index, num_nodes)
        return index.long(), weight

    def _scripted_message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return self.message(x_j=x_j, edge_weight=weight)

    def _scripted_hop(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        sender = 1 if self.flow == "target_to_source" else 0
        messages = self._scripted_message(x.index_select(self.node_dim, edge_index[sender]), weight)
        return self.update(
            self.aggregate(messages, edge_index[1 - sender], None, x.size(self.node_dim))
        )
