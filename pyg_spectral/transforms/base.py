"""What the transforms share."""

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.formats import graph_of_data
from pyg_spectral.graph.laplacians.mass import with_stored_mass
from pyg_spectral.graph.prepare import checked_edges


class GraphTransform(BaseTransform):
    """A transform whose attributes are its options."""

    weight_attr: str | None

    def _edges(self, data: Data) -> Edges:
        if isinstance(data, Batch):
            raise ValueError(
                f"{type(self).__name__} works on one graph, but got a batch. Give it to the "
                "dataset as 'transform' or 'pre_transform'."
            )
        return self._joint_edges(data)

    def _joint_edges(self, data: Data) -> Edges:
        """Those of one graph, or of all graphs of a batch."""
        edges = checked_edges(*graph_of_data(data, self.weight_attr), data.num_nodes)
        return with_stored_mass(edges, data)

    def __repr__(self) -> str:
        # A dataset notices a changed pre_transform by its repr, so that shows every option.
        # Those that came after the first release show only if set, so older datasets stay valid.
        shown = [
            item for item in vars(self).items() if item not in (("q", None), ("signed", False))
        ]
        options = ", ".join(f"{name}={value!r}" for name, value in shown)
        return f"{type(self).__name__}({options})"


def stored_dtype(data: Data) -> torch.dtype:
    """float64 where the features or torch's default are, and float32 otherwise."""
    types = {getattr(data.x, "dtype", None), torch.get_default_dtype()}
    return torch.float64 if types & {torch.float64, torch.complex128} else torch.float32
