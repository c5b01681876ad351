"""The Laplacians of PyG's `ChebConv`."""

from dataclasses import dataclass

import torch

from pyg_spectral.graph.checks import violated
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.bounds import highest
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.kernels.degree_table import INCOMING, LOADER_COLUMNS, OUTGOING

UNKNOWN_PEAK = (
    "A sample does not show the largest entry of the full graph's Laplacian, which sets the "
    "default lambda_max here. Pass that graph's 'lambda_max', such as twice its largest degree."
)


@dataclass(frozen=True)
class SenderLaplacian(Laplacian):
    """With degrees summed over the senders, by which `"rw"` then divides, as in PyG's ChebConv."""

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        table = edges.full_degree
        if table is None:
            return super().entries(edges.flipped(), dtype)
        if table.shape[1:] == (LOADER_COLUMNS,):
            table = torch.cat([table[:, OUTGOING, None], table[:, INCOMING + 1 :]], dim=1)
        edges = edges._replace(full_degree=table)
        if self.normalization != "rw":
            return super().entries(edges, dtype)
        weight, others = Laplacian(None, self.self_loops).entries(edges, dtype)
        degree = others + Adjacency(None, self.self_loops).entries(edges, dtype).diagonal
        inverse = degree.reciprocal().masked_fill(degree == 0, 0.0)
        diagonal = (others * inverse).masked_fill(degree == 0, 1.0)
        return Entries(weight * inverse[edges.edge_index[0]], diagonal)


@dataclass(frozen=True)
class PeakScaledLaplacian(Laplacian):
    """Divided by its largest entry, since PyG's default `lambda_max` is twice that entry."""

    by_sender: bool = True

    def unscaled(self) -> Laplacian:
        kind = SenderLaplacian if self.by_sender else Laplacian
        return kind(self.normalization, self.self_loops)

    def entries(self, edges: Edges, dtype: torch.dtype) -> Entries:
        weight, diagonal = self.unscaled().entries(edges, dtype)
        peak = highest(torch.cat([weight.masked_fill(edges.is_loop(), 0.0), diagonal]))
        message = "This Laplacian is zero, so PyG's default lambda_max is 0 and its result is NaN"
        if violated((peak == 0).expand_as(diagonal), message):
            raise ValueError(f"{message}. Pass 'lambda_max', or convert with strict=False.")
        if edges.full_degree is not None and (
            self.normalization is None or violated(peak > 1, UNKNOWN_PEAK)
        ):
            raise ValueError(UNKNOWN_PEAK)
        return Entries(weight / peak, diagonal / peak)
