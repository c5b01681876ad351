"""GCNConv and ChebConv: PyG's results where it is right, and the formula's where it is not."""

import pytest
import torch
from torch_geometric.utils import coalesce

from pyg_spectral import nn

import oracle
from cases import assert_close, both_paths
from graphs import PATH, Sample, matrix_formats, messy, star

X = torch.tensor([[1.0], [2.0], [3.0]])
PLAIN = [1.317, 2.300, 2.317]
both_layers = pytest.mark.parametrize("name", ["GCNConv", "ChebConv"])


def gcn(**options):
    layer = nn.GCNConv(1, 1, bias=False, **options)
    layer.lin.weight.data.fill_(1)
    return layer


def first_term(normalization="sym"):
    layer = nn.ChebConv(1, 1, 2, normalization, bias=False)
    layer.load_state_dict({"lins.0.weight": torch.zeros(1, 1), "lins.1.weight": torch.ones(1, 1)})
    return layer


def assert_gives(out, expected):
    assert out.flatten().tolist() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCNConv", {}),
        ("GCNConv", {"improved": True}),
        ("GCNConv", {"add_self_loops": False}),
        ("GCNConv", {"normalize": False}),
        ("ChebConv", {}),
        ("ChebConv", {"normalization": None}),
    ],
)
@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("widths", [(3, 2), (3, 3), (3, 4)])
def test_values_and_gradients_equal_pygs(twins, name, options, aggr, flow, widths):
    sample = messy(n=6, edges=30, symmetric=False)
    index, weight = coalesce(*sample[:2])
    x, results = sample.features()[:5].requires_grad_(), []
    for layer in twins(name, *widths, aggr=aggr, flow=flow, **options):
        for learned in (False, True):
            inputs = [x, *layer.parameters(), weight.requires_grad_(learned)]
            out = layer(x, index, weight)
            results.append(
                (out, torch.autograd.grad(out.square().sum(), inputs[: None if learned else -1]))
            )
    torch.testing.assert_close(results[:2], results[2:])


@both_layers
def test_cora_equals_pygs(twins, planetoid, name):
    data = planetoid("Cora")
    assert_close(*(layer(data.x.double(), data.edge_index) for layer in twins(name, 1433, 4)))


@both_paths
def test_lambda_max_in_every_form(twins, fuse):
    (ours, theirs), x = twins("ChebConv"), torch.randn(6, 3, dtype=torch.float64)
    index, batch = torch.cat([PATH, PATH + 3], 1), torch.tensor([0, 0, 0, 1, 1, 1])
    ours.fuse, each = fuse, torch.tensor([1.5, 3.0], dtype=torch.float64, requires_grad=True)
    for value in (3, 1.7, each[0].detach(), each[:1], each):
        assert_close(*(layer(x, index, None, batch, value) for layer in (ours, theirs)))
    assert torch.autograd.gradcheck(lambda value: ours(x, index, None, batch, value), each)
    for arguments, message in [
        ((None, each), "pass 'batch' too"),
        ((batch + 1, each), "has no value"),
        ((batch[:2], each), "each of the 6 nodes"),
        ((None, -1.0), "not negative"),
        ((None, float("nan")), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            ours(x, index, None, *arguments)


def test_cached_follows_the_graph():
    layer = gcn(cached=True)
    assert_gives(layer(X, PATH), PLAIN)
    assert_gives(layer(X, torch.tensor([[0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]])), [2, 2, 2])


def test_improved_without_weights():
    assert_gives(gcn(improved=True)(X, PATH), [1.244, 2.155, 2.577])


def test_random_walk_is_the_mean():
    assert_gives(gcn(normalization="rw")(X, PATH), [1.5, 2, 2.5])
    assert_gives(first_term("rw")(torch.ones(3, 1), PATH), [-1, -1, -1])


def test_a_given_loop_in_every_format():
    index = torch.cat([PATH, torch.zeros(2, 1).long()], dim=1)
    for graph in [(index,), *matrix_formats(Sample(index, torch.ones(5), 3)).values()]:
        assert_gives(gcn()(X, *graph), PLAIN)


@pytest.mark.parametrize("loops", [[5.0, 1.0], [1.0, 5.0]])
def test_repeated_loops_add_up(loops):
    index = torch.cat([PATH, torch.zeros(2, 2).long()], dim=1)
    expected = gcn()(X, index[:, :5], torch.tensor([1, 1, 1, 1, 6.0]))
    assert_close(gcn()(X, index, torch.tensor([1, 1, 1, 1, *loops])), expected)


def test_unnormalised_cheb_in_a_batch_and_without_edges():
    layer, batch = first_term(None), torch.tensor([4] * 3 + [99] * 11)
    out = layer(torch.cat([X, torch.ones(11, 1)]), torch.cat([PATH, star(10) + 3], 1), batch=batch)
    assert_gives(out[:3], [-1.5, -2, -2.5])
    assert_gives(layer(X, PATH[:, :0]), [-1, -2, -3])
    assert layer(X[:0], PATH[:, :0]).shape == (0, 1)


@both_paths
def test_degree_zero_has_a_finite_gradient(fuse):
    weight = torch.tensor([0.0, 0, 1, 1], requires_grad=True)
    for layer in (first_term(), first_term("rw"), gcn(add_self_loops=False)):
        layer.fuse = fuse
        (actual,) = torch.autograd.grad(layer(X, PATH, weight).sum(), weight)
        (expected,) = torch.autograd.grad(oracle.output(layer, X, PATH, weight).sum(), weight)
        assert_close(actual, expected, 1e-6)


def test_large_half_weights():
    assert_gives(gcn().half()(X.half(), PATH, torch.full((4,), 4e4).half()), [1.414, 2.828, 1.414])


def test_the_output_has_the_type_of_x():
    out = gcn()(X, PATH, torch.ones(4, dtype=torch.float64))
    assert out.dtype == torch.float32
    assert_gives(out, PLAIN)


@pytest.mark.parametrize("learned", [False, True])
def test_an_unsorted_coo_matrix_stays_untouched(learned):
    matrix = torch.sparse_coo_tensor(PATH.flip(1), torch.ones(4), (3, 3), requires_grad=learned)
    assert_gives(gcn()(X, matrix), PLAIN)
    assert not matrix.is_coalesced() and torch.equal(matrix._indices(), PATH.flip(1))


def test_bad_options():
    with pytest.raises(ValueError, match="self-loops"):
        nn.GCNConv(1, 1, add_self_loops=True, normalize=False)
    with pytest.raises(ValueError, match="normalize=False"):
        nn.GCNConv(1, 1, normalization=None)
    with pytest.raises(ValueError, match="'K' must be an integer of at least 1"):
        nn.ChebConv(1, 1, 0)
    with pytest.raises(ValueError, match="'sym', 'rw' or None"):
        nn.ChebConv(1, 1, 2, "symmetric")


@both_paths
def test_a_nan_at_a_node_that_sends_nothing_does_not_spread(fuse):
    layer, x = gcn(normalize=False), torch.tensor([[1.0], [2.0], [torch.nan]])
    layer.fuse = fuse
    assert_gives(layer(x, torch.tensor([[0, 1, 0, 1], [1, 0, 2, 2]])), [2, 1, 3])


def test_a_frozen_layer_does_not_keep_its_input():
    layer, x = nn.GCNConv(1, 1).requires_grad_(False), X.clone().requires_grad_()
    hidden = x * 1
    out = layer(hidden, PATH)
    hidden.zero_()
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (out, layer(x, PATH))))
