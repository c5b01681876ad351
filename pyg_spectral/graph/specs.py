"""The two classes from which to derive a new matrix. `laplacians/` has them, and all the others."""

from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.laplacians.spec import Spec

__all__ = ["Laplacian", "Spec"]
