"""TorchScript compiles neither closures nor `propagate`, so the layers that script use these."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.graph.checks import check_index_range, check_index_type, check_weight_shape
from pyg_spectral.graph.formats import is_sparse_matrix, read_matrix
from pyg_spectral.nn.base.drop_in import DropIn


class Scriptable(DropIn):
    """A layer whose `scripted_forward` TorchScript compiles in place of `forward`.

    It does so even if the layer is converted, since PyG's version could not be saved and loaded.
    """

    __constants__ = ["_strict"]

    def __prepare_scriptable__(self) -> torch.nn.Module:
        return self

    def _follows_pyg(self) -> bool:
        return str(self._strict) == "True"  # TorchScript has no truth value for a constant None

    def _scripted_edges(
        self, x: Tensor, graph: Adj, edge_weight: OptTensor
    ) -> tuple[Tensor, OptTensor]:
        num_nodes, weight = x.size(self.node_dim), edge_weight
        if is_sparse_matrix(graph):
            reverse = self.flow == "target_to_source"
            index, weight = read_matrix(graph, edge_weight, num_nodes, reverse, False)
        else:
            assert isinstance(graph, Tensor)
            index = graph
        check_index_type(index)
        if weight is not None:
            check_weight_shape(weight, index)
            weight = weight.flatten()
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
