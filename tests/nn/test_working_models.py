"""What works with PyG's layers keeps working, with the same numbers, once they are converted."""

import copy
import io
import pickle
from functools import wraps

import onnxruntime
import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Identity
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from pyg_spectral import convert, nn, revert
from pyg_spectral.conversion.models import TWINS

from cases import LAYERS, VARIANTS, assert_close, both_paths, over
from graphs import PATH, SIX_NODES, ring

X = torch.tensor([[1.0], [2.0], [3.0]])
CSR = to_torch_csr_tensor(PATH)
ARGUMENTS = {
    "APPNP": (2, 0.1),
    "ChebConv": (3, 3, 3),
    "GCN2Conv": (3, 0.1),
    "GINConv": (Identity(),),
    "LabelPropagation": (2, 0.5),
    "LGConv": (),
    "SSGConv": (3, 3, 0.1),
}
every_twin = pytest.mark.parametrize("kind", TWINS, ids=lambda kind: kind.__name__)


def build(kind, name=None):
    return kind(*ARGUMENTS.get(name or kind.__name__, (3, 3)))


def call(layer, x, graph):
    return layer(x, x, graph) if "GCN2Conv" in repr(layer) else layer(x, graph)


def with_unit_weights(layer):
    for name, parameter in layer.named_parameters():
        parameter.data.fill_("bias" not in name)
    return layer


def assert_values(out, expected):
    assert_close(out.flatten(), torch.tensor(expected), 3e-4)


def test_the_table_of_twins_holds_every_drop_in():
    assert {twin.__name__ for twin in TWINS.values()} == set(nn.__all__) & set(
        pyg.__all__ + dir(pyg)
    )
    assert all(issubclass(twin, original) for original, twin in TWINS.items())


LOOPS = torch.cat([PATH, torch.zeros(2, 2).long()], dim=1)
CONVENTIONS = {
    "a loop in a matrix": (lambda m: m.GCNConv(1, 1), (to_torch_csr_tensor(LOOPS[:, :5]),)),
    "repeated loops": (lambda m: m.GCNConv(1, 1), (LOOPS, torch.arange(1.0, 7.0))),
    "improved": (lambda m: m.GCNConv(1, 1, improved=True), (PATH,)),
    "rw": (lambda m: m.ChebConv(1, 1, 3, "rw"), (PATH,)),
    "lambda_max": (
        lambda m: m.ChebConv(1, 1, 2, None),
        (PATH[:, :3], torch.tensor([1.0, 1.0, 5.0]), torch.tensor([0, 1, 1])),
    ),
}


@pytest.mark.parametrize(("make", "graph"), CONVENTIONS.values(), ids=CONVENTIONS)
@both_paths
def test_only_a_strict_layer_follows_pygs_conventions(make, graph, fuse):
    theirs, formula = (with_unit_weights(make(module))(X, *graph) for module in (pyg, nn))
    assert not torch.allclose(theirs, formula)
    layer = convert(with_unit_weights(make(pyg)))
    layer.fuse = fuse
    assert_close(layer(X, *graph), theirs, 1e-6)
    assert_close(torch.jit.script(layer)(X, *graph), theirs, 1e-6)
    if not graph[0].is_sparse_csr:
        torch.compiler.reset()
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        assert_close(compiled(X, *graph), theirs, 1e-6)
    assert_close(convert(layer, strict=False)(X, *graph), formula, 1e-6)


def test_appnp_draws_a_fresh_mask_for_each_hop():
    index, x = to_undirected(ring(20_000)), torch.ones(20_000, 1)
    assert abs(nn.APPNP(10, 0.1, dropout=0.5)(x, index).mean() - 1) < 0.1


