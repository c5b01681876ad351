"""The contract of `Operator`, and `apply` on each. A new kind needs one line in `KINDS`."""

from dataclasses import dataclass

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch_geometric.nn import Linear

from pyg_spectral import Graph, filters
from pyg_spectral.evaluate.apply import apply
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import chebyshev
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.entries import Entries
from pyg_spectral.graph.specs import Laplacian, Spec
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn import FilterProp

import oracle
from cases import assert_close, both_paths
from graphs import messy


def of_layer(x, *graph, node_dim, fuse=True):
    layer = FilterProp(filters.GPR(1), node_dim=node_dim)
    layer.fuse = fuse
    return layer.operator(x, *(*graph, None)[:2])


KINDS = {
    "constant": lambda x, s, **o: of_layer(x, *s[:2], **o),
    "learned": lambda x, s, **o: of_layer(x, s[0], s[1].clone().requires_grad_(), **o),
    "weights of the call": lambda x, s, **o: of_layer(x, Graph(s[0], None, s.n), s[1], **o),
    "torch.sparse": lambda x, s, **o: of_layer(x, Graph(*s, kernel="sparse"), **o),
    "messages": lambda x, s, **o: of_layer(x, *s[:2], fuse=False, **o),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
DIRECTED = messy(symmetric=False)
DENSE, EYE = oracle.laplacian(*DIRECTED), torch.eye(7).double()


@every_kind
@pytest.mark.parametrize("node_dim", [0, -2])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 0)])
def test_a_step_of_an_affine_map(make, node_dim, dtype, error):
    x, previous, term = (t.movedim(1, node_dim) for t in DIRECTED.features(3, 2, dtype=dtype))
    operator, theta = (
        make(x, DIRECTED, node_dim=node_dim).affine(2.0, 1.0).affine(-0.5, 3.0),
        x[0, 0],
    )
    product = ((2.5 * EYE - DENSE) @ x.double().movedim(node_dim, 1)).movedim(1, node_dim)
    out = operator.step(x, Update(0.3, -0.7, 0.1, previous, term, theta))
    assert out.dtype == dtype
    assert_close(out, 0.3 * product - 0.7 * x + 0.1 * previous + theta * term, error)


@every_kind
@pytest.mark.parametrize("symmetric", [False, True])
def test_what_it_knows_of_the_spectrum_is_true(make, symmetric):
    sample = messy(symmetric=symmetric)
    source = make(sample.features(), sample, node_dim=0).affine(-2.0, 1.0).matrix
    dense = EYE - 2 * oracle.laplacian(*sample)
    (low, high), values = map(float, spectrum.bounds(source)[:2]), torch.linalg.eigvals(dense)
    assert ((values - (low + high) / 2).abs() <= (high - low) / 2 + 1e-12).all()
    assert spectrum.condition_number(source) == (1 if symmetric else torch.inf)
    signal, multiply = spectrum.probe(source, 2)
    assert_close(multiply(signal), dense @ signal)


@every_kind
@pytest.mark.parametrize("shape", [(), (4,), (2, 1), (2, 4)])
@pytest.mark.parametrize("merges", [False, True])
def test_apply_with_numbers(make, shape, merges):
    members, terms = (1, 1, *shape)[-2], oracle.chebyshev_terms(DENSE - EYE, 4)
    x = DIRECTED.features(2, channels=4 * members**merges).requires_grad_()
    theta = torch.randn(4, *shape, dtype=torch.float64, requires_grad=True)

    def call(x, theta):
        expansion = Expansion(chebyshev(3), theta, 1.0, -1.0, merges=merges)
        return apply(make(x, DIRECTED, node_dim=-2), expansion, x)

    inputs = x.chunk(members, -1) if merges else [x] * members
    parts = [
        sum(t @ part * c for t, c in zip(terms, rows, strict=True))
        for part, rows in zip(inputs, theta.view(4, members, -1).unbind(1), strict=True)
    ]
    assert_close(call(x, theta), sum(parts) if merges else torch.cat(parts, -1))
    assert gradcheck(call, (x, theta), fast_mode=True)
    assert gradgradcheck(call, (x, theta), fast_mode=True)


@every_kind
@pytest.mark.parametrize("widths", [(9, 2), (3, 2), (3, 3), (3, 4), (1, 5)])
@pytest.mark.parametrize("needs_grad", [False, True])
def test_apply_with_matrices(make, widths, needs_grad):
    lins = [Linear(*widths, bias=False).double() for _ in range(4)]
    x, bias = DIRECTED.features(2, channels=widths[0]), torch.randn(widths[1]).double()
    operator = make(x.requires_grad_(needs_grad), DIRECTED, node_dim=-2)
    out = apply(operator, Expansion(chebyshev(3), None, 1.0, -1.0), x, lins, bias)
    terms = oracle.chebyshev_terms(DENSE - EYE, 4)
    expected = sum(lin(t @ x) for lin, t in zip(lins, terms, strict=True)) + bias
    inputs = [lin.weight for lin in lins] + [x] * needs_grad
    assert_close(out, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), inputs) for y in (out, expected))
    )


@dataclass(frozen=True)
class Signless(Spec):
    """D + strength·A"""

    strength: float = 1.0

    def entries(self, edges, dtype):
        minus_a, degree = Laplacian(None, None).entries(edges, dtype)
        return Entries(-self.strength * minus_a, degree)


class SignlessProp(FilterProp):
    def spec(self):
        return Signless(0.5)


@both_paths
def test_a_new_laplacian_is_one_class(fuse):
    torch.compiler.reset()
    sample, layer = messy(), SignlessProp(filters.Heat(0.7), degree=25)
    layer.fuse, x, a = fuse, sample.features(), oracle.adjacency(*sample, None)
    expected = torch.matrix_exp(-0.7 * (a.sum(1).diag() + 0.5 * a)) @ x
    for module in (layer, torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")):
        assert_close(module(x, *sample[:2]), expected, 1e-6)


def test_mistakes_in_a_new_layer_or_laplacian_are_named():
    x = DIRECTED.features()
    operator, before = KINDS["constant"](x, DIRECTED, node_dim=0), x.clone()
    assert_close(apply(operator, Expansion([]), x, None, torch.ones(3)), before + 1)
    assert torch.equal(x, before)
    for coefficients, maps in ((torch.ones(4), None), (None, 4), (torch.ones(3), 3)):
        with pytest.raises(ValueError, match="3 coefficients or 3 linear maps"):
            lins = maps and [Linear(3, 3).double()] * maps
            apply(operator, Expansion(chebyshev(2), coefficients), x, lins)
    with pytest.raises(TypeError, match="adjust"):
        Signless(torch.tensor(1.0))
    with pytest.raises(TypeError, match="frozen dataclass"):
        type("Own", (Spec,), {"__init__": print})
