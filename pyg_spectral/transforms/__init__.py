"""PyG transforms that compute, once, what the layers need of a graph."""

from pyg_spectral.transforms.add_chebyshev_terms import AddChebyshevTerms
from pyg_spectral.transforms.add_eigenbasis import AddEigenbasis
from pyg_spectral.transforms.add_filter_diagonal import AddFilterDiagonal
from pyg_spectral.transforms.add_full_degree import AddFullDegree
from pyg_spectral.transforms.add_laplacian_eigenvector_pe import AddLaplacianEigenvectorPE
from pyg_spectral.transforms.face_to_cotangent import FaceToCotangent
from pyg_spectral.transforms.lambda_max import LambdaMax
from pyg_spectral.transforms.stored_terms import StoredTerms

__all__ = [
    "AddChebyshevTerms",
    "AddEigenbasis",
    "AddFilterDiagonal",
    "AddFullDegree",
    "AddLaplacianEigenvectorPE",
    "FaceToCotangent",
    "LambdaMax",
    "StoredTerms",
]
