"""TorchScript compiles neither closures nor `propagate`, so the layers that script use these."""

from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.graph.checks import check_index_range
from pyg_spectral.graph.formats import read_edges
from pyg_spectral.nn.drop_in import DropIn


class Scriptable(DropIn):
    """These two script themselves even if converted, since PyG's cannot be saved and loaded."""

    __constants__ = ["_strict"]

    def _follows_pyg(self) -> bool:
        return str(self._strict) == "True"  # TorchScript has no truth value for a constant None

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