@pytest.mark.parametrize("name", ["SGConv", "SSGConv", "SAGEConv"])
@pytest.mark.parametrize("outputs", [2, 4])
def test_features_may_be_edited_in_place_after_the_call(name, outputs):
    options = {"SSGConv": {"alpha": 0.1}, "SAGEConv": {"root_weight": False}}.get(name, {})
    theirs, x, results = getattr(pyg, name)(4, outputs, **options), torch.randn(6, 4), []
    for layer in (theirs, convert(copy.deepcopy(theirs))):
        h = x.requires_grad_().clone()
        h[:, :outputs] += layer(h, SIX_NODES)
        results.append(torch.autograd.grad(h.square().sum(), [x, *layer.parameters()]))
    torch.testing.assert_close(*results)


def test_light_convolution_from_users_to_items():
    model = convert(pyg.HeteroConv({("user", "to", "item"): pyg.LGConv(normalize=False)}))
    edges = {("user", "to", "item"): torch.tensor([[0, 1, 2], [0, 0, 1]])}
    assert_values(model({"user": X, "item": torch.zeros(2, 1)}, edges)["item"], [3.0, 3.0])


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: pyg.APPNP(2, 0.1), (X.long(), PATH, torch.arange(1.0, 5.0))),
        (lambda: pyg.LGConv(), (X.long(), PATH, torch.arange(1.0, 5.0))),
        (lambda: pyg.GraphConv(1, 2), (X, PATH, torch.arange(1.0, 5.0)[None])),
        (lambda: pyg.GCNConv(1, 1, decomposed_layers=2), (X, CSR)),
        (lambda: pyg.SAGEConv(1, 1, decomposed_layers=2), (X, CSR)),
    ],
)
def test_unusual_input(make, inputs):
    layer = make()
    expected = layer(*inputs)
    assert_close(convert(layer)(*inputs), expected, 1e-6)


def doubling(base):
    def message_and_aggregate(self, adj_t, x):
        return 2 * base.message_and_aggregate(self, adj_t, x)

    # PyG keeps the code that it generates under the class's name.
    return type(
        f"Doubling{base.__name__}", (base,), {"message_and_aggregate": message_and_aggregate}
    )


def test_a_subclass_may_override_the_product_with_a_matrix():
    layer = doubling(nn.GINConv)(Identity())
    assert_values(layer(X, CSR), [5.0, 10.0, 7.0])
    assert_values(layer(X, PATH), [3.0, 6.0, 5.0])  # for which PyG does not call it


@pytest.mark.parametrize("name", ["GCNConv", "APPNP", "SGConv", "TAGConv", "LGConv", "SAGEConv"])
@pytest.mark.parametrize("form", ["CSR", *["SparseTensor"] * WITH_TORCH_SPARSE])
def test_an_overridden_product_runs_as_in_pyg(name, form):
    graph = CSR if form == "CSR" else SparseTensor.from_edge_index(PATH)
    x, (ours, theirs) = (
        torch.randn(3, 3),
        (build(doubling(getattr(m, name)), name) for m in (nn, pyg)),
    )
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x, graph), theirs(x, graph), 1e-6)


REPLACEMENTS = {
    "message": lambda x_j, **_: 2 * x_j,
    "message_and_aggregate": lambda adj_t, x, *_, **__: 2 * (adj_t @ (x[0] if len(x) == 2 else x)),
    "update": lambda inputs: 2 * inputs,
}


@pytest.mark.filterwarnings("ignore:convert changed nothing")
@pytest.mark.parametrize("kind", [pyg.GINConv, pyg.SAGEConv, pyg.GCNConv, pyg.GraphConv])
@pytest.mark.parametrize("method", REPLACEMENTS)
@pytest.mark.parametrize("graph", [PATH, CSR], ids=["edges", "CSR"])
@pytest.mark.parametrize("first", ["replace", "convert"])
def test_a_method_that_is_replaced_on_an_instance(kind, method, graph, first):
    theirs, x = build(kind), torch.randn(3, 3)
    ours = convert(copy.deepcopy(theirs)) if first == "convert" else copy.deepcopy(theirs)
    for layer in (ours, theirs):
        setattr(layer, method, REPLACEMENTS[method])
    assert_close(convert(ours)(x, graph), theirs(x, graph), 1e-6)
    assert (type(ours) is kind) == (first == "replace")


