"""`MessagePassing` layers, and models built from them."""

from pyg_spectral.nn.appnp import APPNP
from pyg_spectral.nn.arma_conv import ARMAConv
from pyg_spectral.nn.cheb_conv import ChebConv
from pyg_spectral.nn.filter_conv import FilterConv
from pyg_spectral.nn.filter_prop import FilterProp
from pyg_spectral.nn.fourier_conv import FourierConv
from pyg_spectral.nn.gcn2_conv import GCN2Conv
from pyg_spectral.nn.gcn_conv import GCNConv
from pyg_spectral.nn.gin_conv import GINConv
from pyg_spectral.nn.graph_conv import GraphConv
from pyg_spectral.nn.label_propagation import LabelPropagation
from pyg_spectral.nn.lg_conv import LGConv
from pyg_spectral.nn.mixhop_conv import MixHopConv
from pyg_spectral.nn.models import DecoupledGNN, ResidualGNN
from pyg_spectral.nn.poly_conv import PolyConv
from pyg_spectral.nn.sage_conv import SAGEConv
from pyg_spectral.nn.sg_conv import SGConv
from pyg_spectral.nn.sparse_dropout import dropout
from pyg_spectral.nn.ssg_conv import SSGConv
from pyg_spectral.nn.stable_cheb_conv import StableChebConv
from pyg_spectral.nn.tag_conv import TAGConv
from pyg_spectral.nn.term_prop import TermProp

__all__ = [
    "APPNP",
    "ARMAConv",
    "ChebConv",
    "DecoupledGNN",
    "FilterConv",
    "FilterProp",
    "FourierConv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GraphConv",
    "LGConv",
    "LabelPropagation",
    "MixHopConv",
    "PolyConv",
    "ResidualGNN",
    "SAGEConv",
    "SGConv",
    "SSGConv",
    "StableChebConv",
    "TAGConv",
    "TermProp",
    "dropout",
]
