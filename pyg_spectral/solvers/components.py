"""A Laplacian as float64 arrays, and cut into its connected components."""

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray

from pyg_spectral.graph.checks import check_weight_values
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.bounds import gershgorin
from pyg_spectral.graph.laplacians.compiled import compiled_matrix
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.symmetry import symmetric_part
from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.kernels.matrix import Matrix, Pattern


def nonzero_entries(edges: Edges, spec: Spec, symmetric: bool) -> tuple[ndarray, ndarray, ndarray]:
    """Rows, columns and values, which may repeat. `symmetric` evens out rounded weights."""
    index, nodes = edges.edge_index.cpu().long().contiguous(), edges.num_nodes
    weight, mass = (
        t if t is None else t.detach().cpu().double() for t in (edges.edge_weight, edges.mass)
    )
    edges = Edges(index, weight, nodes, None, mass)
    if symmetric and weight is not None:
        check_weight_values(weight)
        edges = symmetric_part(edges)
    pattern = Pattern(edges.edge_index, (nodes, nodes))
    if (compiled := compiled_matrix(spec, edges, pattern, torch.float64)) is None:
        places, entries = GraphMatrix(edges, spec).index_and_values(torch.float64)
        (col, row), values = places.numpy(), entries.numpy()
    else:
        starts, col, values = compiled.side(False).arrays(np.float64)
        row = np.arange(nodes).repeat(starts[1:] - starts[:-1])
    if not abs(values).max(initial=0.0) < 1e300:  # which is near the end of float64's range
        raise ValueError(
            "The Laplacian's entries overflow. Scale the weights down, or the mass up."
        )
    (kept,) = values.nonzero()
    return row[kept], col[kept].astype(np.int64, copy=False), values[kept]


def spectral_interval(matrix: scipy.sparse.csr_array, definite: bool) -> tuple[float, float]:
    """Bounds of a Laplacian's spectrum: Gershgorin's, unless it is `definite`.

    That holds without negative weights, and puts it between 0 and twice the largest entry.
    """
    diagonal = matrix.diagonal()
    if definite:
        return 0.0, 2 * float(diagonal.max(initial=0.0))
    radii = abs(matrix) @ np.ones(len(diagonal)) - abs(diagonal)
    low, high, _ = gershgorin(torch.from_numpy(diagonal), torch.from_numpy(radii))
    return float(low), float(high)


def kernel_matrix(matrix: scipy.sparse.csr_array, divisor: float) -> Matrix:
    rows = np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))
    pattern = Pattern(torch.from_numpy(np.stack([matrix.indices, rows])), matrix.shape)
    return Matrix(pattern, torch.from_numpy(matrix.data / divisor))


class Components:
    """Numbered by size, so that those of one size lie side by side."""

    def __init__(self, row: ndarray, col: ndarray, values: ndarray, nodes: int) -> None:
        self.of_node, place, self.sizes = jitted("labels.components")(row, col, nodes)
        self._starts = np.array([0, len(row)])
        if len(self.sizes) != 1:
            by_size = self.sizes.argsort(kind="stable")
            self.of_node, self.sizes = by_size.argsort()[self.of_node], self.sizes[by_size]
            order = self.of_node[row].argsort(kind="stable")
            self._starts = self.of_node[row[order]].searchsorted(np.arange(len(by_size) + 1))
            row, col, values = place[row[order]], place[col[order]], values[order]
        self._entries = row, col, values

    def dense(self, first: int, stop: int) -> ndarray:
        """The matrices of some components of one size."""
        size, starts = self.sizes[first], self._starts[first : stop + 1]
        row, col, values = (part[starts[0] : starts[-1]] for part in self._entries)
        if stop - first > 1:
            row = row + size * np.arange(stop - first).repeat(np.diff(starts))
        flat = np.zeros((stop - first) * size**2, values.dtype)
        np.add.at(flat, row * size + col, values)
        return flat.reshape(-1, size, size)

    def sparse(self, number: int) -> scipy.sparse.csr_array:
        row, col, values = (
            part[slice(*self._starts[number : number + 2])] for part in self._entries
        )
        return scipy.sparse.csr_array((values, (row, col)), (self.sizes[number],) * 2)
