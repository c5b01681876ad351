import copy
import pickle
import re
import warnings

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


def test_it_warns_if_it_converts_nothing_and_names_what_it_left(capsys):
    class Own(pyg.GCNConv):
        pass

    patched = pyg.GCNConv(1, 1)
    patched.forward = print
    model = torch.nn.ModuleDict({"a": Own(1, 1), "b": pyg.GATConv(1, 1), "c": patched})
    left = r"Own at a: left.*Derive it.*GATConv at b: left.*no such layer.*at c: left.*replaced"
    with pytest.warns(UserWarning, match=f"(?s)changed nothing.*{left}"):
        assert type(convert(model).a) is Own
    with pytest.warns(UserWarning, match="no MessagePassing layer"):
        convert(torch.nn.Linear(1, 1))
    model.update({"d": pyg.LGConv(), "e": pyg.LGConv(), "f": pyg.SAGEConv(1, 1, "max")})
    with warnings.catch_warnings(action="error"):
        convert(model, verbose=True)
        convert(model)
    done = r"LGConv at d, e: converted\n.*at f: converted, but no faster, as aggr='max'"
    assert re.fullmatch(f"(?s).*{left}.*{done}[^\n]*\n", capsys.readouterr().out)


LABELS, KNOWN = torch.tensor([0, 2, 1]), torch.tensor([0, 3, 4])
MODELS = {
    "GraphSAGE": (lambda: pyg.GraphSAGE(3, 4, 2), lambda m: m(X, SIX_NODES)),
    "GIN": (lambda: pyg.GIN(3, 4, 2), lambda m: m(X, SIX_NODES)),
    "GraphUNet": (lambda: pyg.GraphUNet(3, 4, 2, depth=2), lambda m: m(X, SIX_NODES)),
    "LightGCN": (lambda: pyg.LightGCN(6, 4, 3), lambda m: m(SIX_NODES)),
    "CorrectAndSmooth": (
        lambda: pyg.CorrectAndSmooth(5, 0.8, 5, 0.7),
        lambda m: m(X.softmax(1), LABELS, KNOWN, SIX_NODES),
    ),
    "CorrectAndSmooth at a fixed scale": (
        lambda: pyg.CorrectAndSmooth(5, 0.8, 5, 0.7, autoscale=False),
        lambda m: m(X.softmax(1), LABELS, KNOWN, SIX_NODES, torch.full((14,), 0.3)),
    ),
    "HeteroConv": (
        lambda: pyg.HeteroConv({("a", "to", "b"): pyg.SAGEConv((-1, -1), 2)}),
        lambda m: m({"a": X, "b": X[:3, :2]}, {("a", "to", "b"): SIX_NODES[:, :2] // 2})["b"],
    ),
}


@pytest.mark.filterwarnings("ignore:There exist node types")
@pytest.mark.parametrize(("make", "call"), MODELS.values(), ids=MODELS)
def test_pygs_models_convert_whole(make, call):
    outputs = []
    for prepare in (lambda model: model, convert):
        torch.manual_seed(0)
        outputs.append(call(model := prepare(make())))
    layers = [layer for layer in model.modules() if isinstance(layer, pyg.MessagePassing)]
    assert layers and all(layer._fuses() for layer in layers)
    assert_close(*outputs, 1e-5)
