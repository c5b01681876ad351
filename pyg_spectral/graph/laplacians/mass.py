"""A mass for each node, which takes the place of its degree."""

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries

MASS_ATTR = "lumped_mass"


def with_stored_mass(edges: Edges, data: Data) -> Edges:
    if MASS_ATTR not in data:
        return edges
    return edges._replace(mass=checked_mass(data[MASS_ATTR].detach(), edges))


def checked_mass(mass: Tensor, edges: Edges) -> Tensor:
    index, nodes = edges.edge_index, edges.num_nodes
    if mass.shape not in ((nodes,), (nodes, 1)) or mass.device != index.device or mass.is_complex():
        raise ValueError(
            f"The mass must be real, of shape [{nodes}] and on {index.device}, but is {mass.dtype} "
            f"{list(mass.shape)} on {mass.device}. Pass the diagonal of a lumped mass matrix."
        )
    if mass.requires_grad:
        raise ValueError("A Graph copies its mass, which would cut off the gradient. Detach it.")
    mass = mass.flatten()
    if not (mass.isfinite() & (mass >= 0)).all() or (mass[index[:, ~edges.is_loop()]] == 0).any():
        raise ValueError(
            "The mass must be finite and positive. Only a node without edges may have 0."
        )
    return mass


def divided_by_mass(entries: Entries, index: Tensor, mass: Tensor, normalization: str) -> Entries:
    """From the entries of `D − A`, those of `M⁻¹(D − A)` or of its symmetric form."""
    mass = mass.to(entries.diagonal.dtype)
    inverse = mass.masked_fill(mass == 0, 1.0).reciprocal()
    factor = inverse.index_select(0, index[1])
    if normalization == "sym":
        factor = factor.sqrt() * inverse.sqrt().index_select(0, index[0])
    return Entries(entries.edges * factor, entries.diagonal * inverse)


def refuse_mass(user: str) -> None:
    raise ValueError(
        f"{user} uses the adjacency, which a mass does not define. Use FilterConv, FilterProp, "
        "ChebConv or FourierConv, or build the Graph without its mass."
    )
