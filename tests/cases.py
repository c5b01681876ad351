"""Everything that the contract suite runs over. A new layer or filter needs one line here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear, Sequential, Tanh

from pyg_spectral import Eigenbasis, filters, nn
from pyg_spectral.nn import ChebConv, FilterConv, FilterProp, FourierConv, GCNConv, PolyConv

from graphs import messy

# Each takes the number of channels. One that is no polynomial names the degree and the
# error at which its approximation is held to the exact response.
FILTERS = {
    "Monomial": (lambda c: filters.Monomial(3), None, 0),
    "GPR": (lambda c: filters.GPR(3), None, 0),
    "Chebyshev": (lambda c: filters.Chebyshev(3), None, 0),
    "Chebyshev per channel": (lambda c: filters.Chebyshev(3, channels=c), None, 0),
    "ChebyshevInterpolant": (lambda c: filters.ChebyshevInterpolant(3), None, 0),
    "Bernstein": (lambda c: filters.Bernstein(3, nonnegative=True), None, 0),
    "Jacobi": (lambda c: filters.Jacobi(3, 0.5, -0.25, channels=c), None, 0),
    "Favard": (lambda c: filters.Favard(3, channels=c), None, 0),
    "Cayley": (lambda c: filters.Cayley(2, 0.5), 12, 1e-5),
    "Spline": (lambda c: filters.Spline(5), 12, 2e-3),
    "Heat": (lambda c: filters.Heat(1.5, learnable=True), 10, 1e-7),
    "PPR": (lambda c: filters.PPR(torch.linspace(0.6, 0.8, c), learnable=True), 10, 1e-5),
    "Tikhonov": (lambda c: filters.Tikhonov(0.5, learnable=True), 10, 1e-6),
    "BandPass": (lambda c: filters.BandPass(0.5, 1.2, softness=0.4, learnable=True), 12, 1e-5),
    "Function": (
        lambda c: filters.Function(Sequential(Linear(1, 2), Tanh(), Linear(2, 1))),
        10,
        1e-4,
    ),
    "Bank": (lambda c: filters.Bank([filters.GPR(2), filters.Jacobi(3, channels=c)]), None, 0),
    "Wavelets": (lambda c: filters.Wavelets(1), 12, 0.03),
}


class Case(NamedTuple):
    make: Callable
    error: float = 0.0  # of an approximation
    undirected: bool = False
    takes_basis: bool = False
    takes_weights: bool = True
    homogeneous: bool = True  # `f(x) = g(x) W + bias`, so that scaling x or W scales the first part
    matrices_are_weighted_edges: bool = True
    signed: bool = False
    takes_samples: bool = True

    def layer(self, in_channels=3, out_channels=2, dtype=torch.float64, **kwargs):
        """With every parameter moved off its start, so that zeros hide nothing."""
        layer = self.make(in_channels, out_channels, **kwargs).to(dtype)
        for parameter in layer.parameters() if in_channels > 0 else ():
            parameter.data += 0.05 * torch.rand_like(parameter)
        return layer

    def sample(self, **kwargs):
        sample = messy(symmetric=self.undirected, weighted=self.takes_weights, **kwargs)
        return sample._replace(edge_weight=sample.edge_weight - 0.9) if self.signed else sample

    def graph(self, sample):
        """The arguments that follow `x`."""
        if self.takes_basis:
            return (Eigenbasis.from_graph(*sample, dtype=torch.float64),)
        return sample.edge_index, sample.edge_weight


def with_options(layer, *args, **options):
    return Case(lambda i, o, **kwargs: layer(i, o, *args, **options, **kwargs))


def in_basis(make_filter):
    def make(i, o, **kwargs):
        return FourierConv(i, o, make_filter(o), **kwargs)

    return Case(make, undirected=True, takes_basis=True)


def by_recurrence(make_filter, degree, error):
    def make(i, o, **kwargs):
        return FilterConv(i, o, make_filter(o), degree=degree, **kwargs)

    return Case(make, error, undirected=degree is not None)


def without_sizes(layer, *args, **options):
    return Case(lambda i, o, **kwargs: layer(*args, **options, **kwargs))


# These four give their layers the arguments of the others.
class GCN2Conv(nn.GCN2Conv):
    def forward(self, x, edge_index, edge_weight=None):
        return super().forward(x, x, edge_index, edge_weight)


class LabelPropagation(nn.LabelPropagation):
    def forward(self, x, edge_index, edge_weight=None):
        with_gradients = nn.LabelPropagation.forward.__wrapped__
        return with_gradients(self, x, edge_index, None, edge_weight, torch.tanh)


class SAGEConv(nn.SAGEConv):
    def forward(self, x, edge_index, edge_weight=None):
        return super().forward(x, edge_index)


class GINConv(nn.GINConv):
    def forward(self, x, edge_index, edge_weight=None):
        return super().forward(x, edge_index)


class Magnetic(FilterConv):
    """With a real result, which the contract's tests can differentiate and compare."""

    def forward(self, x, edge_index, edge_weight=None):
        out = super().forward(x, edge_index, edge_weight)
        return (out.real + 2 * out.imag).to(x.dtype)


def with_filter(layer, make_filter, **options):
    return lambda i, o, **kwargs: layer(i, o, make_filter(), **options, **kwargs)


def label_propagation(**options):
    layer = LabelPropagation(2, 0.7)
    vars(layer).update(options)  # which PyG's constructor does not take
    layer.decomposed_layers = options.get("decomposed_layers", 1)
    return layer


