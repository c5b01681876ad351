"""Recognise the graph that something was computed from. Stored files depend on this hash."""

import numpy as np

from pyg_spectral.graph.edges import Edges


def fingerprints(edges: Edges, nodes: np.ndarray) -> np.ndarray:
    """A hash for each graph of a batch, which the order of the edges does not change."""
    source, target = edges.edge_index.cpu().numpy()
    graph = np.repeat(np.arange(len(nodes)), nodes)[source]
    offset = (nodes.cumsum() - nodes)[graph]
    weight = np.ones(len(source), np.float32)
    if edges.edge_weight is not None:
        weight = edges.edge_weight.detach().float().cpu().contiguous().numpy()
    hashes = np.ones(len(source), np.uint64)
    for part in (source - offset, target - offset, weight.view(np.uint32)):
        hashes = (hashes + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    total = np.zeros(len(nodes), np.uint64)
    np.add.at(total, graph, hashes)
    return total.view(np.int64)
