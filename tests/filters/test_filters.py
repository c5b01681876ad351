import numpy as np
import pytest
import scipy.interpolate
import scipy.special
import scipy.stats
import torch

from pyg_spectral import Eigenbasis, filters
from pyg_spectral.nn import FilterProp, FourierConv

import oracle
from cases import FILTERS, assert_close, both_paths
from graphs import PATH, SIX_NODES, messy, star

LAMBDA = np.linspace(0, 2, 41)
K = np.arange(6)[:, None]
BASES = {
    filters.Monomial: LAMBDA**K,
    filters.GPR: (1 - LAMBDA) ** K,
    filters.Chebyshev: scipy.special.eval_chebyt(K, LAMBDA - 1),
    filters.Jacobi: scipy.special.eval_jacobi(K, 1, 1, 1 - LAMBDA),
    filters.Bernstein: scipy.stats.binom.pmf(K, 5, LAMBDA / 2),
    filters.ChebyshevInterpolant: scipy.interpolate.barycentric_interpolate(
        np.polynomial.chebyshev.chebpts1(6) + 1, np.eye(6), LAMBDA
    ).T,
}
POINTS = torch.from_numpy(LAMBDA)
every_filter = pytest.mark.parametrize("name", FILTERS)


def assert_response(filter, expected, error=1e-6):
    assert_close(filter(POINTS), torch.as_tensor(expected).double(), error)


@pytest.mark.parametrize("basis", BASES)
def test_polynomial_bases(basis):
    assert_response(basis(5, channels=6, init=torch.eye(6)), BASES[basis].T, 0)


@pytest.mark.parametrize(("alpha", "beta"), [(0, 0), (-0.5, -0.5), (0.5, -0.5), (2, -0.75)])
def test_jacobi_parameters(alpha, beta):
    filter = filters.Jacobi(5, alpha, beta, channels=6, init=torch.eye(6))
    assert_response(filter, scipy.special.eval_jacobi(K, alpha, beta, 1 - LAMBDA).T, 0)


def test_splines():
    knots = np.arange(-3, 9) * 0.4
    expected = scipy.interpolate.BSpline.design_matrix(LAMBDA, knots, 3, extrapolate=True).toarray()
    assert_response(filters.Spline(8, channels=8, init=torch.eye(8)), expected, 0)


def test_cayley():
    real, imaginary = np.array([0.3, -0.2, 0.5]), np.array([0.1, 0.4, -0.7])
    powers = ((3 * LAMBDA - 1j) / (3 * LAMBDA + 1j)) ** K[1:4]
    expected = 0.6 + 2 * ((real + 1j * imaginary) @ powers).real
    assert_response(filters.Cayley(3, 3.0, init=[0.6, *real, *imaginary]), expected)
    assert_response(filters.Cayley(3, 2.0), 1 / (1 + 4 * LAMBDA**2))


def test_favard_starts_as_chebyshevs_second_kind_and_can_become_legendres():
    filter = filters.Favard(5, channels=6, init=torch.eye(6)).double()
    assert_response(filter, scipy.special.eval_chebyu(K, 1 - LAMBDA).T)
    filter.scales.data[1:] = torch.from_numpy(K[1:] / np.sqrt(4 * K[1:] ** 2 - 1))
    filter.centres.data += 0.25
    expected = np.sqrt(2 * K + 1) * scipy.special.eval_legendre(K, 0.75 - LAMBDA)
    assert_response(filter, expected.T)
    assert_response(filters.Favard(10), 1 / (1 + 4 * LAMBDA), 0.02)
    assert_response(filters.Favard(0, init=[2.0]), 0 * LAMBDA + 2)


