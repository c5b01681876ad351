"""A result is right or refused, whatever the filter, degree and graph.

PYG_SPECTRAL_CASES=100000 draws that many cases in place of a few hundred.
"""

import os
import random
import re
from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from pyg_spectral import Eigenbasis, filters
from pyg_spectral.nn import ChebConv, FilterProp, FourierConv, PolyConv, TermProp
from pyg_spectral.transforms import AddChebyshevTerms

import formulas
import oracle
from cases import both_paths
from graphs import Sample, path, ring, star

BASES = (
    filters.Monomial,
    filters.GPR,
    filters.Chebyshev,
    filters.Jacobi,
    filters.Bernstein,
    filters.ChebyshevInterpolant,
)


def impulse(n):
    return torch.eye(n)[:, :1]


def assert_formula(layer, x, *graph, out=None):
    lap = oracle.laplacian(*(*graph, None)[:2], len(x), layer.normalization, layer.self_loops)
    expected = formulas.polynomial(layer.filter, lap, x)
    out = layer(x, *graph) if out is None else out
    assert np.linalg.norm(out.detach().numpy() - expected) <= 1e-3 * np.linalg.norm(expected)


@both_paths
@pytest.mark.parametrize(
    ("make", "graph"),
    [
        (lambda: filters.Bank([filters.GPR(60)]), ring(20)),
        (lambda: filters.Bank([filters.GPR(60), filters.GPR(3)]), ring(20)),
        (lambda: filters.Bank([filters.GPR(30), filters.Chebyshev(3)]), ring(20)),
        (lambda: filters.Bernstein(30), ring(20)),
        (lambda: filters.Chebyshev(40, init=lambda x: (1 - x) ** 40), ring(20)),
        (lambda: filters.Monomial(26), path(100)),
        (lambda: filters.Bank([filters.Monomial(26), filters.GPR(2)]), path(100)),
    ],
)
def test_what_cancels_in_float32_is_still_right(fuse, make, graph):
    layer = FilterProp(make())
    layer.fuse = fuse
    assert_formula(layer, impulse(int(graph.max()) + 1), graph)


@pytest.mark.parametrize("learned", [False, True])
def test_so_are_its_gradients_and_its_compiled_form(learned):
    torch.compiler.reset()
    layer, weight = FilterProp(filters.Monomial(24)), torch.ones(198, requires_grad=learned)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for module in (layer, compiled):
        x, direction = torch.randn(100, 2, requires_grad=True), torch.randn(100, 2)
        out = module(x, path(100), weight)
        assert_formula(layer, x, path(100), out=out)
        assert_formula(layer, direction, path(100), out=torch.autograd.grad(out, x, direction)[0])
    exported = torch.export.export(layer, (x, path(100))).module()
    assert_formula(layer, x, path(100), out=exported(x, path(100)))


def test_a_smooth_signal_under_an_unnormalised_monomial():
    layer, weight = FilterProp(filters.Monomial(3), normalization=None), torch.rand(300) + 1
    index = torch.stack([torch.zeros(300).long(), torch.arange(1, 301)])
    assert_formula(layer, torch.full((301, 1), 0.3), *Sample(index, weight, 301).symmetric()[:2])


@both_paths
def test_what_float64_cannot_hold_is_refused(fuse):
    layer = FilterProp(filters.Bernstein(100))
    layer.fuse = fuse
    with pytest.raises(ValueError, match="even in float64.*GPR on a directed"):
        layer(impulse(20), ring(20))
    assert_formula(FilterProp(filters.GPR(100, init=layer.filter)), impulse(20), ring(20))


