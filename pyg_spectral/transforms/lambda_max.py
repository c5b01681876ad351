"""Store the largest eigenvalue of a graph's Laplacian."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import eigs, eigsh
from torch_geometric.data import Data

from pyg_spectral.fourier.solve import to_scipy
from pyg_spectral.graph.checks import check_options
from pyg_spectral.graph.normalization import Recipe
from pyg_spectral.transforms.base import GraphTransform

_DENSE_NODES = 400


class LambdaMax(GraphTransform):
    """Store the Laplacian's largest eigenvalue as `data.lambda_max`, for `ChebConv`.

    Unlike PyG's `LaplacianLambdaMax`, it has the layer's defaults and reads the layer's
    weights. On a directed graph it gives the largest modulus.

    Args:
        normalization: The layer's: `"sym"`, `"rw"` or `None`.
        self_loops: `None` as in `ChebConv`. For a filter's `lambda_max`, pass its layer's.
        weight_attr: The attribute that holds the edge weights, if any.
        attr_name: The attribute to store the value under.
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
        recipe = Recipe(self.normalization, self.self_loops, out_degree=self.normalization != "rw")
        data[self.attr_name] = _spectral_radius(to_scipy(self._edges(data), recipe))
        return data


def _spectral_radius(matrix: scipy.sparse.csr_array) -> float:
    if matrix.nnz == 0:
        return 0.0
    symmetric = abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max()
    if matrix.shape[0] <= _DENSE_NODES:
        values = (np.linalg.eigvalsh if symmetric else np.linalg.eigvals)(matrix.toarray())
    else:
        solver = eigsh if symmetric else eigs
        values = solver(matrix, 1, ncv=40, tol=1e-6, return_eigenvectors=False, rng=0)
    return float(abs(values).max())
