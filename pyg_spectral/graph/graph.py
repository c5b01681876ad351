"""`Graph`: a graph that is checked and sorted once."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_spectral._torch.devices import to_tensor
from pyg_spectral._torch.handles import to_handle
from pyg_spectral._torch.modes import read_mode
from pyg_spectral.graph.checks import check_count, check_weight_values
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.formats import declared_size, graph_of_data, read_edges, sample_mark
from pyg_spectral.graph.laplacians.mass import MASS_ATTR, checked_mass
from pyg_spectral.graph.reuse import Prepared, pattern_of
from pyg_spectral.graph.samples.full_degree import check_current, check_full_degree, stored_degree


class Graph:
    """A private copy of a graph, accepted wherever `edge_index` is.

    It stands for the matrix whose $A_{ij}$ is the total weight of the edges from $j$ to $i$.

    A plain `edge_index` is prepared once too, but is compared with a copy at every
    call. A `Graph` cannot change, so it skips that, and the wait for a GPU that it takes.

    Args:
        edge_index: The edges as `[2, edges]`, or a sparse `adj_t[target, source]`.
        edge_weight: Constant weights, `[edges]`. Weights that change or need a gradient
            go to the layer, as `conv(x, graph, edge_weight)`, and replace these.
        num_nodes: The number of nodes. By default it is read from the edges.
        degree: Declares the edges a sample of an undirected graph with these degrees:
            `[nodes]` with loops not counted, or the table that `AddFullDegree` stores.
        mass: A positive number for each node, by which the Laplacian is normalised in place of
            the degree: `"rw"` is then $M^{-1}(D - A)$, and `"sym"` its symmetric form.
        kernel: `"portable"` (dense operations), `"sparse"` (torch's sparse product), `"triton"`, or
            `None` for the device's default.

    Shapes:
        $A$ is `[num_nodes, num_nodes]`, with `num_edges` entries.

    Examples:
        >>> import torch
        >>> from pyg_spectral import Graph
        >>> from pyg_spectral.nn import GCNConv
        >>> graph = Graph(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), num_nodes=3)
        >>> GCNConv(8, 2)(torch.ones(3, 8), graph).shape
        torch.Size([3, 2])
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        edge_index: Adj,
        edge_weight: Tensor | None = None,
        num_nodes: int | None = None,
        *,
        degree: Tensor | None = None,
        mass: Tensor | None = None,
        kernel: str | None = None,
    ) -> None:
        degree, mass = (t if t is None else to_tensor(t) for t in (degree, mass))
        if num_nodes is not None:
            check_count("num_nodes", num_nodes)
        index, weight = read_edges(edge_index, edge_weight, num_nodes)
        mark, self._reach = sample_mark(edge_index), None
        if mark is not None and degree is None:
            if num_nodes is None and not mark.renumbered:
                num_nodes = mark.nodes.size(0)
            nodes = int(maybe_num_nodes(index, num_nodes or declared_size(edge_index)))
            if not mark.is_pooled(nodes):
                degree = mark.true_degrees(index, weight, nodes, None, "Graph", read_mode())
                self._reach = mark.sample.reach
        if num_nodes is None:
            sizes = [len(t) for t in (degree, mass) if t is not None and t.dim()]
            num_nodes = sizes[0] if sizes else declared_size(edge_index)
        # Without a stated size, `x` may have more nodes. Such a call prepares the edges anew.
        self._size_is_fixed = num_nodes is not None or kernel is not None
        num_nodes = int(maybe_num_nodes(index, num_nodes))
        pattern = pattern_of(index, (num_nodes, num_nodes), kernel)
        if weight is not None:
            if weight.requires_grad:
                raise ValueError(
                    "A Graph copies its weights, which would cut off their gradient. Build it "
                    "without them and call conv(x, graph, edge_weight), or detach them."
                )
            check_weight_values(weight)
        if degree is not None:
            check_full_degree(degree, index, weight, num_nodes)
        mass = None if mass is None else checked_mass(mass, Edges(index, weight, num_nodes))
        prepared = Prepared(pattern, weight, degree, mass)
        self._edge_index, self._edge_weight, _, self._degree, self._mass = prepared.edges
        self._handle, self._kernel = to_handle(prepared), kernel
        self._nodes = index.new_empty(num_nodes, 0)  # a size that compiles as dynamic

    @classmethod
    def from_data(
        cls, data: Data, *, weight_attr: str | None = "edge_weight", kernel: str | None = None
    ) -> "Graph":
        """The graph of a `Data` or a batch, with any `lumped_mass` and stored full degrees.

        A batch from `NeighborLoader` is refused, unless the loader was converted or the graph has
        passed `AddFullDegree`. So are degrees that no longer fit the edges.
        """
        edge_index, edge_weight = graph_of_data(data, weight_attr)
        degree = stored_degree(data) if sample_mark(edge_index) is None else None
        mass = getattr(data, MASS_ATTR, None)
        graph = cls(
            edge_index, edge_weight, data.num_nodes, degree=degree, mass=mass, kernel=kernel
        )
        if degree is not None:
            check_current(
                Edges(graph._edge_index, graph._edge_weight, graph.num_nodes, graph._degree), data
            )
        return graph

    @property
    def num_nodes(self) -> int:
        return self._nodes.size(0)

    @property
    def num_edges(self) -> int:
        return self._edge_index.size(1)

    @property
    def device(self) -> torch.device:
        return self._edge_index.device

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Graph":
        """This graph on another device."""
        # The checks read the copies at once, so they cannot be left in flight.
        index, weight, degree, mass = (
            t if t is None else t.to(torch.device(device))
            for t in (self._edge_index, self._edge_weight, self._degree, self._mass)
        )
        if index is self._edge_index:
            return self
        size = self.num_nodes if self._size_is_fixed else None
        moved = Graph(index, weight, size, degree=degree, mass=mass, kernel=self._kernel)
        moved._reach = self._reach
        return moved

    def __reduce__(self) -> tuple[Any, ...]:
        build = partial(Graph, degree=self._degree, mass=self._mass, kernel=self._kernel)
        size = self.num_nodes if self._size_is_fixed else None
        return build, (self._edge_index, self._edge_weight, size), {"_reach": self._reach}

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"
