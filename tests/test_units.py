"""A result does not depend on the units of weights, masses or positions."""

import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

from pyg_spectral import (
    Eigenbasis,
    Graph,
    dirichlet_energy,
    filters,
    interpolate,
    nn,
    rayleigh_quotient,
)
from pyg_spectral.transforms import AddEigenbasis, FaceToCotangent, LambdaMax

import oracle
from graphs import Sample, messy, path, star


def decades(most):
    """Units that are no powers of two, which would round alike."""
    return st.sampled_from([1.37 * 10.0 ** (most * step / 6) for step in range(-6, 7)])


seeds, normalizations = st.integers(0, 99), st.sampled_from(["sym", "rw", None])
dtypes = st.sampled_from([torch.float32, torch.float64])

# Each takes the unit of the spectrum, and an upper bound in that unit.
SMOOTH = {
    "Heat": lambda s, end: filters.Heat(0.7 / s, learnable=True, lambda_max=end),
    "Tikhonov": lambda s, end: filters.Tikhonov(0.5 / s, lambda_max=end),
    "soft BandPass": lambda s, end: filters.BandPass(0.5 * s, s, softness=0.2 * s, lambda_max=end),
    "learned BandPass": lambda s, end: filters.BandPass(high=s, learnable=True, lambda_max=end),
    "Cayley": lambda s, end: filters.Cayley(2, 0.5 / s, lambda_max=end),
    "Spline": lambda s, end: filters.Spline(5, lambda_max=end),
    "Monomial": lambda s, end: filters.Monomial(2, init=[1, -0.3 / s, 0.02 / s**2]),
    **{
        kind.__name__: lambda s, end, kind=kind: kind(4, lambda_max=end)
        for kind in (
            filters.GPR,
            filters.Chebyshev,
            filters.ChebyshevInterpolant,
            filters.Bernstein,
            filters.Jacobi,
            filters.Favard,
        )
    },
}
FILTERS = SMOOTH | {"hard BandPass": lambda s, end: filters.BandPass(high=0.83 * s, lambda_max=end)}


def assert_near(actual, expected, error):
    """In norm, and with no absolute tolerance that small units could hide behind."""
    assert actual.shape == expected.shape
    assert (actual.double() - expected.double()).norm() <= error * expected.norm()


def drawn(seed, nodes=9):
    """A graph without isolated nodes, whose eigenvalue is 1 by convention in any units."""
    torch.manual_seed(seed)
    index, weight, _ = messy(nodes, nodes, seed=seed)
    line = path(nodes)
    return Sample(
        torch.cat([index, line], 1), torch.cat([weight, line[0] * 0 + 0.5]).double(), nodes
    )


class Scaled:
    """A graph in other units, and the dense Laplacian of the graph as it was drawn."""

    def __init__(self, seed, normalization, weight_unit, mass_unit, dtype):
        index, weight, nodes = sample = drawn(seed)
        mass = None if mass_unit is None else 0.5 + torch.rand(nodes, dtype=torch.float64)
        scaled = None if mass is None else (mass * mass_unit).to(dtype)
        self.graph = Graph(index, (weight * weight_unit).to(dtype), nodes, mass=scaled)
        self.options = {"normalization": normalization, "self_loops": weight_unit}
        self.unit = 1.0 if normalization else weight_unit
        self.unit = weight_unit / mass_unit if normalization and mass_unit else self.unit
        self.x = sample.features(dtype=dtype)
        self.laplacian = oracle.laplacian(*sample, normalization, mass=mass)
        values, self.vectors = torch.linalg.eig(self.laplacian)
        self.values, self.end = values.real, 2 * float(self.laplacian.diag().max()) + 2

    def filtered(self, filter):
        gains = filter(self.values).detach()[:, None]
        return (self.vectors @ (gains * (self.vectors.inverse() @ self.x.cdouble()))).real


scaled_graphs = st.builds(Scaled, seeds, normalizations, decades(9), st.none() | decades(6), dtypes)


