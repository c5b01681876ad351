import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from pyg_spectral import convert, nn

from cases import assert_close
from graphs import SIX_NODES

X = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))


def chain(*layers):
    return pyg.Sequential("x, e", [(layer, "x, e -> x") for layer in layers])


def test_an_earlier_optimizer_keeps_training():
    shared = pyg.GCNConv(3, 3, cached=True)
    model = chain(shared, pyg.ChebConv(3, 3, 3), shared)
    model(X, SIX_NODES)
    models = model, copy.deepcopy(model)
    optimizers = [torch.optim.SGD(m.parameters(), lr=0.1) for m in models]
    assert convert(model) is model
    assert model[0] is model[2] is shared
    assert [type(layer) for layer in model] == [nn.GCNConv, nn.ChebConv, nn.GCNConv]
    assert all(layer._fuses() for layer in model)
    before = model(X, SIX_NODES)
    for m, optimizer in zip(models, optimizers, strict=True):
        m(X, SIX_NODES).square().mean().backward()
        optimizer.step()
    assert_close(*(m(X, SIX_NODES) for m in models), 1e-5)
    assert not torch.allclose(model(X, SIX_NODES), before)
    assert_close(pickle.loads(pickle.dumps(shared))(X, SIX_NODES), shared(X, SIX_NODES))


def test_hooks_mode_and_options_survive():
    layer = pyg.ChebConv(3, 2, 2, aggr="max", flow="target_to_source").eval().requires_grad_(False)
    layer.register_forward_hook(lambda _, args, out: out + 1)
    handle = layer.register_message_forward_hook(
        lambda _, args, out: out * args[0]["norm"][:, None]
    )
    expected = layer(X, SIX_NODES[:, :9])
    assert_close(convert(layer)(X, SIX_NODES[:, :9]), expected, 1e-6)
    assert not layer.training and not layer.bias.requires_grad
    handle.remove()
    assert not torch.allclose(layer(X, SIX_NODES[:, :9]), expected)


@pytest.mark.parametrize("still_explaining", [False, True])
def test_a_layer_that_was_explained(still_explaining):
    layer = pyg.GCNConv(3, 2)
    set_masks(layer, torch.randn(14), SIX_NODES)
    if not still_explaining:
        clear_masks(layer)
    expected = layer(X, SIX_NODES)
    assert_close(convert(layer)(X, SIX_NODES), expected, 1e-6)
    assert layer._fuses() != still_explaining


def test_a_lazy_built_in_model():
    model = convert(pyg.GCN(-1, 4, 2))
    assert model(X, SIX_NODES).shape == (6, 4) and type(model.convs[0]) is nn.GCNConv


def test_subclasses_are_left_alone():
    class Own(pyg.GCNConv):
        pass

    assert type(convert(Own(1, 1))) is Own


def test_strict_lists_the_paths_and_changes_nothing():
    model = torch.nn.ModuleDict(
        {
            "fine": pyg.GCNConv(1, 1),
            "a": pyg.GCNConv(1, 1, improved=True),
            "b": torch.nn.ModuleList([pyg.ChebConv(1, 1, 2, "rw"), pyg.ChebConv(1, 1, 2, None)]),
        }
    )
    with pytest.raises(
        ValueError, match=r"(?s)strict=False.*a: improved.*b\.0: .*'rw'.*b\.1: .*None"
    ):
        convert(model)
    assert type(model.fine) is pyg.GCNConv
    assert type(convert(model, strict=False).b[1]) is nn.ChebConv
