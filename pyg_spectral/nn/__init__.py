"""`MessagePassing` layers, and models built from them."""

from pyg_spectral.nn.cheb_conv import ChebConv
from pyg_spectral.nn.features import dropout
from pyg_spectral.nn.filter_conv import FilterConv
from pyg_spectral.nn.filter_prop import FilterProp
from pyg_spectral.nn.fourier_conv import FourierConv
from pyg_spectral.nn.gcn_conv import GCNConv
from pyg_spectral.nn.poly_conv import PolyConv

__all__ = [
    "ChebConv",
    "FilterConv",
    "FilterProp",
    "FourierConv",
    "GCNConv",
    "PolyConv",
    "dropout",
]
