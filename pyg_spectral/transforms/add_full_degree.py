"""Store the degrees that make sampled mini-batches exact."""

from torch_geometric.data import Data

from pyg_spectral.graph.samples.full_degree import DEGREE_ATTR, full_degree_table, is_sample
from pyg_spectral.graph.symmetry import check_symmetric
from pyg_spectral.transforms.base import GraphTransform, stored_dtype


class AddFullDegree(GraphTransform):
    r"""Store an undirected graph's degrees, for `Graph.from_data` to find in its samples.

    For node $i$ these are $\sum_{j \ne i} A_{ij}$, $A_{ii}$, its number of loops and its number
    of edges. Loaders slice them like any node attribute.
    Apply it to the full graph, after every transform that changes the edges.

    Args:
        weight_attr: The attribute that holds the edge weights, if any.

    Shapes:
        `data.full_degree` is `[nodes, 4]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.transforms import AddFullDegree
        >>> AddFullDegree()(KarateClub()[0]).full_degree[0].tolist()
        [16.0, 0.0, 0.0, 16.0]
    """

    def __init__(self, *, weight_attr: str | None = "edge_weight") -> None:
        self.weight_attr = weight_attr

    def forward(self, data: Data) -> Data:
        if is_sample(data):
            raise ValueError(
                "AddFullDegree got a sampled batch, whose degrees are not the graph's. Apply it "
                "to the full graph, and not as the loader's transform."
            )
        edges = self._edges(data)
        check_symmetric(edges, "AddFullDegree")
        data[DEGREE_ATTR] = full_degree_table(edges, stored_dtype(data))
        return data
