"""On which side of its linear map a layer filters."""

import pytest
import torch

from pyg_spectral import nn
from pyg_spectral.kernels.matrix import Matrix

import oracle
from cases import LAYERS
from graphs import star


@pytest.fixture
def widths(monkeypatch):
    """Of each sparse product so far."""
    found, step = [], Matrix.step
    monkeypatch.setattr(Matrix, "step", lambda m, x, *a: found.append(x.size(1)) or step(m, x, *a))
    return found


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
@pytest.mark.parametrize(
    ("needs_grad", "inputs", "expected"),
    [(False, 50, [50]), (False, 90, [40, 40]), (True, 50, [40, 40])],
)
def test_a_first_layer_may_spare_its_backward_product(widths, name, needs_grad, inputs, expected):
    layer, x = LAYERS[name].layer(inputs, 40), torch.randn(10, inputs, dtype=torch.float64)
    outs = layer(x.requires_grad_(needs_grad), star(9)), oracle.output(layer, x, star(9))
    parameters = list(layer.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), parameters) for y in outs))
    assert widths == expected


def test_learned_weights_many_targets_and_batches_stay_at_the_narrower_width(widths):
    x = torch.randn(10, 32)
    nn.SGConv(32, 1, K=2)(x, star(9), torch.ones(18, requires_grad=True))
    nn.SAGEConv((32, 4), 1)((x, torch.randn(500, 4)), star(9))
    nn.GCNConv(32, 1)(x.expand(4, 10, 32), star(9))
    assert widths == [1, 1, 1, 4]


@pytest.mark.parametrize("autocast", [False, True])
def test_a_hub_does_not_overflow_float16_before_the_map(autocast):
    layer, x = nn.GCNConv(16, 7, normalize=False), torch.full((1001, 16), 100.0)
    layer.lin.weight.data *= 0.1
    with torch.autocast("cpu", torch.float16, enabled=autocast):
        out = layer(x, star(1000)) if autocast else layer.half()(x.half(), star(1000))
    assert out.isfinite().all()