def test_a_replaced_message_needs_only_pygs_arguments():
    layer = convert(pyg.GINConv(Identity()))
    layer.message = lambda x_j: 2 * x_j
    assert_values(layer(X, PATH), [5.0, 10.0, 7.0])


def test_a_replaced_product_of_a_sorted_edge_index():
    layer, index = (
        convert(with_unit_weights(pyg.GraphConv(1, 1))),
        EdgeIndex(PATH).sort_by("col")[0],
    )
    layer.message_and_aggregate = lambda *_, **__: torch.ones(3, 1)
    assert_values(layer(X, index), [2.0, 3.0, 4.0])


@pytest.mark.parametrize("owner", [pyg.GINConv, pyg.MessagePassing])
def test_a_layer_whose_class_was_patched_is_left(owner, monkeypatch):
    name = "message" if owner is pyg.GINConv else "update"
    original, layer = getattr(owner, name), pyg.GINConv(Identity())
    monkeypatch.setattr(owner, name, wraps(original)(lambda *a, **k: 2 * original(*a, **k)))
    with pytest.warns(UserWarning, match=f"left, as its {name} was replaced"):
        assert_values(convert(layer)(X, PATH), [5.0, 10.0, 7.0])


@every_twin
def test_the_repr_shows_a_converted_layer(kind):
    layer = build(kind)
    before = repr(layer)
    assert repr(convert(layer)) == f"{before} [converted]"
    assert repr(convert(layer, strict=False)) == f"{before} [converted, strict=False]"
    assert repr(revert(layer)) == before


@every_twin
@pytest.mark.parametrize("state", ["plain", "cached", "explained", "decomposed"])
def test_revert_leaves_no_trace(kind, state):
    layer, x = build(kind), torch.rand(6, 3)
    if state == "cached" and hasattr(layer, "cached"):
        layer.cached = True
    if state == "explained":
        set_masks(layer, torch.randn(14), SIX_NODES)
    if state == "decomposed" and kind not in (pyg.SAGEConv, pyg.GraphConv, pyg.GINConv):
        layer.decomposed_layers = 3
    expected, names = call(copy.deepcopy(layer), x, SIX_NODES), set(vars(layer))
    model, parameters = torch.nn.ModuleList([layer]), list(layer.parameters())
    call(convert(model)[0], x, SIX_NODES)
    assert revert(model) is model and type(model[0]) is kind and set(vars(layer)) == names
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert b"pyg_spectral" not in (saved := pickle.dumps(model))
    assert type(pickle.loads(saved)[0]) is kind
    for twin in (layer, convert(copy.deepcopy(layer))):
        assert_close(call(twin, x, SIX_NODES), expected, 1e-6)


def test_revert_leaves_imported_layers_and_refuses_what_pyg_lacks():
    model = torch.nn.ModuleList([nn.GCNConv(1, 1), pyg.SGConv(1, 1), pyg.GCNConv(1, 1)])
    convert(model)[2].normalization = "rw"
    with pytest.raises(ValueError, match="normalization='rw'"):
        revert(model)
    assert type(model[1]) is nn.SGConv
    model[2].normalization = "sym"
    assert [type(layer) for layer in revert(model)] == [nn.GCNConv, pyg.SGConv, pyg.GCNConv]
    with pytest.raises(TypeError, match="got a str"):
        revert("model")


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor):
        return self.model(x, edge_index)


@pytest.mark.parametrize("kind", [pyg.GraphSAGE, pyg.GIN, pyg.GCN])
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("part", ["the model", "a model around it", "one layer"])
def test_scripting_leaves_the_model_converted(kind, strict, part):
    model, x = convert(kind(3, 3, 2), strict=strict), torch.randn(6, 3)
    given = {"the model": model, "a model around it": Wrapper(model), "one layer": model.convs[0]}[
        part
    ]
    modules, saved = [(module, type(module)) for module in given.modules()], io.BytesIO()
    scripted = torch.jit.script(given)
    assert [(module, type(module)) for module in given.modules()] == modules
    assert all("[converted" in repr(conv) for conv in model.convs)
    next(given.parameters()).data += 1  # which both share
    torch.jit.save(scripted, saved)
    for twin in (scripted, torch.jit.load(io.BytesIO(saved.getvalue()))):
        assert_close(twin(x, SIX_NODES), given(x, SIX_NODES), 1e-5)


