import matplotlib
import numpy as np
import pytest
import torch

from pyg_spectral import Eigenbasis, filters, nn, plot
from pyg_spectral.nn import ChebConv, FilterProp, GCNConv, ResidualGNN

from cases import every_case, every_layer
from graphs import path, star

matplotlib.use("agg")
BASIS = Eigenbasis.from_graph(path(9))


@pytest.fixture
def ax():
    return matplotlib.figure.Figure().subplots()


def coloured(ax):
    return ax.collections[-1].get_array().data


@every_case
def test_every_layer_has_a_response(case, ax):
    layer = case.layer()
    if not (case.homogeneous or isinstance(layer, nn.APPNP | nn.LGConv | nn.SGConv | nn.SSGConv)):
        with pytest.raises(TypeError, match="impulse_response"):
            plot.response(layer, ax=ax)
        return
    if not getattr(layer, "normalize", True):
        with pytest.raises(ValueError, match="normalize=False"):
            plot.response(layer, ax=ax)
        layer = GCNConv(3, 2)
    assert plot.response(layer, basis=BASIS, lambda_max=2.0, ax=ax) is ax
    assert ax.lines and all(np.isfinite(line.get_ydata()).all() for line in ax.lines)


def test_the_curves_are_the_responses(ax):
    cheb = ChebConv(1, 1, 3)
    cheb.load_state_dict(
        {f"lins.{k}.weight": torch.tensor([[k / 2]]) for k in range(3)}, strict=False
    )
    for source in (filters.Heat(2), FilterProp(filters.Heat(2), degree=15), GCNConv(2, 2), cheb):
        plot.response(source, ax=ax)
    x = np.asarray(ax.lines[0].get_xdata())
    expected = [np.exp(-2 * x), np.exp(-2 * x), 1 - x, abs((x - 1) / 2 + 2 * (x - 1) ** 2 - 1)]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (nn.APPNP(2, 0.25), lambda t: 0.25 + 0.75 * t * (0.25 + 0.75 * t)),
        (nn.SGConv(1, 1, 3), lambda t: t**3),
        (nn.SSGConv(1, 1, 0.2, 2), lambda t: 0.2 + 0.4 * (t + t**2)),
        (nn.LGConv(), lambda t: t),
    ],
)
def test_the_curves_of_the_drop_ins(layer, formula, ax):
    points, curve = map(np.asarray, plot.response(layer, ax=ax).lines[0].get_data())
    np.testing.assert_allclose(curve, formula(1 - points), atol=1e-6)


@pytest.mark.parametrize("degree", [None, 10])
def test_an_unnormalised_layer_is_drawn_as_it_runs_on_its_graph(degree, ax):
    layer = FilterProp(filters.Heat(1.0), degree=degree, normalization=None)
    with pytest.raises(ValueError, match="edge_index="):
        plot.response(layer, ax=ax)
    (line,) = plot.response(layer, edge_index=star(200), ax=ax).lines
    assert line.get_xdata()[-1] == pytest.approx(201)
    at_zero = layer(torch.ones(201, 1), star(200)).mean().item()  # the constant is the mode at 0
    assert float(line.get_ydata()[0]) == pytest.approx(at_zero, abs=1e-4)


def test_the_axis_ends_where_the_spectrum_does(ax):
    wide = filters.Chebyshev(3, lambda_max=9)
    for layer in (FilterProp(wide), FilterProp(wide, normalization=None)):
        plot.response(layer, ax=ax)
    plot.response(ChebConv(1, 1, 2, None), edge_index=star(4), ax=ax)
    assert [line.get_xdata()[-1] for line in ax.lines] == [2, 9, 5]
    with pytest.raises(ValueError, match="no filter"):
        plot.response(GCNConv(1, 1, aggr="max"), ax=ax)


def test_a_model_shows_each_layer(ax):
    plot.response(ResidualGNN(2, 2, 2, filter=filters.GPR(2)), ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["convs.0", "convs.1"]


def test_the_legend_survives_compiling_and_marks_gains(ax):
    model = torch.nn.ModuleDict({"_first": GCNConv(2, 2), "second": ChebConv(2, 2, 2)})
    plot.response(torch.compile(model), label="A", ax=ax)
    plot.response(torch.compile(model), ax=ax)
    entries = ["A first", "A second (gain)", "first", "second (gain)"]
    assert ax.get_legend_handles_labels()[1] == entries


def test_the_spectrum_of_an_eigenvector_is_one_line(ax):
    plot.spectrum(2 * BASIS.vectors[:, 3], BASIS, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 2 * np.eye(9)[3], atol=1e-5)


def test_eigenvector(ax):
    np.testing.assert_allclose(
        coloured(plot.eigenvector(BASIS, 0, path(9), ax=ax)), BASIS.vectors[:, 0]
    )


@every_layer
def test_an_impulse_colours_the_nodes_that_it_reaches(case, ax):
    layer = case.layer()
    last = -1 if isinstance(layer, nn.MixHopConv) else 0
    plot.impulse_response(layer, 0, path(9), basis=BASIS, channel=last, ax=ax)
    reached = 9 if layer.num_hops is None else layer.num_hops + 1
    assert len(coloured(ax)) == reached - isinstance(layer, nn.LGConv)  # which has no loops


def test_a_filters_impulse_response_either_way():
    heat = filters.Heat(3)
    drawn = [
        coloured(plot.impulse_response(heat, 4, path(9), **o))
        for o in ({"basis": BASIS}, {"degree": 12})
    ]
    np.testing.assert_allclose(*drawn, atol=1e-6)


def test_errors(ax):
    with pytest.raises(ValueError, match="basis="):
        plot.response(filters.Free(3), ax=ax)
    with pytest.raises(TypeError, match="convert"):
        plot.response(torch.nn.Linear(1, 1), ax=ax)


def test_a_signal_on_a_mesh_and_complex_values():
    pos = torch.tensor([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    face, values = torch.combinations(torch.arange(4), 3).T, torch.tensor([3 + 4j, 1, 2j, 0])
    (surface,) = plot.signal(values, pos=pos, face=face).collections
    assert surface.get_array().tolist() == [5, 1, 2, 0]
    with pytest.raises(ValueError, match="both 'pos' and 'face'"):
        plot.signal(values, face=face)
    real, imaginary = plot.response(filters.Function(lambda x: torch.exp(1j * x))).lines
    assert (real.get_ydata()[0], imaginary.get_ydata()[0]) == (1, 0)