@pytest.mark.parametrize("degree", [30, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_start_that_float32_cannot_hold_is_refused(degree, dtype):
    x, basis = impulse(100).to(dtype), Eigenbasis.from_graph(path(100))
    for call in (
        lambda: PolyConv(1, 1, degree).to(dtype)(x, path(100)),
        lambda: FourierConv(1, 1, filters.Monomial(degree)).to(dtype)(x, basis),
        lambda: TermProp(filters.Monomial(degree))(torch.ones(1, 41, 1)),
    ):
        with pytest.raises(ValueError, match="GPR or filters.Chebyshev"):
            call()
    exact = torch.matrix_power(torch.eye(100) - oracle.laplacian(path(100), None, 100) / 2, degree)
    for kind in (filters.GPR, filters.Chebyshev):
        out = FilterProp(kind(degree, init=lambda v: (1 - v / 2) ** degree))(x, path(100))
        assert (out - exact[:, :1]).norm() < 1e-3 * exact[:, 0].norm()


def test_high_monomials_in_the_other_layers():
    filter, x = filters.Monomial(24), impulse(100)
    fourier = FourierConv(1, 1, filter, bias=False)
    fourier.lin.weight.data.fill_(1)
    terms = AddChebyshevTerms(24)(Data(x, path(100))).terms
    for out in (fourier(x, Eigenbasis.from_graph(path(100))), TermProp(filter)(terms)):
        assert_formula(FilterProp(filter), x, path(100), out=out)

    power = filters.Monomial(40, init=[0] * 40 + [1])  # 1e12 at λ = 2, and 1e5 on this spectrum
    with pytest.raises(ValueError, match=r"data\.x\.double\(\)"):
        TermProp(power)(AddChebyshevTerms(40)(Data(x, path(100))).terms)
    out = TermProp(power)(AddChebyshevTerms(40)(Data(x.double(), path(100))).terms)
    assert_formula(FilterProp(power), x, path(100), out=out)


@both_paths
def test_a_result_too_large_for_its_type_is_refused(fuse):
    for layer in (
        ChebConv(1, 1, 120),
        FilterProp(filters.Chebyshev(120, init=[1] * 121), self_loops=0),
    ):
        layer.fuse = fuse
        with pytest.raises(ValueError, match="too large for torch.float32"):
            layer(impulse(20), ring(20))


def draw_graph(rng):
    n, directed = rng.randint(2, 12), rng.random() < 0.4
    index = rng.choice([ring(n), ring(n)[:, :-1], star(n - 1), *[None] * 4])
    if index is None:
        index = torch.randint(n, (2, rng.randint(0, 3 * n)))
    if rng.random() < 0.2:  # a second component, and an isolated node
        index, n = torch.cat([index, ring(3) + n], 1), n + 4
    decades, weight = rng.choice([None, 0, 1, 3, 6]), None
    if decades is not None:
        weight = 10 ** (decades * (2 * torch.rand(index.size(1)) - 1)) * rng.uniform(0.3, 2)
        weight = weight.sort().values if rng.random() < 0.3 else weight
    sample = Sample(index, weight, n)
    return sample if directed else sample.symmetric()


def draw_polynomial(rng, end):
    kind, degree = rng.choice(BASES), rng.choice([rng.randint(0, 12), rng.randint(0, 100)])
    options = {} if kind is filters.Monomial else {"lambda_max": end}
    if kind is filters.Jacobi:
        options |= {"alpha": rng.choice([-0.5, 0, 1, 2.5]), "beta": rng.choice([-0.5, 0, 1])}
    scale = end or 2
    inits = None, None, torch.randn(degree + 1), torch.ones(degree + 1)
    fits = lambda x: torch.cos(8 * x / scale), lambda x: (1 - 2 * x / scale) ** degree
    return kind(degree, init=rng.choice([*inits, *fits]), **options)


def draw_smooth(rng, end):
    size, options = 10 ** rng.uniform(-2, 2), {"lambda_max": rng.choice([None, end])}
    return rng.choice(
        [
            lambda: filters.Heat(size, learnable=rng.random() < 0.5, **options),
            lambda: filters.Tikhonov(size, **options),
            lambda: filters.PPR(min(size / 10 + 0.01, 1), **options),
            lambda: filters.BandPass(rng.random(), softness=rng.uniform(0.1, 1), **options),
            lambda: filters.Function(lambda x: torch.cos(x * min(size, 10)), **options),
            lambda: filters.Spline(rng.randint(4, 8), lambda_max=end),
        ]
    )()


def smooth_formula(filter, sample, x, normalization, self_loops):
    """By the eigenvectors of the symmetric Laplacian, to which "rw" is similar."""
    degree = oracle.adjacency(*sample, self_loops).sum(1, keepdim=True)
    root = degree.masked_fill(degree == 0, 1) ** (0.5 * (normalization == "rw"))
    lap = oracle.laplacian(*sample, normalization and "sym", self_loops)
    return (oracle.in_eigenbasis(filter, lap, root * x) / root).detach().numpy()


def check_case(seed):
    """What became of the case with this seed. A wrong result fails an assertion."""
    rng = random.Random(torch.manual_seed(seed) and seed)
    sample, dtype = draw_graph(rng), rng.choice([torch.float32] * 3 + [torch.float64])
    options = {"normalization": rng.choice(["sym", "sym", "rw", None])}
    options["self_loops"] = rng.choice([1.0, 1.0, 0, None])
    lap = oracle.laplacian(*sample, **options)
    radius = max(float(abs(np.linalg.eigvals(lap.numpy())).max()), 1e-6)
    end = rng.choice([None, None, radius, 2 * radius, radius * rng.uniform(0.5, 1)])
    end = end or (None if options["normalization"] else 2 * radius)
    x = torch.randn(sample.n, 2) if rng.random() < 0.7 else impulse(sample.n)
    x, kind = x.to(dtype), rng.choice(["polynomial"] * 3 + ["bank", "smooth", "smooth"])
    try:
        if kind == "bank":
            filter = filters.Bank([draw_polynomial(rng, end) for _ in range(2)])
        else:
            filter = (draw_smooth if kind == "smooth" else draw_polynomial)(rng, end)
        layer = FilterProp(filter, **options).to(dtype)
        layer.fuse = rng.random() < 0.9
        out = layer(x, *sample[:2]).detach().numpy()
    except ValueError as error:
        return "refused: " + re.sub(r"[\d(].*", "", str(error))[:50]

    with np.errstate(all="ignore"):
        if kind == "smooth":
            expected = smooth_formula(filter, sample, x.double(), **options)
            # The tolerance is a share of the peak, and "rw" may magnify it a hundredfold.
            floor = 1.0 if options["normalization"] == "rw" else 0.1
        else:
            expected = formulas.polynomial(filter, lap, x)
            # A result that is smaller still is lost in the rounding of x and the coefficients.
            floor = 0.03 * max(1, *(float(p.detach().norm()) for p in filter.parameters()))
    size = max(np.linalg.norm(expected), floor * float(x.norm()))
    assert np.linalg.norm(out - expected) <= 1e-3 * size, f"seed {seed}: {layer}"
    return "right"


HARD_DRAWS = {
    **dict.fromkeys([11689, 33546, 80280], "right"),
    **dict.fromkeys([642, 2889, 8252, 87857], "refused: This polynomial of degree "),
    **dict.fromkeys([3372, 34367], "refused: The terms of Monomial"),
}


@pytest.mark.parametrize("seed", HARD_DRAWS)
def test_hard_draws(seed):
    assert check_case(seed) == HARD_DRAWS[seed]


@pytest.mark.parametrize("part", range(2))
def test_only_right_results_or_refusals(part):
    cases = int(os.environ.get("PYG_SPECTRAL_CASES", 600))
    outcomes = Counter(check_case(seed) for seed in range(part, cases, 2))
    print(outcomes)
    assert outcomes["right"] > 0.7 * outcomes.total()


@pytest.mark.parametrize("lambda_max", [1.0, torch.ones(2)])
def test_a_smooth_signal_survives_a_short_lambda_max_in_chebconv(lambda_max):
    layer, x = ChebConv(1, 1, 10, "rw", bias=False), torch.full((100, 1), 0.3)
    out = layer(x, star(99), None, torch.zeros(100).long(), lambda_max)
    expected = oracle.output(layer, x, star(99), lambda_max=1.0)
    assert (out - expected).norm() < 1e-3 * expected.norm()


def test_terms_in_half_precision_cancel_sooner():
    terms = AddChebyshevTerms(12)(Data(impulse(100), path(100))).terms.bfloat16()
    with pytest.raises(ValueError, match="bfloat16"):
        TermProp(filters.Monomial(12, init=[0] * 12 + [1]))(terms)
    assert TermProp(filters.GPR(12))(terms).isfinite().all()