@every_twin
def test_every_converted_layer_scripts_if_pygs_does(kind):
    layer, x = build(kind), torch.rand(6, 3)
    if kind is pyg.LabelPropagation:
        pytest.skip("PyG's takes a function as an argument, which TorchScript refuses")
    inputs = (x, x, SIX_NODES) if kind is pyg.GCN2Conv else (x, SIX_NODES)
    expected = layer(*inputs)
    assert_close(torch.jit.script(convert(layer))(*inputs), expected, 1e-6)


class Prepared(Wrapper):
    def __prepare_scriptable__(self):  # as PyG's Sequential has
        return self


@pytest.mark.parametrize("make", [lambda: convert(pyg.SAGEConv(3, 3)), lambda: nn.GCNConv(3, 3)])
def test_scripting_a_model_that_answers_for_itself_leaves_its_layers(make):
    model, x = Prepared(layer := make()), torch.randn(6, 3)
    kind, names = type(layer), set(vars(layer))
    assert_close(torch.jit.script(model)(x, SIX_NODES), model(x, SIX_NODES), 1e-5)
    assert model.model is layer and type(layer) is kind and set(vars(layer)) == names


def test_a_scripted_layer_keeps_its_convention():
    for strict, expected in ((True, [1.317, 2.3, 2.317]), (False, [1.244, 2.155, 2.577])):
        layer = convert(with_unit_weights(pyg.GCNConv(1, 1, improved=True)), strict=strict)
        assert_values(torch.jit.script(layer)(X, PATH), expected)
    layer = convert(with_unit_weights(pyg.SGConv(1, 1, cached=True)), strict=False)
    scripted = torch.jit.script(layer)
    assert_close(2 * scripted(X, PATH), scripted(2 * X, PATH), 1e-6)
    assert layer.cached
    with pytest.raises(NotImplementedError, match="torch.export"):
        torch.jit.script(Wrapper(nn.SAGEConv(3, 2)))


def through_old_onnx(layer, inputs):
    """A function that runs what the TorchScript exporter makes of the layer."""
    names, saved = ["x", "edges", "weights"][: len(inputs)], io.BytesIO()
    axes = {name: {int(name == "edges"): f"{name}_size"} for name in names}
    torch.onnx.export(layer, inputs, saved, input_names=names, dynamic_axes=axes, dynamo=False)
    session = onnxruntime.InferenceSession(saved.getvalue())

    def run(*given):
        feed = dict(zip(names, given, strict=True))
        used = {spec.name: feed[spec.name].numpy() for spec in session.get_inputs()}
        return torch.tensor(session.run(None, used)[0])

    return run


old_exporter = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)


@old_exporter
@pytest.mark.parametrize("weights", [(), (torch.ones(4),)])
def test_the_torchscript_exporter_to_onnx(weights):
    run = through_old_onnx(convert(with_unit_weights(pyg.GCNConv(1, 1))), (X, PATH, *weights))
    assert_values(run(X, PATH, *weights), [1.317, 2.3, 2.317])


@old_exporter
@over(LAYERS | {n: VARIANTS[n] for n in ("ChebConv unnormalised", "ChebConv rw")}, edges_only=True)
def test_that_exporter_on_every_layer(case):
    layer, inputs = case.layer(dtype=torch.float32).eval(), []
    for sample in (case.sample(), case.sample(n=12, edges=20, seed=1)):
        weights = [sample.edge_weight.float()] if case.takes_weights else []
        inputs.append((sample.features(dtype=torch.float32), sample.edge_index, *weights))
    assert_close(through_old_onnx(layer, inputs[0])(*inputs[1]), layer(*inputs[1]), 1e-5)
