"""Recognise the graph that something was computed from. Stored files depend on this hash."""

import numpy as np
import torch

from pyg_spectral.graph.edges import Edges
from pyg_spectral.kernels.cpu.launch import jitted


def fingerprints(edges: Edges, nodes_per_graph: np.ndarray) -> np.ndarray:
    """A hash for each graph of a batch, which the order of the edges does not change."""
    index, weight = edges.edge_index.cpu().long().contiguous().numpy(), np.empty(0, np.float32)
    if edges.edge_weight is not None:
        weight = edges.edge_weight.detach().float().cpu().contiguous().numpy()
    graph = np.arange(len(nodes_per_graph)).repeat(nodes_per_graph)
    starts = nodes_per_graph.cumsum() - nodes_per_graph
    found = jitted("labels.fingerprints")(index, weight.view(np.uint32), graph, starts)
    if edges.mass is None:
        return found.view(np.int64)
    loops = torch.arange(edges.num_nodes, device="cpu").repeat(2, 1)
    of_mass = fingerprints(Edges(loops, edges.mass, edges.num_nodes), nodes_per_graph)
    return found.view(np.int64) + 3 * of_mass