def test_closed_forms():
    assert_response(filters.Heat([1, 3]), np.exp(-LAMBDA[:, None] * [1, 3]))
    assert_response(filters.Tikhonov(2), 1 / (1 + 2 * LAMBDA))
    assert_response(filters.PPR(0.2), 0.2 / (1 - 0.8 * (1 - LAMBDA)))
    assert_response(filters.BandPass(0.52, 1.02), (LAMBDA > 0.52) & (LAMBDA < 1.02))
    assert_response(filters.BandPass(high=0.52), LAMBDA < 0.52)
    assert_response(filters.BandPass(0.52), LAMBDA > 0.52)
    assert_response(filters.Function(torch.sin), np.sin(LAMBDA))


@pytest.mark.parametrize("kind", [filters.Heat, filters.Tikhonov, filters.PPR])
@pytest.mark.parametrize("learned", [-0.7, 0.0, 3.0])
def test_training_cannot_leave_the_valid_range(kind, learned):
    filter = kind(0.5, learnable=True)
    next(filter.parameters()).data.fill_(learned)
    assert ((filter(POINTS) >= 0) & (filter(POINTS) <= 1 + 1e-6)).all()


def test_an_eigenvalue_on_a_hard_edge_passes_however_it_was_rounded():
    near_one = torch.tensor([1 - 1e-15, 1 + 1e-15], dtype=torch.float64)
    assert filters.BandPass(high=1)(near_one).all() and filters.BandPass(low=1)(near_one).all()


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1.0, 1e12])
def test_a_hard_edge_is_as_sharp_in_any_units(unit):
    near = unit * torch.tensor([1 - 1e-5, 1 - 2e-7, 1 + 2e-7, 1 + 1e-5])
    assert filters.BandPass(high=unit)(near).tolist() == [1, 1, 1, 0]
    assert filters.BandPass(low=unit)(near).tolist() == [0, 1, 1, 1]
    assert filters.BandPass(high=0)(torch.tensor([0, unit])).tolist() == [1, 0]


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_default_softness_is_a_share_of_the_higher_edge(unit):
    band = filters.BandPass(0.2 * unit, [0.5 * unit, 1.5 * unit], learnable=True)
    values, high = POINTS[:, None], torch.tensor([0.5, 1.5])
    rise, fall = ((gap / (0.02 * high)).sigmoid() for gap in (values - 0.2, high - values))
    assert_close(band(unit * POINTS), rise * fall, 1e-5)


def test_saved_edges_keep_the_softness_that_they_learned_with():
    old, copy = (filters.BandPass(high=high, learnable=True) for high in (0.3, 1.7))
    old.load_state_dict({"high": torch.tensor(0.5)})  # as version 0.2 saved it
    copy.load_state_dict(old.state_dict())
    for band in (old, copy):
        assert_response(band, ((0.5 - POINTS) / 0.02).sigmoid())
    assert filters.BandPass(high=0.0, learnable=True)(POINTS)[0] == 0.5


def test_defaults_are_low_pass():
    assert_response(filters.Monomial(4), (1 - LAMBDA / 2) ** 4)
    assert filters.GPR(3).coefficients.tolist() == [0.25] * 4
    for kind in (filters.Chebyshev, filters.ChebyshevInterpolant, filters.Jacobi, filters.Spline):
        assert_response(kind(10), 1 / (1 + 4 * LAMBDA), 0.02)
    assert_response(filters.Bernstein(10), 1 / (1 + 4 * LAMBDA), 0.11)


@pytest.mark.parametrize("kind", [*BASES, filters.Spline])
def test_init_fits_a_response(kind):
    assert_response(
        kind(5, channels=2, init=lambda x: 1 - x**3 / 4), np.tile(1 - LAMBDA**3 / 4, (2, 1)).T, 1e-5
    )


def test_bernstein_can_stay_nonnegative():
    assert filters.Bernstein(3, nonnegative=True, init=[1, -5, 0, 1])(POINTS).min() >= 0
    fitted = filters.Bernstein(8, nonnegative=True, init=filters.Heat(3))
    assert fitted.coefficients.min() >= 0
    assert_response(fitted, np.exp(-3 * LAMBDA), 0.01)


@every_filter
def test_shapes(name):
    filter = FILTERS[name][0](4)
    for shape in ((), (0,), (5,), (2, 3)):
        assert filter(torch.rand(shape)).shape == shape + filter.shape


