"""`MessagePassing` layers, and models built from them."""

from pyg_spectral.nn.conv.appnp import APPNP
from pyg_spectral.nn.conv.arma_conv import ARMAConv
from pyg_spectral.nn.conv.cheb_conv import ChebConv
from pyg_spectral.nn.conv.filter_conv import FilterConv
from pyg_spectral.nn.conv.filter_prop import FilterProp
from pyg_spectral.nn.conv.fourier_conv import FourierConv
from pyg_spectral.nn.conv.gcn2_conv import GCN2Conv
from pyg_spectral.nn.conv.gcn_conv import GCNConv
from pyg_spectral.nn.conv.gin_conv import GINConv
from pyg_spectral.nn.conv.graph_conv import GraphConv
from pyg_spectral.nn.conv.label_propagation import LabelPropagation
from pyg_spectral.nn.conv.lg_conv import LGConv
from pyg_spectral.nn.conv.mixhop_conv import MixHopConv
from pyg_spectral.nn.conv.poly_conv import PolyConv
from pyg_spectral.nn.conv.sage_conv import SAGEConv
from pyg_spectral.nn.conv.sg_conv import SGConv
from pyg_spectral.nn.conv.ssg_conv import SSGConv
from pyg_spectral.nn.conv.stable_cheb_conv import StableChebConv
from pyg_spectral.nn.conv.tag_conv import TAGConv
from pyg_spectral.nn.conv.term_prop import TermProp
from pyg_spectral.nn.models.gnns import DecoupledGNN, ResidualGNN
from pyg_spectral.nn.models.sparse_dropout import dropout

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
