"""Prepared graphs, shared between calls and layers, and never stale.

Autograd never sees what is kept here, so it may be built in any gradient mode.
"""

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pyg_spectral.graph.checks import check_index_range
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.normalization import Recipe
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Matrix, Pattern

# Bounds the memory of a graph that meets a new recipe, such as a lambda_max, at every call.
_MOST_MATRICES = 16


class Topology:
    """A checked private copy of the edges, followed by the diagonal."""

    def __init__(self, edge_index: Tensor, num_nodes: int, kernel: str | None = None) -> None:
        check_index_range(edge_index, num_nodes)
        count = edge_index.size(1)
        dtype = index_dtype(count + num_nodes + 1)
        index = edge_index.new_empty(2, count + num_nodes, dtype=dtype)
        self.edge_index, self.num_nodes = index.narrow(1, 0, count).copy_(edge_index), num_nodes
        index.narrow(1, count, num_nodes).copy_(
            torch.arange(num_nodes, dtype=dtype, device=index.device)
        )
        source, target = index.unbind()
        self.pattern = Pattern(target, source, (num_nodes, num_nodes), kernel)


class Prepared:
    """A topology with constant weights, and the matrices made of it so far."""

    def __init__(
        self, topology: Topology, edge_weight: Tensor | None, full_degree: Tensor | None = None
    ) -> None:
        weight, degree = (
            t if t is None else t.detach().clone() for t in (edge_weight, full_degree)
        )
        self.edges = Edges(topology.edge_index, weight, topology.num_nodes, degree)
        self.pattern = topology.pattern
        self._matrices: dict[tuple[Recipe, torch.dtype], Matrix] = {}

    def matrix(self, recipe: Recipe, dtype: torch.dtype) -> Matrix:
        matrix = self._matrices.get((recipe, dtype))
        if matrix is None:
            values = self.edges.pattern_values(self.edges.entries(recipe, dtype), recipe)
            if len(self._matrices) >= _MOST_MATRICES:
                self._matrices.clear()
            matrix = self._matrices[recipe, dtype] = Matrix(self.pattern, values)
        return matrix


# The caller's graph -> (its Topology, the caller's weights -> their Prepared).
_known = WeakIdKeyDictionary()


def find(
    owner: object,
    edge_index: Tensor,
    weight_owner: object,
    edge_weight: Tensor | None,
    num_nodes: int,
) -> Prepared:
    """The prepared form of a graph, which lives as long as both owners do.

    Identity only finds a candidate. Comparing contents decides, since an edit through
    `.data` or NumPy leaves no trace on a tensor's version counter.
    """
    topology, by_weight = _known.get(owner, (None, None))
    if (
        topology is None
        or topology.num_nodes != num_nodes
        or not _equal(topology.edge_index, edge_index)
    ):
        topology, by_weight = Topology(edge_index, num_nodes), WeakIdKeyDictionary()
        _known[owner] = topology, by_weight

    key = topology if edge_weight is None else weight_owner
    prepared = by_weight.get(key)
    if prepared is None or (
        edge_weight is not None
        and not (
            prepared.edges.edge_weight.dtype == edge_weight.dtype
            and _equal(prepared.edges.edge_weight, edge_weight)
        )
    ):
        prepared = by_weight[key] = Prepared(topology, edge_weight)
    return prepared


def _equal(private: Tensor, given: Tensor) -> bool:
    if private.device != given.device:
        return False
    if given.is_cpu and private.dtype != given.dtype:
        return np.array_equal(private.numpy(), given.numpy())  # torch would widen a copy first
    return torch.equal(private, given)
