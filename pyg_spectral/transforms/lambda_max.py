"""Store the largest eigenvalue of a graph's Laplacian."""

from contextlib import suppress

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, eigs, eigsh
from torch_geometric.data import Data

from pyg_spectral.fourier.shift_invert import ARPACK_SEED
from pyg_spectral.fourier.solve import DENSE_NODES, to_scipy
from pyg_spectral.graph.checks import check_options
from pyg_spectral.graph.specs import SenderLaplacian
from pyg_spectral.transforms.base import GraphTransform

_DENSE_FALLBACK_NODES = 3000


class LambdaMax(GraphTransform):
    r"""Store $\lambda_{max} = \max_i |\lambda_i(L)|$, for `ChebConv`.

    Unlike PyG's `LaplacianLambdaMax`, it has the layer's defaults and reads the layer's
    weights. The graph may be directed.

    Args:
        normalization: The layer's: `"sym"`, `"rw"` or `None`.
        self_loops: `None` as in `ChebConv`. For a filter's `lambda_max`, pass its layer's.
        weight_attr: The attribute that holds the edge weights, if any.
        attr_name: The attribute to store the value under.

    Shapes:
        `data.lambda_max` is a number, which a loader batches into `[graphs]`.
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
        spec = SenderLaplacian(self.normalization, self.self_loops)
        data[self.attr_name] = _spectral_radius(to_scipy(self._edges(data), spec))
        return data


def _spectral_radius(matrix: scipy.sparse.csr_array) -> float:
    # Edges between strongly connected components change no eigenvalue, but mislead solvers.
    entries, (_, label) = matrix.tocoo(), connected_components(matrix, connection="strong")
    entries.data = entries.data * (label[entries.row] == label[entries.col])
    matrix, nodes = entries.tocsr(), matrix.shape[0]
    if matrix.count_nonzero() == np.count_nonzero(matrix.diagonal()):
        return float(abs(matrix.diagonal()).max(initial=0.0))
    symmetric = abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max()
    if nodes > DENSE_NODES:
        # Asked for one eigenvalue of a directed graph, ARPACK may settle on the second largest.
        solver, restarts, counts = (eigsh, 5000, [1]) if symmetric else (eigs, 100, [6, 1])
        start = np.random.default_rng(0).uniform(-1, 1, nodes)
        options = {"v0": start, "ncv": 40, "tol": 1e-6, "maxiter": restarts} | ARPACK_SEED
        for count in counts:
            with suppress(ArpackNoConvergence):
                return float(abs(solver(matrix, count, **options)[0]).max())
        if nodes > _DENSE_FALLBACK_NODES:
            raise RuntimeError(
                "The largest eigenvalue did not converge. Leave 'lambda_max' unset: "
                "ChebConv's default is an upper bound."
            )
    values = (np.linalg.eigvalsh if symmetric else np.linalg.eigvals)(matrix.toarray())
    return float(abs(values).max())
