"""PyG transforms that compute, once, what the layers need of a graph."""

from pyg_spectral.transforms.add_eigenbasis import AddEigenbasis
from pyg_spectral.transforms.lambda_max import LambdaMax

__all__ = ["AddEigenbasis", "LambdaMax"]
