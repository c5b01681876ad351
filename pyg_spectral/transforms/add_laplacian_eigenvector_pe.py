"""PyG's positional encoding, on our eigensolver."""

import torch
import torch_geometric.transforms as pyg
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms.add_positional_encoding import add_node_attr
from torch_geometric.utils import scatter

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral.fourier.basis import Eigenbasis, compute
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.normalize import result_dtype
from pyg_spectral.graph.symmetry import asymmetric_nodes
from pyg_spectral.solvers.eigenspaces import Quota
from pyg_spectral.transforms.base import GraphTransform
from pyg_spectral.transforms.batches import for_each_graph, rebatched


class AddLaplacianEigenvectorPE(GraphTransform, pyg.AddLaplacianEigenvectorPE):
    r"""The `k` lowest eigenvectors of $I - D^{-1/2} A D^{-1/2}$ beyond its null space.

    It takes PyG's arguments, and gives each column a random sign as PyG does. It misses no
    repeated eigenvalue, skips the lowest mode of every connected component, and pads with zeros
    where a graph has too few modes. As in PyG's matrix, a node without edges has the eigenvalue 1.
    A directed graph goes to PyG's solver, and only then do `is_undirected` and the solver's
    options matter. In a `Batch`, each graph gets the encoding that it would get alone.

    Shapes:
        `data.laplacian_eigenvector_pe` is `[nodes, k]`. With `attr_name=None` it is appended to
        `data.x`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.transforms import AddLaplacianEigenvectorPE
        >>> AddLaplacianEigenvectorPE(8)(KarateClub()[0]).laplacian_eigenvector_pe.shape
        torch.Size([34, 8])
    """

    weight_attr = "edge_weight"

    def forward(self, data: Data) -> Data:
        check_count("k", self.k)
        edges = self._joint_edges(data)._replace(mass=None)  # as PyG's knows none
        if not isinstance(data, Batch) or data.batch is None:
            return add_node_attr(data, self._encoding(edges), self.attr_name)
        data = add_node_attr(data, for_each_graph(self._encoding, edges, data), self.attr_name)
        return rebatched(data, self.attr_name or "x")

    def _encoding(self, edges: Edges) -> Tensor:
        dtype = result_dtype(None, edges.edge_weight)
        found = (
            self._directed(edges)
            if asymmetric_nodes(edges).any()
            else self._undirected(edges, dtype)
        )
        padded = torch.nn.functional.pad(found, (0, self.k - found.size(1)))
        return padded.to(edges.edge_index.device, dtype)

    def _undirected(self, edges: Edges, dtype: torch.dtype) -> Tensor:
        stored = compute(edges, Laplacian("sym", None), Quota(self.k, whole=False), dtype, None)
        owner, sizes = stored["mode_component"], stored["component"].bincount()
        if len(sizes) == 1:
            found = stored["vectors"].view(edges.num_nodes, -1)[:, 1 : self.k + 1]
        else:  # as there, skip each component's first mode. A lone node's is not null.
            modes = torch.arange(len(owner), device=owner.device)
            first = scatter(modes, owner, reduce="min")[owner] == modes
            place = (~first | (sizes[owner] == 1)).nonzero()[: self.k, 0]
            found = Eigenbasis(stored).igft((modes[:, None] == place).to(stored["values"].dtype))
        signs = 2 * torch.randint(0, 2, (self.k,)) - 1
        return found * signs[: found.size(1)].to(found.device)

    def _directed(self, edges: Edges) -> Tensor:
        index, weight, nodes = edges[:3]
        weight = weight if weight is None else weight.detach().to(working_dtype(weight.dtype))
        k = min(self.k, nodes - 1)
        theirs = pyg.AddLaplacianEigenvectorPE(k, "found", self.is_undirected, **self.kwargs)
        theirs.SPARSE_THRESHOLD = max(self.SPARSE_THRESHOLD, k + 3)  # which ARPACK needs
        return theirs(Data(edge_index=index, edge_weight=weight, num_nodes=nodes)).found
