"""float32 on each device of --devices, and on an imitation of one that has no float64."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data

from pyg_spectral import (
    Eigenbasis,
    Graph,
    convert,
    dirichlet_energy,
    filters,
    interpolate,
    nn,
    rayleigh_quotient,
)
from pyg_spectral.transforms import AddChebyshevTerms, AddEigenbasis

import oracle
from cases import FILTERS, assert_close, both_paths, every_case, every_layer
from graphs import PATH, messy, path, ring
from simulated import DEVICE, Simulated, mark


class Place:
    def __init__(self, name):
        self.name, self.mode = name, Simulated() if name == "simulated" else nullcontext()

    def __call__(self, thing):
        if self.name != "simulated":
            return (
                deepcopy(thing).to(self.name)
                if isinstance(thing, torch.nn.Module)
                else thing.to(self.name)
            )
        if not isinstance(thing, torch.nn.Module):
            return thing.to(DEVICE)
        for tensor in (*thing.parameters(), *thing.buffers()):
            mark(tensor)
        return thing


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        names = [name for name in metafunc.config.getoption("devices") if name != "cpu"]
        metafunc.parametrize(
            "place", [Place(name) for name in ("simulated", *names)], ids=["simulated", *names]
        )


@every_case
@both_paths
def test_every_layer(case, fuse, place):
    sample, layer = case.sample(), case.layer(dtype=torch.float32)
    layer.fuse, x = fuse, sample.features(dtype=torch.float32)
    twin = deepcopy(layer).double()
    expected = twin(x.requires_grad_().double(), *case.graph(sample))
    assert_close(expected, oracle.output(twin, x, *sample[:2]), case.error)
    with place.mode:
        graph = [None if t is None else place(t.float() if t.dim() == 1 else t) for t in sample[:2]]
        graph = [Eigenbasis.from_graph(*graph, sample.n)] if case.takes_basis else graph
        out = (layer := place(layer))(place(x), *graph).cpu()
    assert_close(out, expected, 1e-4)
    gradients = (
        torch.autograd.grad(y.square().sum(), [x, *m.parameters()], materialize_grads=True)
        for y, m in ((out, layer), (expected, twin))
    )
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours.cpu(), theirs, 1e-3)


def test_a_converted_basis_keeps_its_accuracy_on_a_directed_graph(place):
    layer, x = nn.FilterProp(filters.Bernstein(10), self_loops=0), torch.randn(9, 2)
    expected = layer(x, ring(9))
    with place.mode:
        assert_close(place(layer)(place(x), place(ring(9))).cpu(), expected, 1e-5)


@pytest.mark.parametrize("name", FILTERS)
def test_terms_and_stored_bases(name, place):
    data = AddEigenbasis()(AddChebyshevTerms(12)(Data(torch.randn(20, 2), path(20))))
    filter, degree = FILTERS[name][0](2), FILTERS[name][1]

    def results(layer, data):
        diagonal = Eigenbasis.from_data(data).diagonal(layer.filter)
        return layer(data.terms).cpu(), diagonal.cpu(), layer.filter.approximation_error(12)

    expected = results(layer := nn.TermProp(filter, degree=degree), data)
    with place.mode:
        found = results(place(layer), data.apply(place))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, index, weight: dirichlet_energy(x, index, weight),
        lambda x, index, weight: rayleigh_quotient(x, index, weight),
        lambda x, index, weight: interpolate(x, x[:, 0] > 0, index, weight),
        lambda x, index, weight: nn.FilterProp(filters.Function(torch.cos), normalization=None)(
            x, index, weight
        ),
        lambda x, index, weight: nn.FilterProp(filters.Function(torch.cos), normalization="rw")(
            x, Graph(index, weight, mass=x[:, 0].exp())
        ),
        lambda x, index, weight: (
            Eigenbasis.from_graph(index, weight, 7, normalization="rw").gft(x).norm(dim=0)
        ),
    ],
)
def test_what_needs_float64_moves_to_the_host(call, place):
    sample = messy()
    inputs = sample.features(dtype=torch.float32), sample.edge_index, sample.edge_weight.float()
    with place.mode:
        found = call(*map(place, inputs)).cpu()
    assert_close(found, call(*inputs), 1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCNConv(3, 2, cached=True),
        lambda: pyg.ChebConv(3, 2, 14),
        lambda: pyg.APPNP(20, 0.1),
    ],
)
def test_converted_layers_on_a_directed_graph(make, place):
    layer, inputs = make(), (torch.randn(9, 3), ring(9), torch.rand(9) + 0.5)
    expected = deepcopy(layer)(*inputs)
    with place.mode:
        assert_close(place(convert(layer))(*map(place, inputs)).cpu(), expected, 1e-4)


def test_errors_hold_on_a_device():
    place = Place("simulated")
    with place.mode:
        x, index = place(torch.ones(3, 1)), place(PATH)
        with pytest.raises((ValueError, RuntimeError), match="NaN or infinite"):
            nn.FilterProp(filters.Function(lambda x: (x - 1).sqrt()), degree=3)(x, index)
        with pytest.raises(ValueError, match="need float64"):
            place(nn.FilterProp(filters.Monomial(20)))(x, index)
        with pytest.raises(ValueError, match="NaN or infinite"):
            place(nn.GCNConv(1, 1))(x, index, place(torch.tensor([1, 1, torch.nan, 1])))


def gcn(**options):
    return nn.GCNConv(3, 2, **options)


WEIGHT = torch.ones(4)
# The layer, its arguments given a way to move them, and how often a warm call waits.
WAITS = {
    "edges": (gcn, lambda on: (on(PATH),), 1),
    "edges and weights": (gcn, lambda on: (on(PATH), on(WEIGHT)), 2),
    "cached": (lambda: gcn(cached=True), lambda on: (on(PATH), on(WEIGHT)), 0),
    "converted and cached": (
        lambda: convert(pyg.GCNConv(3, 2, cached=True)),
        lambda on: (on(PATH),),
        0,
    ),
    "learned weights": (gcn, lambda on: (on(PATH), on(WEIGHT).requires_grad_()), 2),
    "Graph": (gcn, lambda on: (Graph(on(PATH), None, 3), on(WEIGHT).requires_grad_()), 0),
    "APPNP": (lambda: nn.APPNP(3, 0.1), lambda on: (Graph(on(PATH), None, 3),), 0),
    "CSR": (gcn, lambda on: (on(torch.sparse_coo_tensor(PATH, WEIGHT).to_sparse_csr()),), 2),
    "basis": (
        lambda: nn.FourierConv(3, 2, filters.Spline()),
        lambda on: (Eigenbasis.from_graph(on(PATH)),),
        0,
    ),
}


@pytest.mark.parametrize("name", WAITS)
@pytest.mark.parametrize("sparse_x", [False, True])
def test_how_often_a_warm_call_waits(name, sparse_x):
    (make, arguments, waits), place, x = WAITS[name], Place("simulated"), torch.rand(3, 3)
    with place.mode as mode:
        layer, inputs = (
            place(make()),
            (place(x.to_sparse_csr() if sparse_x else x), *arguments(place)),
        )
        layer(*inputs)
        mode.waits = 0
        layer(*inputs)
        assert mode.waits == waits


def test_a_cached_layer_on_a_device_is_never_stale():
    place, layer, x = Place("simulated"), gcn(cached=True), torch.rand(3, 3)
    expected = layer(x, PATH, 2 * WEIGHT)
    with place.mode:
        layer, inputs = place(layer), [place(t) for t in (x, PATH, WEIGHT)]
        layer(*inputs)
        inputs[2].mul_(2)
        assert_close(layer(*inputs).cpu(), expected, 1e-6)
        inputs[2].data.mul_(2)
        with pytest.raises(RuntimeError, match="edited through .data"):
            layer(*inputs)


@every_layer
def test_a_layer_is_built_on_the_default_device(case):
    with torch.device("meta"):
        layer = case.make(3, 2)
    assert all(tensor.is_meta for tensor in layer.state_dict().values())


@every_case
@both_paths
def test_a_call_ignores_the_default_device(case, fuse):
    sample, layer = case.sample(), case.layer()
    layer.fuse, x, twin = fuse, sample.features(), deepcopy(layer)
    with torch.device("meta"):
        out = layer(x, *case.graph(sample))
    assert_close(out, oracle.output(twin, x, *sample[:2]), case.error)
