import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from pyg_spectral import interpolate

import oracle
from cases import assert_close
from graphs import PATH, index_formats, matrix_formats, messy, path, ring, samples


@settings(max_examples=100)
@given(
    samples(symmetric=True), st.integers(0, 99), st.sampled_from([torch.float64, torch.complex128])
)
def test_against_a_dense_solve(sample, seed, dtype):
    known = torch.rand(sample.n, generator=torch.manual_seed(seed)) < 0.4
    x, lap = sample.features(2, dtype=dtype), oracle.laplacian(*sample, None).to(dtype)
    expected, mean = x.clone(), x[:, known].mean(1, keepdim=True) if known.any() else 0
    inverse = torch.linalg.pinv(lap[~known][:, ~known], rtol=1e-10)  # 0 where nothing is known
    expected[:, ~known] = mean - inverse @ lap[~known][:, known] @ (x[:, known] - mean)
    x[:, ~known] = torch.nan
    assert_close(interpolate(x, known, *sample[:2]), expected)


def test_a_component_without_a_known_node_gets_the_mean():
    x = torch.tensor([290.0, torch.nan, 292, torch.nan, torch.nan], requires_grad=True)
    out = interpolate(x, ~x.isnan(), torch.cat([PATH, path(2) + 3], 1))
    assert out.tolist() == [290, 291, 292, 291, 291]
    assert torch.autograd.grad(out[4], x)[0].tolist() == [0.5, 0, 0.5, 0, 0]


def test_formats_types_and_gradients():
    sample, known = messy(9, 14), torch.arange(9) < 3
    x = sample.features().masked_fill(~known[:, None], torch.nan)
    expected = interpolate(x, known, *sample[:2])
    for graph in (index_formats(sample) | matrix_formats(sample)).values():
        assert_close(interpolate(x, known, *graph), expected)
    column = interpolate(x[:, 0].float(), known, *sample[:2])
    assert column.dtype == torch.float32 and torch.equal(column[known], x[known, 0].float())
    assert_close(column, expected[:, 0], 1e-6)

    def call(x, half):
        return interpolate(x, known, sample.edge_index, half.repeat(2))

    inputs = x.requires_grad_(), sample.edge_weight.chunk(2)[0].clone().requires_grad_()
    assert gradcheck(call, inputs) and gradgradcheck(call, inputs)


@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200])
def test_a_long_path_gets_a_straight_line_at_any_scale(scale):
    line, known = torch.linspace(-1, 2, 3000, dtype=torch.float64), torch.arange(3000) % 2999 == 0
    assert_close(interpolate(scale * line * known, known, path(3000)) / scale, line, 1e-7)


def test_a_saddle_is_no_smoothest_signal():
    index = torch.tensor([[0, 0, 1, 2, 1], [1, 2, 3, 3, 2]])
    edges = torch.cat([index, index.flip(0)], 1), torch.tensor([1, 1, 1, 1, -1.5]).repeat(2)
    with pytest.raises(ValueError, match="no smoothest"):
        interpolate(torch.arange(4.0), torch.arange(4) % 3 == 0, *edges)


def test_a_nan_at_a_known_node_stays_in_its_column():
    x = torch.tensor([[torch.nan, 1], [0, 0], [3, 3]])
    out = interpolate(x, torch.tensor([True, False, True]), PATH)
    assert out[1, 0].isnan() and out[1, 1] == 2


@pytest.mark.parametrize(
    ("known", "graph", "message"),
    [
        ([0], (PATH,), "Boolean mask"),
        ([True, False, False], (ring(3),), "ToUndirected"),
        ([True, False, False], (PATH, torch.tensor([1.0, 1, -2, -2])), "negative|cancel"),
        ([True, False, False], (PATH, torch.tensor([1e-20, 1e-20, 1, 1])), "vanish"),
    ],
)
def test_errors(known, graph, message):
    with pytest.raises(ValueError, match=message):
        interpolate(torch.ones(3), torch.tensor(known), *graph)
