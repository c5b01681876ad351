"""What sets Stable-ChebNet apart. The contract suite holds it to its formula."""

import pytest
import torch

from pyg_spectral import Graph
from pyg_spectral.nn import ChebConv, StableChebConv

from cases import assert_close
from graphs import messy, path


def test_it_is_a_residual_step_of_chebconv():
    sample, layer = messy(symmetric=True), StableChebConv(3, K=4, epsilon=0.3, gamma=0.2).double()
    cheb, x = ChebConv(3, 3, 4).double(), sample.features()
    for lin, weight in zip(cheb.lins, layer.weight, strict=True):
        lin.weight.data = (weight - weight.T - 0.2 * torch.eye(3, dtype=x.dtype)).T
    assert_close(layer(x, *sample[:2]), torch.tanh(x + 0.3 * cheb(x, *sample[:2])))


def test_without_damping_a_step_is_at_right_angles_to_the_features():
    sample, layer = messy(symmetric=True), StableChebConv(3, K=5, gamma=0, act=None).double()
    x = sample.features()
    step = layer(x, *sample[:2]) - x
    assert step.norm() > 0.1 and abs((step * x).sum()) < 1e-12


def test_a_signal_keeps_its_size_over_many_layers_as_they_start():
    x = out = torch.randn(30, 16)
    for _ in range(20):
        out = StableChebConv(16, K=4, act=None)(out, path(30))
    assert 0.5 < out.norm() / x.norm() < 3


@pytest.mark.parametrize("options", [{"epsilon": 0}, {"gamma": -1}, {"epsilon": float("nan")}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="step above 0"):
        StableChebConv(3, K=2, **options)


def test_a_mass_is_refused_since_the_spectrum_then_leaves_the_interval():
    graph = Graph(torch.tensor([[0, 1], [1, 0]]), mass=torch.full((2,), 0.01))
    with pytest.raises(ValueError, match="mass"):
        StableChebConv(3, K=2)(torch.ones(2, 3), graph)


def test_the_habits_of_other_layers_give_errors():
    with pytest.raises(TypeError):
        StableChebConv(8, 8)
    with pytest.raises(ValueError, match=r"Linear\(8, 16\)"):
        StableChebConv(16, K=3)(torch.ones(3, 8), path(3))