def gin(**options):
    def make(i, o, **kwargs):
        return GINConv(Sequential(pyg.Linear(i, o), Tanh()), 0.3, **options, **kwargs)

    return Case(make, takes_weights=False, homogeneous=False)


def composite(case, **traits):
    return case._replace(homogeneous=False, **traits)


LAYERS = {
    "GCNConv": with_options(GCNConv),
    "ChebConv": with_options(ChebConv, 4),
    "PolyConv": with_options(PolyConv, 2),
    "FilterProp": Case(lambda i, o, **kwargs: FilterProp(filters.Chebyshev(3), **kwargs)),
    "FourierConv": in_basis(lambda c: filters.Free(4)),
    "StableChebConv": composite(Case(lambda i, o, **kwargs: nn.StableChebConv(i, K=4, **kwargs))),
    "APPNP": composite(without_sizes(nn.APPNP, 3, 0.2)),
    "SGConv": composite(with_options(nn.SGConv, 2)),
    "SSGConv": composite(with_options(nn.SSGConv, 0.2, 2)),
    "TAGConv": composite(with_options(nn.TAGConv, 2)),
    "GCN2Conv": composite(Case(lambda i, o, **kwargs: GCN2Conv(i, 0.2, 0.5, 2, **kwargs))),
    "ARMAConv": composite(with_options(nn.ARMAConv, 2, 2, act=Tanh())),
    "LGConv": composite(without_sizes(nn.LGConv)),
    "MixHopConv": composite(with_options(nn.MixHopConv)),
    "LabelPropagation": composite(
        Case(lambda i, o, **kwargs: label_propagation(**kwargs)), matrices_are_weighted_edges=False
    ),
    "SAGEConv": composite(with_options(SAGEConv), takes_weights=False),
    "GraphConv": composite(with_options(nn.GraphConv)),
    "GINConv": gin(),
}
VARIANTS = {
    "GCNConv improved": with_options(GCNConv, improved=True),
    "GCNConv rw": with_options(GCNConv, normalization="rw"),
    "GCNConv without loops": with_options(GCNConv, add_self_loops=False),
    "GCNConv unnormalised": with_options(GCNConv, normalize=False, bias=False),
    "ChebConv K=1": with_options(ChebConv, 1),
    "ChebConv rw": with_options(ChebConv, 3, "rw"),
    "ChebConv unnormalised": with_options(ChebConv, 3, None),
    "PolyConv degree 0": with_options(PolyConv, 0),
    "PolyConv rw": with_options(PolyConv, 2, normalization="rw", self_loops=0),
    "PolyConv unnormalised": with_options(PolyConv, 2, normalization=None, self_loops=None),
    "FilterConv at its own degree": Case(
        lambda i, o, **kwargs: FilterConv(i, o, filters.Tikhonov(0.5), **kwargs), 1e-4, True
    ),
    "FilterConv magnetic": Case(
        with_filter(Magnetic, lambda: filters.Chebyshev(3), q=0.2), takes_samples=False
    ),
    "FilterConv magnetic and signed, rw": Case(
        with_filter(Magnetic, lambda: filters.GPR(2), q=0.25, signed=True, normalization="rw"),
        signed=True,
        takes_samples=False,
    ),
    "FilterConv signed": Case(
        with_filter(FilterConv, lambda: filters.Heat(0.5), signed=True, degree=10),
        1e-7,
        True,
        signed=True,
        takes_samples=False,
    ),
    "SGConv cached": composite(with_options(nn.SGConv, 2, cached=True, add_self_loops=False)),
    "MixHopConv of one power": composite(with_options(nn.MixHopConv, [1])),
    "GINConv with a learned eps": gin(train_eps=True),
    "FourierConv per channel": in_basis(lambda c: filters.Free(3, channels=c)),
    **{f"FilterConv {name}": by_recurrence(*entry) for name, entry in FILTERS.items()},
    **{f"FourierConv {name}": in_basis(entry[0]) for name, entry in FILTERS.items()},
}


def over(cases, edges_only=False, having=None):
    chosen = {name: c for name, c in cases.items() if not (edges_only and c.takes_basis)}
    chosen = {name: c for name, c in chosen.items() if having is None or getattr(c, having)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


every_case = over(LAYERS | VARIANTS)
every_edge_case = over(LAYERS | VARIANTS, edges_only=True)
every_sampled_case = over(LAYERS | VARIANTS, True, "takes_samples")
every_layer = over(LAYERS)
every_edge_layer = over(LAYERS, edges_only=True)
every_weighted_case = over(LAYERS | VARIANTS, True, "takes_weights")
every_weighted_layer = over(LAYERS, True, "takes_weights")
both_paths = pytest.mark.parametrize("fuse", [True, False], ids=["fused", "messages"])


def gradcheck(function, inputs, check=torch.autograd.gradcheck, **options):
    """On CUDA, torch's sums of messages and of degrees do not repeat bit for bit."""
    return check(function, inputs, nondet_tol=1e-10 * on_cuda(), **options)


gradgradcheck = partial(gradcheck, check=torch.autograd.gradgradcheck)


def on_cuda():
    return torch.get_default_device().type == "cuda"


def skip_device_assertion():
    if on_cuda():
        pytest.skip("ends the process's use of CUDA, so tests/test_cuda.py has it")


def assert_close(actual, expected, error=0.0):
    tolerance = max(error, 1e-9) * max(
        1.0, float(expected.detach().abs().max()) if expected.numel() else 0
    )
    wide = (t.to(torch.promote_types(t.dtype, torch.float64)) for t in (actual, expected))
    torch.testing.assert_close(*wide, rtol=0, atol=tolerance)
