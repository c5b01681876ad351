"""Store the largest eigenvalue of a graph's Laplacian."""

import math

import scipy.sparse
import torch
from torch_geometric.data import Data

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral.graph.checks import check_options
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import sum_at
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.laplacians.sender import SenderLaplacian
from pyg_spectral.graph.symmetry import ROUNDING, asymmetric_nodes, is_not_exactly_symmetric
from pyg_spectral.solvers.components import nonzero_entries
from pyg_spectral.solvers.largest import directed_radius, symmetric_radius
from pyg_spectral.transforms.base import GraphTransform

_FLOAT32_ROOM = 1 + 2e-7  # a loader rounds the value to float32, which must not lower it


class LambdaMax(GraphTransform):
    r"""Store $\lambda_{max} = \max_i |\lambda_i(L)|$, for `ChebConv`.

    Unlike PyG's `LaplacianLambdaMax`, it has the layer's defaults and reads the layer's
    weights, and any `lumped_mass`. On an undirected graph the value is an upper bound, at most
    1e-4 of itself too large, plus the share by which rounding has made a node's degrees in and
    out differ. On a large directed graph, the solver may raise that it did not converge.

    It does not know the Laplacians of `q` and `signed`.

    Args:
        normalization: The layer's: `"sym"`, `"rw"` or `None`.
        self_loops: `None` as in `ChebConv`. For a filter's `lambda_max`, pass its layer's.
        weight_attr: The attribute that holds the edge weights, if any.
        attr_name: The attribute to store the value under.

    Shapes:
        `data.lambda_max` is a number, which a loader batches into `[graphs]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.transforms import LambdaMax
        >>> round(LambdaMax()(KarateClub()[0]).lambda_max, 3)
        1.715
    """

    def __init__(
        self,
        normalization: str | None = "sym",
        *,
        self_loops: float | None = None,
        weight_attr: str | None = "edge_weight",
        attr_name: str = "lambda_max",
    ) -> None:
        check_options(normalization, self_loops)
        self.normalization, self.self_loops = normalization, self_loops
        self.weight_attr, self.attr_name = weight_attr, attr_name

    def forward(self, data: Data) -> Data:
        edges = self._edges(data)
        positive = not edges.has_negative_weight()
        has_roots = positive or edges.mass is not None  # of what it is normalised by
        symmetric = (has_roots or self.normalization != "rw") and not asymmetric_nodes(edges).any()
        # There, "rw" has the eigenvalues of "sym".
        normalization = "sym" if symmetric and self.normalization else self.normalization
        spec = (Laplacian if normalization == "rw" else SenderLaplacian)(
            normalization, self.self_loops
        )
        row, col, values = nonzero_entries(edges, spec, symmetric)
        matrix = scipy.sparse.csr_array((values, (row, col)), (edges.num_nodes,) * 2)
        radius = symmetric_radius(matrix, positive) if symmetric else directed_radius(matrix)
        if symmetric and is_not_exactly_symmetric(edges):  # a layer runs on the weights as they are
            radius *= 1 + 2 * ROUNDING + _degree_gap(edges.for_float64())
        limit = spec.limit() if positive and edges.mass is None else math.inf
        data[self.attr_name] = min(radius * _FLOAT32_ROOM, limit)
        return data


def _degree_gap(edges: Edges) -> float:
    """The largest share by which a node's degrees in and out differ, which bounds λ's change."""
    assert edges.edge_weight is not None
    sizes = edges.edge_weight.detach().double().abs().masked_fill(edges.is_loop(), 0)
    out, into = (sum_at(ends, sizes, edges.num_nodes) for ends in edges.edge_index)
    mean = (out + into) / 2 + torch.finfo(working_dtype(edges.edge_weight.dtype)).tiny
    return float(((out - into).abs() / mean).max())
