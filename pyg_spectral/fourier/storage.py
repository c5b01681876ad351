"""A basis as it lies on `Data`: a dictionary of plain tensors that batch by concatenation.

Format 1, for one graph:

    header          [1, 5]   format, nodes, components, modes, fingerprint of the edges
    weight_attr     [1, *]   the name of the weights, in UTF-8; empty if they were ignored
    component       [nodes]  each node's connected component
    values          [modes]  ascending
    space           [modes]  each mode's eigenspace: 0 for the null space, then from 1
    mode_component  [modes]  the component on which each mode is not zero
    vectors         [*]      each component's nodes × modes block, row by row

In format 2 the vectors may be complex, and the fingerprint covers any `lumped_mass`. Under "rw" the
fingerprint is greater by 1, and there is one more tensor:

    mass            [nodes]  the mass or degree under which the vectors are orthonormal

PyG slices and merges tensors that happen to be as long as the nodes or edges, but leaves
a dictionary alone. No key may contain "index" or "batch", which PyG would offset.
"""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.fingerprint import fingerprints
from pyg_spectral.graph.formats import graph_of_data
from pyg_spectral.graph.laplacians.mass import with_stored_mass
from pyg_spectral.graph.prepare import checked_edges

FORMAT = 2
Stored = dict[str, Tensor]


def packed(modes: dict[str, np.ndarray], edges: Edges, weight_attr: str | None) -> Stored:
    sizes = [edges.num_nodes, modes["component"].max(initial=-1) + 1, len(modes["values"])]
    (fingerprint,) = fingerprints(edges, np.array([edges.num_nodes])) + ("mass" in modes)
    arrays = {
        "header": np.array([[FORMAT, *sizes, fingerprint]], np.int64),
        "weight_attr": np.array([list((weight_attr or "").encode())], np.uint8),
        **modes,
    }
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


@torch.compiler.disable
def read(data: Data, attr_name: str) -> Stored:
    """The basis on a graph or batch, if it still belongs to the edges beside it."""
    stored = getattr(data, attr_name, None)
    if not isinstance(stored, dict) or "header" not in stored:
        raise ValueError(
            f"'data' has no eigenbasis under {attr_name!r}. Apply "
            "pyg_spectral.transforms.AddEigenbasis, and if it is a dataset's pre_transform, "
            "load the dataset once with force_reload=True."
        )
    header = stored["header"].cpu().numpy()
    if (header[:, 0] > FORMAT).any():
        raise ValueError(
            f"The eigenbasis was stored in format {header[:, 0].max()}, and this version reads "
            f"formats up to {FORMAT}. Upgrade pyg_spectral, or apply AddEigenbasis again."
        )
    weight_attr = bytes(stored["weight_attr"][0].tolist()).decode() or None
    edges = checked_edges(*graph_of_data(data, weight_attr), data.num_nodes)
    edges, nodes = with_stored_mass(edges, data) if header[:, 0].max() > 1 else edges, header[:, 1]
    if (
        nodes.sum() != edges.num_nodes
        or (fingerprints(edges, nodes) + ("mass" in stored) != header[:, 4]).any()
    ):
        raise ValueError(
            "The graph has been sliced, permuted, rewired or reweighted since its eigenbasis was "
            "computed. Apply AddEigenbasis after every transform that changes the graph, and with "
            "the same options for all graphs of a batch."
        )
    return stored
