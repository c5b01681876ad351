"""Store a graph's eigenbasis on it."""

from torch_geometric.data import Data

from pyg_spectral.fourier.basis import basis_spec, compute
from pyg_spectral.fourier.storage import Stored
from pyg_spectral.solvers.eigenspaces import Quota
from pyg_spectral.transforms.base import GraphTransform, stored_dtype


class AddEigenbasis(GraphTransform):
    r"""Solve $L U = U \Lambda$, to be read by `Eigenbasis.from_data`. A directed graph needs `q`.

    Graphs of any sizes then batch in a `DataLoader`. Apply it after every transform that
    changes the graph. The basis is float64 if `data.x` is, and float32 otherwise.

    Args:
        k: How many modes to keep beyond the null space; `None` keeps all.
        normalization: As in `normalize`. Any `data.lumped_mass` takes the place of the degree.
        self_loops: As in `normalize`.
        q: As in `normalize`.
        signed: As in `normalize`.
        weight_attr: The attribute that holds the edge weights, if any.
        attr_name: The attribute to store the basis under.

    Shapes:
        `data.eigenbasis` is a dictionary of tensors. It holds $U$, `[nodes, modes]`, as one
        block for each connected component.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import Eigenbasis
        >>> from pyg_spectral.transforms import AddEigenbasis
        >>> data = KarateClub(transform=AddEigenbasis(k=8))[0]
        >>> Eigenbasis.from_data(data)
        Eigenbasis(num_nodes=34, num_modes=9)
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        normalization: str | None = "sym",
        self_loops: float | None = 1.0,
        q: float | None = None,
        signed: bool = False,
        weight_attr: str | None = "edge_weight",
        attr_name: str = "eigenbasis",
    ) -> None:
        basis_spec(k, normalization, self_loops, q, signed)
        self.k, self.normalization, self.self_loops = k, normalization, self_loops
        self.q, self.signed = q, signed
        self.weight_attr, self.attr_name = weight_attr, attr_name

    def _solved(self, data: Data) -> Stored:
        spec = basis_spec(self.k, self.normalization, self.self_loops, self.q, self.signed)
        return compute(self._edges(data), spec, Quota(self.k), stored_dtype(data), self.weight_attr)

    def forward(self, data: Data) -> Data:
        data[self.attr_name] = self._solved(data)
        return data
