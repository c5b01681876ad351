"""Recognise the graph that something was computed from. Stored files depend on this hash."""

import numpy as np

from pyg_spectral.graph.edges import Edges
from pyg_spectral.kernels.cpu.launch import jitted


def fingerprints(edges: Edges, nodes: np.ndarray) -> np.ndarray:
    """A hash for each graph of a batch, which the order of the edges does not change."""
    index, weight = edges.edge_index.cpu().long().contiguous().numpy(), np.empty(0, np.float32)
    if edges.edge_weight is not None:
        weight = edges.edge_weight.detach().float().cpu().contiguous().numpy()
    graph, starts = np.arange(len(nodes)).repeat(nodes), nodes.cumsum() - nodes
    return jitted("labels.fingerprints")(index, weight.view(np.uint32), graph, starts).view(
        np.int64
    )
