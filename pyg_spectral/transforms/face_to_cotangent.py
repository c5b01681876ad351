"""A triangle mesh as a weighted graph with a mass."""

import torch
from torch_geometric.data import Data
from torch_geometric.utils import get_mesh_laplacian, remove_self_loops

from pyg_spectral._torch.devices import to_float64, working_dtype
from pyg_spectral.graph.checks import outside
from pyg_spectral.graph.entries import sum_at
from pyg_spectral.graph.features import checked_tensor
from pyg_spectral.graph.laplacians.mass import MASS_ATTR
from pyg_spectral.transforms.base import GraphTransform


class FaceToCotangent(GraphTransform):
    r"""Store the weights $w_{ij} = (\cot\alpha_{ij} + \cot\beta_{ij}) / 2$ and masses of a mesh.

    The angles lie opposite the edge, and a node's mass is a third of its triangles' area. With
    `normalization="rw"`, `Graph.from_data` and `AddEigenbasis` then give the Laplace–Beltrami
    operator $M^{-1}(D - A)$. Weights may be negative. A triangle without area is an error.
    It replaces any edges. Apply it after every transform that moves or scales `pos`.

    Shapes:
        `data.pos` `[nodes, 2 or 3]` and `data.face` `[3, triangles]` give `data.edge_index`
        `[2, edges]`, `data.edge_weight` `[edges]` and `data.lumped_mass` `[nodes]`.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import FaceToCotangent
        >>> corners = torch.tensor([[0.0, 0, 0], [3, 0, 0], [0, 2, 0]])
        >>> FaceToCotangent()(Data(pos=corners, face=torch.tensor([[0], [1], [2]]))).lumped_mass
        tensor([1., 1., 1.])
    """

    def forward(self, data: Data) -> Data:
        pos, face = (getattr(data, name, None) for name in ("pos", "face"))
        if pos is not None and face is not None:
            pos = checked_tensor(pos, "data.pos", "[nodes, 2 or 3]")
            face = checked_tensor(face, "data.face", "[3, triangles]")
        if (
            pos is None
            or face is None
            or pos.shape[1:] not in ((2,), (3,))
            or face.shape[:-1] != (3,)
        ):
            raise ValueError(
                "FaceToCotangent needs 'data.pos' of shape [nodes, 2 or 3] and 'data.face' of "
                "[3, triangles]. Transpose a list of faces, and split larger ones into triangles."
            )
        if face.is_floating_point() or outside(face, len(pos)).any():
            raise ValueError(f"'data.face' must hold integers from 0 to {len(pos) - 1}.")
        points = torch.nn.functional.pad(to_float64(pos), (0, 3 - pos.size(1)))
        face = face.long().to(points.device)
        sides = points[face] - points[face.roll(1, 0)]
        areas = torch.linalg.cross(sides[0], sides[1]).norm(dim=-1) / 2
        dtype = working_dtype(pos.dtype)
        # Thinner than this, rounding the weights would change the Laplacian's sign.
        flat = ~(areas > 4 * torch.finfo(dtype).eps * sides.square().sum(-1).amax(0))
        if flat.any():
            first = int(flat.nonzero()[0])
            raise ValueError(
                f"{int(flat.sum())} triangles have no area, or no finite one. "
                f"The first is number {first}, on the nodes {face[:, first].tolist()}. Remove them "
                "from 'data.face', or merge nodes that coincide."
            )
        index, weight = remove_self_loops(*get_mesh_laplacian(points, face))
        data.edge_index, data.edge_weight = index.to(pos.device), weight.to(dtype).to(pos.device)
        data[MASS_ATTR] = (
            sum_at(face.flatten(), areas.repeat(3) / 3, len(pos)).to(dtype).to(pos.device)
        )
        return data
