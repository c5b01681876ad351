"""Complex features and complex responses."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data

from pyg_spectral import Eigenbasis, convert, filters, nn
from pyg_spectral.transforms import AddChebyshevTerms

import oracle
from cases import LAYERS, VARIANTS, Case, assert_close, both_paths, gradcheck, gradgradcheck, over
from graphs import PATH, here, messy

CASES = {
    name: case
    for name, case in (LAYERS | VARIANTS).items()
    if "magnetic" not in name and "GIN" not in name
}
# Without their nonlinearities, these are affine as the others are.
CASES["ARMAConv"] = Case(lambda i, o: nn.ARMAConv(i, o, 2, 2, act=None))
CASES["GINConv"] = Case(lambda i, o: nn.GINConv(torch.nn.Identity(), 0.3), takes_weights=False)
CASES["StableChebConv"] = Case(lambda i, o: nn.StableChebConv(i, K=4, act=None))
del CASES["LabelPropagation"]


@over(CASES)
@both_paths
@pytest.mark.parametrize("widths", [(3, 2), (2, 5)])
@pytest.mark.parametrize("leading", [(), (2,)])
def test_both_parts_pass_alike(case, fuse, widths, leading):
    sample, layer = case.sample(), case.layer(*widths)
    layer.fuse, graph = fuse, case.graph(sample)
    x = sample.features(*leading, channels=widths[0], dtype=torch.complex128).conj()
    real, imaginary, zero = (layer(part, *graph) for part in (x.real, x.imag, 0 * x.real))
    assert_close(layer(x, *graph), torch.complex(real, imaginary - zero))
    inputs = x.resolve_conj().requires_grad_(), *layer.parameters()
    assert gradcheck(lambda x, *_: layer(x, *graph), inputs, fast_mode=True, atol=1e-4)
    single = layer.float()(x.cfloat(), *graph)
    assert single.dtype == torch.complex64 and single.is_contiguous()
    assert_close(single, torch.complex(real, imaginary - zero), 1e-4)


def test_gcn_on_the_small_path():
    layer = nn.GCNConv(1, 1)
    layer.lin.weight.data.fill_(1)
    out = layer(torch.tensor([[1j], [2], [3 + 1j]]), here(PATH)).flatten().tolist()
    assert out == pytest.approx([0.816 + 0.5j, 1.891 + 0.816j, 2.316 + 0.5j], abs=1e-3)


@pytest.mark.parametrize("make", [nn.GCNConv, nn.SGConv, lambda i, o: nn.ChebConv(i, o, 3)])
def test_hooked_maps_and_second_derivatives(make):
    sample, layer = messy(), make(3, 2).double()
    x = sample.features(dtype=torch.complex128).requires_grad_()
    expected = layer(x, *sample[:2])
    assert gradgradcheck(lambda x: layer(x, *sample[:2]), x, fast_mode=True)
    layer.register_message_and_aggregate_forward_hook(lambda *_: None)
    for part in layer.modules():
        part.register_forward_hook(lambda *_: None)
    assert_close(layer(x, *sample[:2]), expected)


@pytest.mark.filterwarnings("ignore:Complex modules")
@pytest.mark.parametrize("make", [pyg.GCNConv, pyg.TAGConv, pyg.GraphConv])
def test_a_layer_with_complex_parameters_gives_pygs_numbers(make):
    layer, x = make(3, 4).to(torch.complex64), torch.randn(3, 3, dtype=torch.complex64)
    for parameter in layer.parameters():
        parameter.data.normal_()
    expected = layer(x, here(PATH), torch.ones(4))
    assert_close(convert(layer)(x, here(PATH)), expected, 1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        nn.ARMAConv(1, 1),
        nn.SAGEConv(1, 1, project=True),
        nn.GraphConv(1, 1, aggr="max"),
        nn.LabelPropagation(1, 0.5),
        nn.DecoupledGNN(1, 1, 1, filter=filters.GPR(1)),
    ],
)
def test_a_step_that_complex_numbers_lack_is_named(layer):
    with pytest.raises(ValueError, match="is complex, but.*view_as_real"):
        layer(torch.ones(3, 1, dtype=torch.complex64), here(PATH))


class Wave(filters.Filter):
    def __init__(self):
        super().__init__(shape=(2,))
        self.register("t", torch.tensor([0.5, 2.0]), True)

    def forward(self, eigenvalues):
        return torch.exp(-1j * self.t * eigenvalues[..., None])


@both_paths
@pytest.mark.parametrize("q", [None, 0.2])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_a_complex_response(fuse, q, dtype):
    sample, bank = messy(symmetric=q is None), filters.Bank([Wave(), filters.Heat(1.0)]).double()
    layer = nn.FilterConv(3, 2, bank, tolerance=1e-11, q=q).double()
    fourier, x = nn.FourierConv(3, 2, bank).double(), sample.features(dtype=dtype)
    layer.bias.data.normal_()
    fourier.load_state_dict(layer.state_dict())
    layer.fuse = fourier.fuse = fuse
    lap, mapped = oracle.laplacian(*sample, q=q) + 0j, (x + 0j) @ (layer.lin.weight.T + 0j)
    expected = oracle.in_eigenbasis(bank, lap, mapped) + layer.bias
    assert_close(layer(x, *sample[:2]), expected)
    assert_close(fourier(x, Eigenbasis.from_graph(*sample, q=q)), expected)
    assert gradcheck(lambda *_: layer(x, *sample[:2]), list(layer.parameters()), fast_mode=True)


def test_a_complex_response_is_undone_and_runs_on_terms():
    sample, layer = messy(), nn.FilterProp(Wave().double().requires_grad_(False), degree=20)
    x = sample.features(channels=2)
    out = layer(x, *sample[:2])
    assert_close(layer.synthesize(out, *sample[:2]), x + 0j)
    terms = AddChebyshevTerms(20)(Data(x, sample[0], edge_weight=sample[1])).terms
    assert_close(nn.TermProp(layer.filter, degree=20)(terms), out)
    assert_close(nn.TermProp(layer.filter, degree=20)(1j * terms), 1j * out)
    assert layer.filter.approximation_error(20) < 1e-10