@every_filter
def test_recurrence_and_eigenbasis_agree_within_the_stated_error(name):
    (make, degree, limit), sample = FILTERS[name], messy()
    filter, x = make(3).double(), sample.features()
    exact = FourierConv(3, 3, filter, bias=False).double()
    exact.lin.weight.data = torch.eye(3).double()
    gap = FilterProp(filter, degree=degree)(x, *sample[:2]) - exact(
        x, Eigenbasis.from_graph(*sample)
    )
    error = filter.approximation_error(degree or filter.degree)
    assert error <= limit + 1e-12
    assert gap.norm(dim=0).max() <= (error + 1e-12) * x.norm(dim=0).max()


@pytest.mark.parametrize(
    "make",
    [
        *(lambda kind=kind: kind(100) for kind in BASES if kind is not filters.Monomial),
        *(
            lambda kind=kind: kind(100, init=torch.rand(101))
            for kind in BASES
            if kind is not filters.Monomial
        ),
        lambda: filters.Bernstein(100, init=lambda x: torch.cos(4 * x)),
        lambda: filters.Spline(),
        lambda: filters.Heat(50),
        lambda: filters.PPR(0.05),
        lambda: filters.Tikhonov(20),
        lambda: filters.Wavelets(2),
        lambda: filters.BandPass(0.3, 0.9),
    ],
)
def test_degree_100_in_float32(make):
    layer, sample = FilterProp(make(), degree=100), messy(60, 90)
    x = sample.features(dtype=torch.float32)
    out = layer(x, *sample[:2])
    assert_close(out, layer.double()(x.double(), *sample[:2]), 2e-4)
    error = 2e-4 + 3 * layer.filter.approximation_error(100)
    assert_close(out, oracle.output(layer, x, *sample[:2]), error)


def test_jackson_damping_stops_the_ringing():
    band = filters.BandPass(0.5, 1.2)
    damped = band.expansion(40).response(POINTS)
    ringing = filters.Function(band).expansion(40).response(POINTS)
    assert damped.min() >= 0 and damped.max() <= 1 < ringing.max() - 0.03
    assert damped[17] > 0.99 and damped[36] < 0.01
    assert_close(filters.Bank([band]).expansion(40).response(POINTS).flatten(), damped)


def test_a_bank_concatenates_its_members():
    members = [
        filters.Heat(1),
        filters.Wavelets(1),
        filters.Monomial(2, channels=3),
        filters.Bernstein(4),
    ]
    x = torch.randn(6, 3, dtype=torch.float64)
    each = [FilterProp(member, degree=9)(x, SIX_NODES) for member in members]
    assert filters.Bank(members).shape == (5, 3)
    assert_close(FilterProp(filters.Bank(members), degree=9)(x, SIX_NODES), torch.cat(each, dim=1))


def test_wavelets_are_tight_in_the_eigenbasis():
    frame, basis = filters.Wavelets(4), Eigenbasis.from_graph(*messy())
    assert_close(frame(POINTS).square().sum(1), torch.ones(41, 1))
    x, gains = messy().features(), frame(basis.values).movedim(1, 0)
    parts = basis.igft(gains * basis.gft(x))
    assert_close(parts.norm(), x.norm())
    assert_close(basis.igft(gains * basis.gft(parts)).sum(0), x)


@pytest.mark.parametrize("degree", [4, 30])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 0)])
def test_synthesis_is_exact_at_any_degree(degree, dtype, error):
    layer, sample = FilterProp(filters.Wavelets(3), degree=degree), messy()
    x = sample.features(2, dtype=dtype).requires_grad_()
    restored = layer.synthesize(layer(x, *sample[:2]), *sample[:2])
    assert_close(restored, x, error)
    assert_close(torch.autograd.grad(restored.sum(), x)[0], torch.ones_like(x), error)