@pytest.mark.parametrize("name", SMOOTH)
@settings(max_examples=10)
@given(scaled_graphs)
def test_a_filter_layer(name, case):
    plain, make = SMOOTH[name](1.0, case.end), SMOOTH[name]
    layer = nn.FilterProp(make(case.unit, case.end * case.unit), **case.options)
    assert_near(layer(case.x, case.graph), case.filtered(plain), 2e-4)
    assert abs(layer.num_hops - nn.FilterProp(plain).num_hops) <= 1


@given(seeds, decades(30), dtypes)
def test_a_layer_finds_its_own_interval(seed, unit, dtype):
    case = Scaled(seed, None, unit, None, dtype)
    layer = nn.FilterProp(filters.Function(lambda v: torch.exp(-v / unit)), **case.options)
    assert_near(layer(case.x, case.graph), case.filtered(filters.Heat(1.0)), 2e-4)


@given(seeds, decades(18), normalizations)
def test_layers_that_normalise_by_themselves(seed, unit, normalization):
    index, weight, _ = sample = drawn(seed)
    x = sample.features(dtype=torch.float32)
    for layer in (nn.ChebConv(3, 2, 4, normalization), nn.GCNConv(3, 2, add_self_loops=False)):
        expected = oracle.output(layer, x, index, weight)
        assert_near(layer(x, index, (weight * unit).float()), expected, 1e-5)


@settings(max_examples=40)
@given(st.sampled_from(list(FILTERS)), scaled_graphs)
def test_an_eigenbasis(name, case):
    basis = Eigenbasis.from_graph(case.graph, **case.options)
    assert_near(basis.values / case.unit, case.values.sort().values, 1e-6)
    assert basis.rank.tolist() == list(range(9))
    layer = nn.FourierConv(3, 3, FILTERS[name](case.unit, case.end * case.unit), bias=False)
    layer.to(case.x.dtype).lin.weight.data.copy_(torch.eye(3))
    assert_near(layer(case.x, basis), case.filtered(FILTERS[name](1.0, case.end)), 1e-4)


@settings(max_examples=6)
@given(decades(120))
def test_the_iterative_solvers(unit):
    index, weight, nodes = sample = drawn(0, 450)
    expected = torch.linalg.eigvalsh(oracle.laplacian(*sample, None))
    basis = Eigenbasis.from_graph(index, weight * unit, k=4, normalization=None)
    assert_near(basis.values / unit, expected[:5], 1e-9)
    data = Data(edge_index=index, edge_weight=weight * unit, num_nodes=nodes)
    assert 1 <= LambdaMax(None)(data).lambda_max / unit / expected[-1] <= 1 + 1e-4


@pytest.mark.parametrize("unit", [1e-100, 1e-20, 1.0, 1e100])
def test_lambda_max_of_a_directed_graph(unit):
    index, weight, nodes = messy(450, 4000, symmetric=False)
    weight = weight / weight.new_zeros(nodes).index_add(0, index[0], weight)[index[0]]
    dense = oracle.laplacian(index.flip(0), weight, nodes, None)
    data = Data(edge_index=index, edge_weight=weight * unit, num_nodes=nodes)
    found = LambdaMax(None)(data).lambda_max / unit
    assert found == pytest.approx(float(torch.linalg.eigvals(dense).abs().max()), rel=1e-5)


@settings(max_examples=30)
@given(seeds, decades(280), decades(12))
def test_interpolate(seed, weight_unit, signal_unit):
    index, weight, _ = sample = drawn(seed, 30)
    x, free, lap = sample.features(), torch.arange(30) % 7 > 0, oracle.laplacian(*sample, None)
    expected = torch.linalg.solve(lap[free][:, free], -lap[free][:, ~free] @ x[~free])
    out = interpolate(x * signal_unit, ~free, index, weight * weight_unit)
    assert_near(out[free] / signal_unit, expected, 1e-10)


