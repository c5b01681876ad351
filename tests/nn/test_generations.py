"""The mathematics that leads from the Fourier transform to GCN."""

import pytest
import torch
import torch_geometric.nn as pyg
from pygsp import filters as pygsp_filters
from pygsp import graphs as pygsp_graphs
from torch_geometric.utils import to_dense_adj

from pyg_spectral import Eigenbasis, filters, required_hops
from pyg_spectral.nn import ChebConv, FilterProp, FourierConv, GCNConv, PolyConv

from cases import assert_close
from graphs import SIX_NODES, messy, path


def test_the_six_node_example():
    square = [
        [6, -4, 1, 1, -4, 0],
        [-4, 12, -5, 2, -5, 0],
        [1, -5, 6, -5, 2, 1],
        [1, 2, -5, 12, -6, -4],
        [-4, -5, 2, -6, 12, 1],
        [0, 0, 1, -4, 1, 2],
    ]
    layer = FilterProp(filters.Monomial(2, init=[0, 0, 1]), normalization=None)
    assert layer(torch.eye(6), SIX_NODES).tolist() == square


def reach(layer, graph):
    """Which nodes of a path hear of its first node."""
    x = torch.zeros(9, 1, dtype=torch.float64)
    x[0] = 1
    return layer.double()(x, graph)[:, 0] != 0


@pytest.mark.parametrize("degree", range(5))
def test_degree_k_reaches_exactly_k_hops(degree):
    layers = [PolyConv(1, 1, degree), ChebConv(1, 1, degree + 1), *[GCNConv(1, 1)] * (degree == 1)]
    for layer in layers:
        assert layer.num_hops == degree
        assert torch.equal(reach(layer, path(9)), torch.arange(9) <= degree)


def test_v1_is_global():
    basis = Eigenbasis.from_graph(path(9), dtype=torch.float64)
    layer = FourierConv(1, 1, filters.Free(8, init=torch.rand(9)))
    assert layer.num_hops is None
    assert layer.double()(torch.eye(9).double()[:, :1], basis).abs().min() > 1e-6


def test_required_hops():
    shared = GCNConv(1, 1)
    heat = FilterProp(filters.Heat(1.0), degree=7)
    assert required_hops(torch.nn.ModuleList([shared, ChebConv(1, 1, 3), shared, heat])) == 11
    for layer in (FourierConv(1, 1, filters.Free(2)), pyg.APPNP(10, 0.1)):
        with pytest.raises(ValueError, match="conv .* no finite 'num_hops'"):
            required_hops(torch.nn.ModuleDict({"conv": layer}))


@pytest.mark.parametrize(
    ("built_in", "coefficients"),
    [
        (pyg.APPNP(4, 0.25), [0.25 * 0.75**k for k in range(4)] + [0.75**4]),
        (pyg.SGConv(3, 3, K=3), [0, 0, 0, 1]),
        (pyg.SSGConv(3, 3, alpha=0.25, K=3), [0.25, 0.25, 0.25, 0.25]),
        (pyg.SSGConv(3, 3, alpha=0.5, K=2), [0.5, 0.25, 0.25]),
    ],
)
def test_reproduces_pygs_propagation(built_in, coefficients):
    sample, built_in.lin = messy(symmetric=False, weighted=False), torch.nn.Identity()
    x, layer = sample.features(), FilterProp(filters.GPR(len(coefficients) - 1, init=coefficients))
    assert_close(layer(x, sample.edge_index), built_in(x, sample.edge_index))


@pytest.mark.parametrize(
    ("kind", "normalization"), [("combinatorial", None), ("normalized", "sym")]
)
def test_reproduces_pygsps_heat_filtering(kind, normalization):
    graph = pygsp_graphs.Graph(to_dense_adj(SIX_NODES)[0].double().numpy(), lap_type=kind)
    graph.compute_fourier_basis()
    x = torch.randn(6, 1, dtype=torch.float64)
    expected = pygsp_filters.Heat(graph, scale=5).filter(x[:, 0].numpy(), method="exact")
    heat = filters.Heat(5 / graph.lmax, lambda_max=graph.lmax)
    layer = FilterProp(heat, degree=20, normalization=normalization, self_loops=None)
    assert_close(layer(x, SIX_NODES)[:, 0], torch.from_numpy(expected), 1e-7)
