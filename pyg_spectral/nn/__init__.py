"""`MessagePassing` layers, and models built from them."""

from pyg_spectral.nn.cheb_conv import ChebConv
from pyg_spectral.nn.filter_conv import FilterConv
from pyg_spectral.nn.filter_prop import FilterProp
from pyg_spectral.nn.fourier_conv import FourierConv
from pyg_spectral.nn.gcn_conv import GCNConv
from pyg_spectral.nn.models import DecoupledGNN, ResidualGNN
from pyg_spectral.nn.poly_conv import PolyConv
from pyg_spectral.nn.sparse_dropout import dropout
from pyg_spectral.nn.term_prop import TermProp

__all__ = [
    "ChebConv",
    "DecoupledGNN",
    "FilterConv",
    "FilterProp",
    "FourierConv",
    "GCNConv",
    "PolyConv",
    "ResidualGNN",
    "TermProp",
    "dropout",
]
