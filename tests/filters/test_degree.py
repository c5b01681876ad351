"""A smooth filter needs no degree and no interval, and each error's advice can be followed."""

import re

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.transforms import ToUndirected
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_spectral import Eigenbasis, Graph, filters, required_hops
from pyg_spectral.nn import DecoupledGNN, FilterConv, FilterProp, FourierConv, TermProp
from pyg_spectral.transforms import AddChebyshevTerms, AddFullDegree, LambdaMax

import oracle
from cases import assert_close, both_paths
from graphs import PATH, SIX_NODES, messy, path, ring, star

IMPULSE = torch.eye(100)[:, :1]
SMOOTH = {
    "Heat": lambda: filters.Heat(5.0),
    "Heat per channel": lambda: filters.Heat([0.1, 3.0, 40.0]),
    "PPR": lambda: filters.PPR(0.01),
    "Tikhonov": lambda: filters.Tikhonov(20.0),
    "BandPass": lambda: filters.BandPass(0.5, 1.2, softness=0.05),
    "Function": lambda: filters.Function(lambda x: 1e4 * torch.sinc(2.5 * x)),
    "Spline": lambda: filters.Spline(learnable=False),
    "Wavelets": lambda: filters.Wavelets(),
    "Bank": lambda: filters.Bank([filters.Heat(2.0), filters.Monomial(3, learnable=False)]),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_right(layer, x, *graph, error=1e-4, out=None):
    expected = oracle.output(layer, x, *graph)
    assert ((layer(x, *graph) if out is None else out) - expected).norm() <= error * expected.norm()


@pytest.mark.parametrize("name", SMOOTH)
def test_the_degree_is_the_lowest_that_meets_the_tolerance(name):
    layer, sample = FilterProp(SMOOTH[name]()), messy(30, 60)
    assert_right(layer, sample.features(dtype=torch.float32), *sample[:2])
    points = torch.linspace(1e-9, 2, 4001, dtype=torch.float64)
    exact = layer.filter(points).reshape(len(points), -1)

    def error(degree):
        gaps = (layer.filter.expansion(degree).response(points).view_as(exact) - exact).abs()
        return (gaps.amax(0) / exact.abs().amax(0)).max()

    assert error(layer.num_hops) <= 1.1e-5 and error(int(0.9 * layer.num_hops)) > 1e-5


def test_tolerance_and_degree_are_obeyed():
    loose, usual, tight = (FilterProp(filters.Heat(5.0), tolerance=t) for t in (1e-2, 1e-5, 1e-12))
    assert loose.num_hops < usual.num_hops < tight.num_hops
    assert_right(tight, IMPULSE.double(), path(100), error=1e-11)
    assert FilterProp(filters.Heat(5.0), degree=3)(IMPULSE, path(100)).count_nonzero() == 4


def test_a_soft_edge_is_as_close_at_a_given_degree_as_at_its_own():
    soft, hard = filters.BandPass(0.5, 1.0, softness=0.1), filters.BandPass(0.5, 1.0)
    degree, x = FilterProp(soft).num_hops, IMPULSE.double()
    alone = FilterProp(soft, degree=degree)
    assert_right(alone, x, path(100), error=2e-5)
    both = FilterProp(filters.Bank([soft, hard]), degree=degree)(x, path(100))
    assert_right(alone, x, path(100), error=2e-5, out=both[:, :1])
    assert_close(both[:, 1:], FilterProp(hard, degree=degree)(x, path(100)))


@both_paths
def test_slow_pagerank_on_a_path(fuse):
    layer = FilterProp(filters.PPR(0.01))
    layer.fuse = fuse
    assert_right(layer, IMPULSE, path(100))


def test_a_narrow_notch_is_not_overlooked():
    with pytest.raises(ValueError, match="No polynomial"):
        FilterProp(filters.Function(lambda x: 1 - torch.exp(-(((x - 0.7) / 3e-4) ** 2))))


def test_the_degree_follows_a_parameter():
    layer, degrees = FilterProp(filters.Heat(1.0, learnable=True)), []
    for time in (1.0, 300.0, 1.0):
        layer.filter.t.data.fill_(time)
        assert_right(layer, IMPULSE, path(100))
        degrees.append(int(layer(IMPULSE, path(100)).count_nonzero()) - 1)
    assert degrees[0] == degrees[2] == layer.num_hops < degrees[1]


@pytest.mark.parametrize("time", [0.0, 2.0])
@pytest.mark.parametrize("normalization", ["sym", None])
def test_gradients_are_the_exact_filters(time, normalization):
    layer = FilterProp(filters.Heat(time, learnable=True), normalization=normalization).double()
    x, half = torch.randn(6, 2, dtype=torch.float64), torch.rand(7, dtype=torch.float64) + 0.5
    index = SIX_NODES[:, SIX_NODES[0] < SIX_NODES[1]]
    graph = torch.cat([index, index.flip(0)], 1), half.requires_grad_().repeat(2)
    exact = torch.matrix_exp(-layer.filter.t * oracle.laplacian(*graph, 6, normalization)) @ x
    found, expected = (
        torch.autograd.grad(y.square().sum(), [layer.filter.t, half], retain_graph=True)
        for y in (layer(x, *graph), exact)
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_an_ensemble_under_vmap_gets_its_largest_degree():
    layer, times = FilterProp(filters.Heat(1.0, learnable=True)), torch.tensor([0.5, 60.0])
    outs = torch.func.vmap(
        lambda t: torch.func.functional_call(layer, {"filter.t": t}, (IMPULSE, path(100)))
    )(times)
    for time, out in zip(times, outs, strict=True):
        assert_right(FilterProp(filters.Heat(time)), IMPULSE, path(100), out=out)


@pytest.mark.parametrize(
    "hard", [filters.BandPass(0.5, 0.5001), filters.Function(lambda x: (x - 1).abs())]
)
def test_a_hard_edge_names_the_choices(hard):
    with pytest.raises(ValueError, match="FourierConv.*'degree'.*approximation_error"):
        FilterProp(hard)
    exact, blurred = FourierConv(1, 1, hard), FilterProp(hard, degree=40)
    basis = Eigenbasis.from_graph(path(100))
    assert_close(exact(IMPULSE, basis), oracle.output(exact, IMPULSE, path(100)), 1e-5)
    gap = blurred(IMPULSE, path(100)) - oracle.output(blurred, IMPULSE, path(100))
    assert gap.norm() <= hard.approximation_error(40, 2)


@both_paths
@pytest.mark.parametrize("leaves", [200, 20_000])
def test_heat_keeps_a_constant_under_the_unnormalised_laplacian(fuse, leaves):
    layer = FilterProp(filters.Heat(1.0), normalization=None)
    layer.fuse = fuse
    assert_close(layer(torch.ones(leaves + 1, 1), star(leaves)), torch.ones(leaves + 1, 1), 1e-4)


def test_the_bound_follows_the_graph():
    layer, sample = FilterProp(filters.Tikhonov(0.3), normalization=None), messy()
    for factor in (1e-3, 1e3, 100.0, 0.0):
        sample.edge_weight.mul_(factor)
        assert_right(layer, sample.features(), *sample[:2])


@both_paths
@pytest.mark.parametrize("degree", [None, 30])
@pytest.mark.parametrize("too_small", [0.5, 1.0, 1.3])
def test_a_lambda_max_that_is_too_small_is_refused(fuse, degree, too_small):
    layer = FilterProp(filters.PPR(0.1, lambda_max=too_small), degree=degree)
    layer.fuse = fuse
    with pytest.raises(ValueError, match="Leave it out"):
        layer(IMPULSE, path(100))
    assert_right(FilterProp(filters.PPR(0.1), degree=degree), IMPULSE, path(100))


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
def test_the_exact_lambda_max_is_used(normalization):
    sample = messy(30, 60)
    data = Data(edge_index=sample.edge_index, edge_weight=sample.edge_weight, num_nodes=30)
    end = LambdaMax(normalization, self_loops=1.0)(data).lambda_max
    layer = FilterProp(filters.Heat(2.0, lambda_max=end), normalization=normalization)
    lap, x = oracle.laplacian(*sample, normalization), sample.features()
    assert_close(layer(x, *sample[:2]), torch.matrix_exp(-2 * lap) @ x, 1e-4)


@pytest.mark.parametrize(
    "make", [filters.Spline, filters.Wavelets, lambda **o: filters.Chebyshev(8, **o)]
)
@pytest.mark.parametrize("given", [None, 3.0])
def test_a_basis_asks_for_an_interval_that_works(make, given):
    x = torch.randn(6, 1)
    with pytest.raises(ValueError, match="lambda_max=") as error:
        FilterProp(make(lambda_max=given), normalization=None)(
            x, SIX_NODES * 1, torch.full((14,), 2)
        )
    end = float(re.search(r"lambda_max=([\d.]+),", str(error.value))[1])
    assert_right(
        FilterProp(make(lambda_max=end), normalization=None), x, SIX_NODES, torch.full((14,), 2)
    )


def compiled(layer, inputs):
    return torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")


def exported(layer, inputs):
    return torch.export.export(layer, inputs).module()


@pytest.mark.parametrize("record", [compiled, exported])
def test_a_fixed_filter_has_a_static_degree_that_is_never_stale(record):
    layer, inputs = FilterProp(filters.Heat(1.0)), (IMPULSE, path(100))
    layer.load_state_dict({"filter.t": torch.tensor(9.0)})
    assert_right(layer, *inputs, out=record(layer, inputs)(*inputs))
    layer.filter.t.fill_(30.0)
    with pytest.raises(RuntimeError, match="Call the layer once"):
        record(layer, inputs)(*inputs)
    layer(*inputs)
    assert_right(layer, *inputs, out=record(layer, inputs)(*inputs))


@pytest.mark.parametrize("record", [compiled, exported, lambda layer, _: required_hops(layer)])
@pytest.mark.parametrize(("learnable", "normalization"), [(True, "sym"), (False, None)])
def test_a_degree_that_could_move_is_asked_for(record, learnable, normalization):
    heat, inputs = filters.Heat(1.0, learnable=learnable), (IMPULSE, path(100))
    with pytest.raises(Exception, match="needs a fixed degree"):
        record(FilterProp(heat, normalization=normalization), inputs)(*inputs)
    layer = FilterProp(heat, degree=15, normalization=normalization)
    recorded = record(layer, inputs)
    assert_right(layer, *inputs, out=None if recorded == 15 else recorded(*inputs))


@pytest.mark.parametrize("record", [compiled, exported])
def test_recorded_code_checks_a_given_lambda_max(record):
    inputs = IMPULSE, path(100)
    good, bad = (FilterProp(filters.Heat(1.0, lambda_max=v), normalization=None) for v in (4, 3))
    assert_right(good, *inputs, out=record(good, inputs)(*inputs))
    with pytest.raises(RuntimeError, match="below the Laplacian's largest"):
        record(bad, inputs)(*inputs)


def test_stored_terms_serve_a_fixed_filter_at_its_own_degree():
    layer, data = TermProp(filters.Heat(5.0)), Data(IMPULSE, path(100))
    with pytest.raises(ValueError, match=rf"AddChebyshevTerms\({layer.num_hops}\)"):
        layer(AddChebyshevTerms(5)(data).terms)
    out = layer(AddChebyshevTerms(layer.num_hops)(data).terms)
    assert_right(FilterProp(layer.filter), IMPULSE, path(100), out=out)
    with pytest.raises(ValueError, match="moves as it learns"):
        TermProp(filters.Heat(5.0, learnable=True))


def test_models_and_synthesis_need_no_degree():
    model = DecoupledGNN(3, 4, 2, filter=filters.PPR(0.2), tolerance=1e-3)
    assert required_hops(model) == FilterProp(filters.PPR(0.2), tolerance=1e-3).num_hops
    frame, x = FilterProp(filters.Wavelets(2)), torch.randn(6, 2)
    assert_close(frame.synthesize(frame(x, SIX_NODES), SIX_NODES), x, 1e-4)


def test_a_directed_graph_is_told_how_to_become_undirected():
    layer, data = (
        FilterConv(1, 1, filters.Heat(1.0)),
        Data(IMPULSE, ring(100), edge_weight=torch.rand(100)),
    )
    with pytest.raises(ValueError, match="ToUndirected with reduce='mean'"):
        layer(data.x, data.edge_index, data.edge_weight)
    data = ToUndirected(reduce="mean")(data)
    assert_right(layer, data.x, data.edge_index, data.edge_weight)


@pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
def test_a_sample_is_told_that_it_is_one():
    layer = FilterProp(filters.PPR(0.5))
    batches = [Data(IMPULSE[:3], torch.tensor([[1, 0, 2], [0, 1, 1]]))]
    if WITH_TORCH_SPARSE:
        batches.append(next(iter(NeighborLoader(Data(IMPULSE, path(100)), [1, 2], batch_size=5))))
    for batch in batches:
        with pytest.raises(ValueError, match="this is a sample.*AddFullDegree") as error:
            layer(batch.x, batch.edge_index)
        assert "ToUndirected" not in str(error.value)
    if WITH_TORCH_SPARSE:
        data = AddFullDegree()(Data(IMPULSE, path(100)))
        batch = next(iter(NeighborLoader(data, [-1] * required_hops(layer), batch_size=5)))
        expected = oracle.output(layer, IMPULSE, path(100))[:5]
        assert_close(layer(batch.x, Graph.from_data(batch))[:5], expected, 1e-5)


def test_a_sample_does_not_show_the_unnormalised_bound():
    x, graph = IMPULSE[:3], Graph.from_data(AddFullDegree()(Data(IMPULSE[:3], PATH)))
    with pytest.raises(ValueError, match="twice its largest degree"):
        FilterProp(filters.Heat(1.0), normalization=None)(x, graph)
    layer = FilterProp(filters.Heat(1.0, lambda_max=4), normalization=None)
    assert_right(layer, x, PATH, out=layer(x, graph))


class Wave(filters.Filter):
    def forward(self, eigenvalues):
        return torch.exp(1j * eigenvalues)


@pytest.mark.parametrize(
    "call",
    [
        lambda: filters.Heat(torch.tensor(1j)),
        lambda: filters.Chebyshev(3, init=Wave()),
        lambda: filters.GPR(1, init=[1j, 0]),
        lambda: filters.Free(3, init=Wave()),
    ],
)
def test_complex_numbers_of_a_filter_are_never_cut(call):
    with pytest.raises(ValueError, match="complex.*Bank"):
        call()


@pytest.mark.parametrize("filter", [Wave(), filters.Function(Wave()), filters.Bank([Wave()])])
def test_a_complex_response(filter):
    out = FilterProp(filter)(torch.tensor([[1.0], [2], [3]]), PATH)
    expected = [1.027 - 0.335j, 2.156 - 0.236j, 2.782 + 0.624j]
    assert out.flatten().tolist() == pytest.approx(expected, abs=1e-3)


def test_a_sample_shows_a_lambda_max_to_be_too_small():
    graph = Graph.from_data(AddFullDegree()(Data(IMPULSE, path(100))))
    with pytest.raises(ValueError, match="Leave it out"):
        FilterProp(filters.PPR(0.1, lambda_max=1.0))(IMPULSE, graph)
    layer = FilterProp(filters.PPR(0.1, lambda_max=1.34))
    assert_right(layer, IMPULSE, path(100), out=layer(IMPULSE, graph))


def test_a_random_walk_on_very_unequal_degrees():
    index = torch.stack([torch.arange(29), torch.arange(1, 30)])
    index, weight = torch.cat([index, index.flip(0)], 1), (4.0 ** torch.arange(29)).repeat(2)
    x, layer = torch.randn(30, 2), FilterProp(filters.PPR(0.1), normalization="rw")
    lap = oracle.laplacian(index, weight, 30, "rw")
    expected = torch.linalg.solve(torch.eye(30) + 9 * lap, x.double())
    assert_close(layer(x, index, weight), expected, 1e-3)
    sample = Graph.from_data(AddFullDegree()(Data(x, index, edge_weight=weight)))
    with pytest.raises(RuntimeError, match="magnify.*'tolerance'"):
        exported(layer, (x, index, weight))(x, index, weight)
    with pytest.raises(ValueError, match="magnify") as error:
        layer(x, sample)
    layer.tolerance = float(re.search(r"tolerance=(\S+)\.", str(error.value))[1])
    assert_close(layer(x, sample), expected, 1e-3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_code_without_assertions_gives_nan_for_a_stale_degree():
    traced = torch.jit.trace(FilterProp(filters.Heat(0.5)), (IMPULSE, path(100)), check_trace=False)
    traced.load_state_dict({"filter.t": torch.tensor(50.0)})
    assert traced(IMPULSE, path(100))[0].isnan().all()


class Gated(filters.Filter):
    def __init__(self, part):
        super().__init__()
        self.part = part
        self.register("gate", 0.0, learnable=True)

    def forward(self, eigenvalues):
        return 1 + self.gate * self.part(eigenvalues)


def test_a_gate_that_starts_at_zero_gets_its_gradient():
    layer = FilterProp(Gated(filters.Heat(50.0)))
    outs = layer(IMPULSE, path(100)), oracle.output(layer, IMPULSE, path(100))
    assert_close(*(torch.autograd.grad(y[0, 0], layer.filter.gate)[0] for y in outs), 1e-3)
    notch = FilterProp(Gated(lambda x: -torch.exp(-(((x - 1) / 8e-4) ** 2))))
    notch.filter.gate.data.fill_(1)
    with pytest.raises(ValueError, match="No polynomial"):
        notch(IMPULSE, path(100))


def test_a_parameter_that_a_function_closes_over_can_move_the_degree():
    time = torch.tensor(1.0, requires_grad=True)
    with pytest.raises(ValueError, match="moves as it learns"):
        required_hops(FilterProp(filters.Function(lambda x: torch.exp(-time * x))))


def test_a_degree_never_cuts_a_banks_polynomial_short():
    with pytest.raises(ValueError, match="GPR is of degree 10, not 3"):
        FilterProp(filters.Bank([filters.Heat(1.0), filters.GPR(10)]), degree=3)


def test_a_compiler_that_may_break_the_graph_names_the_degree_too():
    torch.compiler.reset()
    layer = torch.compile(FilterProp(filters.Heat(1.0, learnable=True)), backend="aot_eager")
    with pytest.raises(ValueError, match="needs a fixed degree"):
        layer(torch.ones(2, 1), torch.tensor([[0, 1], [1, 0]]))
