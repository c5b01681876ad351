"""A graph's checked tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral._torch.devices import has_float64
from pyg_spectral.kernels.degree_table import DIRECTED, LOADER_COLUMNS

SAMPLED_BACKWARDS = (
    "A sampled graph holds the edges into its nodes, which flow='target_to_source' would not "
    "follow. Use the default flow, and reverse the full graph's edges if need be."
)


class Edges(NamedTuple):
    edge_index: Tensor  # sources, then targets
    edge_weight: Tensor | None
    num_nodes: int
    full_degree: Tensor | None = None  # set when the edges are a sample of a larger graph
    mass: Tensor | None = None  # which normalises in place of the degree

    def flipped(self) -> "Edges":
        """Every edge turned around, in the same order."""
        if self.full_degree is not None:
            raise ValueError(SAMPLED_BACKWARDS)
        return self._replace(edge_index=self.edge_index.flip(0))

    def for_float64(self) -> "Edges":
        """These edges, on the host if their device has no float64."""
        if has_float64(self.edge_index.device):
            return self
        return Edges(*(part.cpu() if isinstance(part, Tensor) else part for part in self))  # type: ignore[arg-type]

    def samples_directed(self) -> Tensor:
        """Whether these edges are a sample of a directed graph."""
        if self.full_degree is None or self.full_degree.shape[1:] != (LOADER_COLUMNS,):
            return self.edge_index.new_zeros((), dtype=torch.bool)
        return self.full_degree[:, DIRECTED].any()

    def has_negative_weight(self) -> bool:
        return self.edge_weight is not None and bool((self.edge_weight < 0).any())

    def is_loop(self) -> Tensor:
        return self.edge_index[0] == self.edge_index[1]
