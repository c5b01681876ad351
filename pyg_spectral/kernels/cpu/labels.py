"""Loops over a graph's edges that label its parts, which NumPy would take many passes for."""

import numpy as np
from numpy import ndarray


def components(row: ndarray, col: ndarray, nodes: int) -> tuple:
    """Each node's connected component and its place in there, and the components' sizes."""
    root = np.arange(nodes)
    for entry in range(len(row)):
        one, other = row[entry], col[entry]
        while root[one] != root[other]:  # Rem's union, in which links point to lower nodes
            if root[one] < root[other]:
                one, other = other, one
            root[one], one = root[other], root[one]
    place, sizes, count = np.empty_like(root), np.zeros_like(root), 0
    for node in range(nodes):
        is_first = root[node] == node
        label = root[node] = count if is_first else root[root[node]]
        place[node], sizes[label], count = sizes[label], sizes[label] + 1, count + is_first
    return root, place, sizes[:count]


def fingerprints(index: ndarray, weight_bits: ndarray, graph: ndarray, starts: ndarray) -> ndarray:
    totals = np.zeros(len(starts), np.uint64)
    for edge in range(index.shape[1]):
        owner, code = graph[index[0, edge]], np.uint64(1)
        weight = np.int64(weight_bits[edge]) if len(weight_bits) else 0x3F800000  # float32's 1
        for part in (index[0, edge] - starts[owner], index[1, edge] - starts[owner], weight):
            code = (code + np.uint64(part)) * np.uint64(0x9E3779B97F4A7C15)
            code ^= code >> np.uint64(29)
        totals[owner] += code
    return totals


def block_entries(
    nodes: ndarray, modes: ndarray, heights: ndarray, widths: ndarray, skip: ndarray, out: ndarray
) -> None:
    """The mode and node of each entry of the blocks, row by row. Both come sorted by block."""
    top = left = at = 0
    for block in range(len(heights)):
        for row in range(top, top if skip[block] else top + heights[block]):
            for column in range(widths[block]):
                out[0, at + column], out[1, at + column] = modes[left + column], nodes[row]
            at += widths[block]
        top, left = top + heights[block], left + widths[block]
