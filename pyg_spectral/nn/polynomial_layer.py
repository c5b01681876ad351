"""What the layers that take edges share: from a graph to a step of the recurrence."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import scatter

from pyg_spectral.graph.checks import check_index_range
from pyg_spectral.graph.formats import read_edges
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.normalization import Recipe, with_diagonal, working_dtype
from pyg_spectral.graph.prepare import Adjust, GraphLike, checked_edges, prepare
from pyg_spectral.kernels.operator import Operator
from pyg_spectral.nn.base import OptInt, SpectralLayer, finish
from pyg_spectral.polynomial import Step, stepper


class Hop(NamedTuple):
    """One multiplication by the layer's matrix."""

    step: Step
    operator: Operator | None  # set on the fused path, where nodes are the first axis


class PolynomialLayer(SpectralLayer):
    _weight_argument = "edge_weight"  # the name under which `message` takes the entries

    def _run(
        self,
        convolve: Callable[[Hop, Tensor], Tensor],
        x: Tensor,
        graph: GraphLike,
        edge_weight: OptTensor,
        recipe: Recipe,
        bias: OptTensor = None,
        adjust: Adjust | None = None,
    ) -> Tensor:
        """`convolve(hop, x) + bias`, on whichever path applies."""
        recipe = recipe._replace(reverse=self.flow == "target_to_source")
        num_nodes, dtype = x.size(self.node_dim), working_dtype(x.dtype)
        device = graph.device if isinstance(graph, Tensor | Graph) else x.device
        if device != x.device:
            raise ValueError(
                f"'x' is on {x.device}, but the graph is on {device}. Move one of them."
            )
        if not self._fuses():
            hop = self._message_hop(graph, edge_weight, num_nodes, dtype, recipe, adjust)
            return finish(convolve(hop, x), bias, x.dtype)

        operator = prepare(graph, edge_weight, num_nodes, dtype, recipe, adjust)
        whole = partial(convolve, Hop(operator.step, operator))
        out = self._fused(whole if x.dim() == 2 else partial(self._nodes_first, whole), x)
        owned = not (
            torch.compiler.is_compiling()
            or out._is_view()
            or self._message_and_aggregate_forward_hooks
        )
        return finish(out, bias, x.dtype, owned)

    def _nodes_first(self, convolve: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return convolve(x.movedim(self.node_dim, 0).contiguous()).movedim(0, self.node_dim)

    def _message_hop(
        self,
        graph: GraphLike,
        edge_weight: OptTensor,
        num_nodes: int,
        dtype: torch.dtype,
        recipe: Recipe,
        adjust: Adjust | None,
    ) -> Hop:
        edges = checked_edges(graph, edge_weight, num_nodes, recipe.reverse)
        edges = edges._replace(edge_index=edges.edge_index.long())
        entries = edges.entries(recipe, dtype)
        entries = entries if adjust is None else adjust(edges, entries)
        as_given = edges.as_given(recipe)
        index, weight = edges.edge_index, entries.edges
        if not as_given:
            index, weight = with_diagonal(index, entries)
        arguments: dict[str, object] = {self._weight_argument: weight}
        if self.explain:
            arguments["given_edges"] = None if as_given else edges.edge_index
            arguments["masks_loops"] = not recipe.laplacian
        return Hop(stepper(lambda x: self.propagate(index, x=x, **arguments)), None)

    def explain_message(
        self,
        inputs: Tensor,
        dim_size: OptInt,
        given_edges: OptTensor = None,
        masks_loops: bool = False,
    ) -> Tensor:
        # PyG guesses the order of the messages from their count, and errs when every
        # node already has a loop.
        if not isinstance(given_edges, Tensor) or self._edge_mask is None:
            return super().explain_message(inputs, dim_size)
        mask = self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask
        source, target = given_edges
        if len(mask) != len(source):  # the model itself has added or removed loops
            others = mask[self._loop_mask]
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