@both_paths
@pytest.mark.parametrize("node_dim", [-2, 0])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: filters.Heat(1.0), (7,)),
        (lambda: filters.Chebyshev(3, channels=1), (7,)),
        (lambda: filters.Bank([filters.Heat(1.0)]), (7, 1)),
        (lambda: filters.Bank([filters.Heat(1.0), filters.GPR(2)]), (7, 2)),
    ],
)
def test_a_signal_without_channels(fuse, node_dim, make, shape):
    layer, sample = FilterProp(make(), node_dim=node_dim).double(), messy()
    layer.fuse, x = fuse, torch.randn(7, dtype=torch.float64)
    out = layer(x, *sample[:2])
    assert_close(out, oracle.output(layer, x[:, None], *sample[:2]).view(shape), 1e-4)
    assert_close(layer.synthesize(out, *sample[:2]), x if out.dim() == 1 else x[:, None])


def test_the_interval():
    x, options = torch.randn(6, 1, dtype=torch.float64), {"normalization": None}
    with pytest.raises(ValueError, match="lambda_max=6,"):
        FilterProp(filters.Chebyshev(3), **options)(x, star(5))
    with pytest.raises(ValueError, match="below the Laplacian's largest"):
        FilterProp(filters.Chebyshev(3, lambda_max=4), **options)(x, star(5))
    with pytest.raises(ValueError, match="may leave"):
        FilterProp(filters.GPR(3))(x[:3], PATH, torch.tensor([-0.2, -0.2, 1, 1]))
    basis = Eigenbasis.from_graph(star(5), **options)
    with pytest.raises(ValueError, match="lambda_max=6"):
        FourierConv(1, 1, filters.Spline())(x.float(), basis)
    for kind in (filters.GPR, filters.Jacobi, filters.Bernstein, filters.ChebyshevInterpolant):
        layer = FilterProp(kind(3, lambda_max=6), **options)
        assert_close(layer(x, star(5)), oracle.output(layer, x, star(5)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FilterProp(filters.Heat(1), tolerance=0), "'tolerance'"),
        (lambda: FilterProp(filters.Free(3)), "FourierConv"),
        (lambda: FilterProp(torch.exp), "filters.Function"),
        (lambda: FilterProp(filters.GPR(3), degree=2), "of degree 3"),
        (
            lambda: FilterProp(filters.Heat(1), degree=3)(torch.ones(3, 1), PATH[:, :3]),
            "ToUndirected",
        ),
        (lambda: FilterProp(filters.GPR(1, channels=2))(torch.ones(3, 3), PATH), "channels=3"),
        (
            lambda: FilterProp(filters.GPR(1, init=[0, 1])).synthesize(torch.ones(3, 1), PATH),
            "vanish",
        ),
        (lambda: filters.Function(lambda x: (1 - x).sqrt()).approximation_error(3), "NaN"),
        (
            lambda: FilterProp(filters.Heat(1, lambda_max=9), degree=3)(
                torch.ones(3, 1), PATH, torch.tensor([-0.2, -0.2, 1, 1])
            ),
            "Negative weights",
        ),
        (lambda: filters.Free(3)(POINTS), "no function of λ"),
        (lambda: filters.Monomial(-1), "'degree'"),
        (lambda: filters.Monomial(2, init=[1, 2]), "3 values"),
        (lambda: filters.Chebyshev(2, lambda_max=0), "positive"),
        (lambda: filters.Jacobi(2, -1), "exceed -1"),
        (lambda: filters.Spline(3), "at least 4"),
        (lambda: filters.Heat(-1), "negative"),
        (lambda: filters.PPR(1.5), r"\(0, 1\]"),
        (lambda: filters.BandPass(1, 0.5), "low < high"),
        (lambda: filters.BandPass(1, softness=0, learnable=True), "softness"),
        (lambda: filters.Function(lambda x: x.repeat(1, 2))(POINTS), "'channels'"),
        (lambda: filters.Bank([filters.Free(2)]), "Free is not"),
        (lambda: filters.Bank([filters.GPR(1), filters.GPR(1, lambda_max=3)]), "intervals"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