@settings(max_examples=30)
@given(scaled_graphs, decades(3), st.sampled_from([0.0, 1e3]))
def test_energies(case, signal_unit, offset):
    x = (case.x + offset) * signal_unit
    energy = (x.double() * (case.laplacian @ x.double())).sum(0) * case.unit
    error = 1e-7 if x.dtype == torch.float64 else 1e-3
    assert_near(dirichlet_energy(x, case.graph, **case.options), energy, error)
    quotient = rayleigh_quotient(x, case.graph, **case.options)
    assert_near(quotient, energy / x.double().square().sum(0), error)


def bumpy_sheet(side):
    node = torch.arange(side * side).view(side, side)
    corners = node[:-1, :-1], node[1:, :-1], node[1:, 1:], node[:-1, 1:]
    face = torch.cat([torch.stack(corners[:3]), torch.stack([corners[0], *corners[2:]])], 1)
    pos = torch.stack([node // side, node % side, 0 * node], -1).view(-1, 3)
    return pos + 0.3 * torch.rand(side * side, 3, dtype=torch.float64), face.flatten(1)


@given(seeds, decades(12), dtypes)
def test_a_mesh(seed, unit, dtype):
    torch.manual_seed(seed)
    pos, face = bumpy_sheet(4)
    plain, mesh = (FaceToCotangent()(Data(pos=p, face=face)) for p in (pos, (pos * unit).to(dtype)))
    assert_near(mesh.edge_weight, plain.edge_weight, 1e-5)
    assert_near(mesh.lumped_mass.double() / unit**2, plain.lumped_mass, 1e-5)
    lap = oracle.laplacian(plain.edge_index, plain.edge_weight, 16, "rw", mass=plain.lumped_mass)
    end = LambdaMax("rw")(mesh).lambda_max
    assert end * unit**2 == pytest.approx(float(torch.linalg.eigvals(lap).abs().max()), rel=2e-4)
    layer = nn.FilterProp(filters.Heat(0.3 * unit**2, lambda_max=end), normalization="rw")
    out = layer(mesh.pos, Graph.from_data(mesh)).double() / unit
    assert_near(out, torch.matrix_exp(-0.3 * lap) @ pos, 1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_a_band_below_the_first_frequency_of_a_mesh_holds_one_mode(unit):
    pos, face = bumpy_sheet(8)
    mesh = FaceToCotangent()(Data(pos=(pos * unit).float(), face=face))
    values = Eigenbasis.from_data(AddEigenbasis(normalization="rw")(mesh)).values
    assert filters.BandPass(high=values[1] / 2)(values).sum() == 1


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1.0, 1e6])
def test_a_smooth_signal_keeps_its_digits_under_powers_of_the_laplacian(unit):
    layer = nn.FilterProp(
        filters.Monomial(3, init=[unit**-k for k in range(4)]), normalization=None
    )
    index, x = star(300), torch.full((301, 1), 0.3)
    weight = (unit * (1 + torch.rand(301)))[index.max(0).values]
    assert_near(layer(x, index, weight), x, 1e-3)


@given(decades(30))
def test_the_advised_lambda_max_is_tight_and_works(unit):
    graph, x = (star(5), torch.full((10,), unit, dtype=torch.float64)), torch.randn(6, 1)
    basis = Eigenbasis.from_graph(*graph, normalization=None)
    for call in (
        lambda filter: nn.FilterProp(filter, normalization=None)(x, *graph),
        lambda filter: nn.FourierConv(1, 1, filter)(x, basis),
    ):
        with pytest.raises(ValueError, match="lambda_max=") as error:
            call(filters.Chebyshev(3, lambda_max=unit))
        end = float(re.search(r"lambda_max=([-+.e\d]+)", str(error.value))[1])
        assert end == pytest.approx(6 * unit, rel=1.1e-3, abs=0)
        call(filters.Chebyshev(3, lambda_max=end))


@pytest.mark.parametrize("number", [1e-50, 1e50])
@pytest.mark.parametrize("make", [filters.Heat, filters.BandPass, lambda z: filters.Cayley(2, z)])
def test_a_number_that_float32_would_lose_is_refused(make, number):
    with pytest.raises(ValueError, match="cannot hold.*set_default_dtype"):
        make(number)
