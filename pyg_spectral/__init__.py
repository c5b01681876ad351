"""Spectral graph convolutions for PyTorch Geometric."""

from pyg_spectral import filters, nn, transforms
from pyg_spectral.conversion.convert import convert, revert
from pyg_spectral.fourier.basis import Eigenbasis
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.normalize import normalize
from pyg_spectral.nn.hops import required_hops
from pyg_spectral.signal.energy import dirichlet_energy, rayleigh_quotient
from pyg_spectral.signal.interpolate import interpolate

__version__ = "0.2.0"
__all__ = [
    "Eigenbasis",
    "Graph",
    "convert",
    "dirichlet_energy",
    "filters",
    "interpolate",
    "nn",
    "normalize",
    "rayleigh_quotient",
    "required_hops",
    "revert",
    "transforms",
]
