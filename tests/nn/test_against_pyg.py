"""Each drop-in beside PyG's layer. test_differential.py draws many more cases."""

import copy
import inspect
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Tanh
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import add_self_loops, coalesce, degree, remove_self_loops

from pyg_spectral import Graph, convert, nn
from pyg_spectral.evaluate import apply

from cases import assert_close, both_paths
from graphs import PATH, Sample, messy

pytestmark = pytest.mark.filterwarnings("ignore:Converting sparse tensor")

# The arguments for 3 inputs, and then other options to try.
LAYERS = {
    "GCNConv": ((3, 2), {"improved": True}, {"add_self_loops": False}, {"normalize": False}),
    "ChebConv": ((3, 2, 3), {"normalization": "rw"}, {"normalization": None}),
    "APPNP": ((4, 0.2), {"add_self_loops": False}, {"normalize": False}, {"dropout": 0.3}),
    "SGConv": ((3, 2, 2), {"add_self_loops": False, "bias": False}, {"cached": True}),
    "SSGConv": ((3, 5, 0.2, 3), {"add_self_loops": False}, {"cached": True}),
    "TAGConv": ((3, 2), {"normalize": False, "K": 1}, {"K": 0, "bias": False}),
    "GCN2Conv": (
        (3, 0.2),
        {"theta": 0.5, "layer": 2, "shared_weights": False},
        {"normalize": False},
    ),
    "ARMAConv": (
        (3, 2),
        {"num_stacks": 2, "num_layers": 3, "dropout": 0.3},
        {"num_stacks": 3, "num_layers": 3, "shared_weights": True, "act": None, "bias": False},
    ),
    "LGConv": ((), {"normalize": False}),
    "MixHopConv": ((3, 2), {"powers": [3, 1], "add_self_loops": False}, {"powers": [1]}),
    "LabelPropagation": ((3, 0.8),),
    "SAGEConv": (
        (3, 2),
        {"project": True, "normalize": True},
        {"root_weight": False},
        {"aggr": "sum"},
    ),
    "GraphConv": ((3, 5), {"aggr": "mean", "bias": False}, {"aggr": "max"}),
    "GINConv": ((Tanh(), 0.3), {"train_eps": True}, {"aggr": "mean"}),
}
OPTIONS = [(name, options) for name, (_, *more) in LAYERS.items() for options in ({}, *more)]
FIRST_ORDER = "SAGEConv", "GraphConv", "GINConv"
FORMATS = ["edges", "COO", "coalesced COO", "CSR", *["SparseTensor"] * WITH_TORCH_SPARSE]
every_drop_in = pytest.mark.parametrize("name", LAYERS)
every_option = pytest.mark.parametrize(("name", "options"), OPTIONS, ids=map(str, OPTIONS))
# PyG generates a class's `propagate` from its first instance. If that one cannot fuse, none can.
for name in FIRST_ORDER:
    getattr(pyg, name)(*LAYERS[name][0])


def build(module, name, **options):
    torch.manual_seed(1)
    layer = getattr(module, name)(*LAYERS[name][0], **options).double()
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.rand_like(parameter)
    return layer


def in_format(sample, form):
    """A copy, since PyG changes some."""
    index, weight, n = sample
    if form == "edges":
        return index.clone(), weight
    if form == "SparseTensor":
        return SparseTensor(index[1], None, index[0], weight, (n, n)), None
    values = torch.ones(index.size(1)).double() if weight is None else weight
    coo = torch.sparse_coo_tensor(index.flip(0), values, (n, n))
    return coo if form == "COO" else coo.coalesce() if "COO" in form else coo.to_sparse_csr(), None


def call(layer, x, graph, weight=None):
    torch.manual_seed(2)
    if isinstance(layer, pyg.SAGEConv | pyg.GINConv):
        return layer(x, graph)
    inputs = (x, x.flip(-1).repeat(2, 1)) if isinstance(layer, pyg.GCN2Conv) else (x,)
    return layer(*inputs, graph, edge_weight=weight)


def with_gradients(out, inputs):
    if not out.requires_grad:
        return [out]
    return [out, *torch.autograd.grad(out.square().sum(), inputs, materialize_grads=True)]


@every_drop_in
def test_class_signature_repr_keys_and_initial_weights(name):
    classes = getattr(nn, name), getattr(pyg, name)
    assert issubclass(*classes)
    for method in ("__init__", "forward"):
        signatures = (inspect.signature(getattr(c, method)).parameters.values() for c in classes)
        ours, theirs = (
            [(p.name, p.default) for p in each if p.kind != p.KEYWORD_ONLY] for each in signatures
        )
        assert ours == theirs
    layers = [(torch.manual_seed(1), c(*LAYERS[name][0]))[1] for c in classes]
    assert repr(layers[0]) == repr(layers[1])
    assert list(layers[0].state_dict()) == list(layers[1].state_dict())
    torch.testing.assert_close(*(layer.state_dict() for layer in layers), rtol=0, atol=0)


@every_option
@both_paths
@pytest.mark.parametrize("form", [*FORMATS[2:], "edges", "learned weights", "reverse flow"])
def test_values_and_gradients_on_a_weighted_directed_graph(name, options, fuse, form):
    if options.get("normalization") == "rw" or (name == "ChebConv" and form in FORMATS[2:]):
        pytest.skip("PyG transposes it, or takes no matrix")
    if name == "ARMAConv" and form in ("coalesced COO", "CSR"):
        pytest.skip("PyG cannot multiply its stacks by a torch matrix")
    if form == "reverse flow" and name != "LabelPropagation":
        options = {**options, "flow": "target_to_source"}
    index, weight = remove_self_loops(*coalesce(*messy(6, 30, symmetric=False)[:2]))
    sample, results = Sample(index, weight.requires_grad_(form == "learned weights"), 5), []
    x = sample.features().requires_grad_()
    for module in (nn, pyg):
        layer = build(module, name, **options)
        if module is nn and name == "APPNP" and "dropout" in options:  # only that has PyG's masks
            layer = convert(build(pyg, name, **options))
        layer.fuse = fuse if module is nn else layer.fuse
        out = call(layer, x, *in_format(sample, form if form in FORMATS else "edges"))
        results.append(
            with_gradients(out, [x, *layer.parameters(), *[weight] * weight.requires_grad])
        )
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", FIRST_ORDER)
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "std"])
@pytest.mark.parametrize("form", ["edges", "EdgeIndex", "Graph", *FORMATS[3:]])
@pytest.mark.parametrize("sizes", [(6, 2), (2, 6), (4, 4)])
@pytest.mark.parametrize("with_targets", [False, True])
def test_bipartite_graphs(name, aggr, form, sizes, with_targets):
    index = coalesce(torch.stack([torch.randint(size, (9,)) for size in sizes]))
    matrix = torch.sparse_coo_tensor(index.flip(0), torch.rand(index.size(1)).double(), sizes[::-1])
    graph = {
        "EdgeIndex": lambda: EdgeIndex(index, sparse_size=sizes),
        "CSR": matrix.to_sparse_csr,
        "SparseTensor": lambda: SparseTensor.from_torch_sparse_coo_tensor(matrix.coalesce()),
    }.get(form, lambda: index)()
    x = [torch.randn(size, 3, dtype=torch.float64, requires_grad=True) for size in sizes]
    pair, results = (x[0], x[1] if with_targets else None), []
    for module in (nn, pyg):
        layer = build(module, name, aggr=aggr)
        given = Graph(index) if module is nn and form == "Graph" else graph
        out = layer(pair, given, size=None if with_targets else sizes)
        results.append(with_gradients(out, [*x, *layer.parameters()]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_a_bipartite_layer_compiles_and_exports(name):
    torch.compiler.reset()
    layer, index = build(nn, name), torch.tensor([[0, 4, 2, 4], [1, 0, 1, 2]])
    inputs = (torch.randn(5, 3).double(), torch.randn(3, 3).double()), index
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for module in (compiled, torch.export.export(layer, inputs).module()):
        assert_close(module(*inputs), build(pyg, name)(*inputs))


@both_paths
def test_mistakes_with_two_sets_of_nodes_are_named(fuse):
    layer, x, y = nn.SAGEConv(3, 2), torch.ones(5, 3), torch.ones(2, 3)
    layer.fuse, index = fuse, torch.tensor([[4], [1]])
    with pytest.raises(ValueError, match="row 0 runs from 4 to 4, but that side has 2"):
        layer((y, x), index)
    with pytest.raises(ValueError, match="targets is 5 by 'x', None by the graph and 2 by 'size'"):
        layer(x, index, size=(5, 2))
    with pytest.raises(ValueError, match="in_channels=1"):
        layer((x, y[:, :1]), index)
    with pytest.raises(ValueError, match="flip"):
        nn.GINConv(Tanh(), flow="target_to_source")((x, y), index)


@pytest.mark.parametrize("aggr", ["lstm", ["mean", "max"], pyg.SoftmaxAggregation(learn=True)])
@pytest.mark.parametrize("size", [3, -1])
def test_other_aggregations_and_lazy_sizes(aggr, size):
    x, outputs = torch.randn(3, 3), []
    for module in (nn, pyg):
        torch.manual_seed(0)
        outputs.append(module.SAGEConv(3 if aggr == "lstm" else size, 2, aggr)(x, PATH.flip(0)))
    assert_close(*outputs, 1e-6)


@pytest.mark.parametrize("name", ["GCNConv", "LGConv", "GCN2Conv"])
@pytest.mark.parametrize("rows", [2, 8])
@both_paths
def test_a_normalised_adjacency_may_be_rectangular(name, rows, fuse):
    x = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    adj_t, results = torch.randn(rows, 6).double().relu().to_sparse_csr(), []
    for module in (nn, pyg):
        layer = build(module, name, normalize=False)
        layer.fuse = fuse or module is pyg
        results.append(with_gradients(call(layer, x, adj_t), [x, *layer.parameters()]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["APPNP", "SSGConv", "GCN2Conv"])
def test_a_learned_alpha(name):
    x, results = torch.randn(3, 3).double(), []
    for module in (nn, pyg):
        layer = build(module, name)
        layer.alpha = torch.nn.Parameter(torch.tensor(0.3).double())
        results.append(with_gradients(call(layer, x, PATH), list(layer.parameters())))
    torch.testing.assert_close(*results)


def test_many_hops_stay_in_the_type_of_the_features(monkeypatch):
    monkeypatch.setattr("pyg_spectral.evaluate.precision._estimate", None)
    x, index = torch.randn(7, 3), messy(symmetric=False).edge_index
    assert_close(*(m.APPNP(200, 0.01)(x, index) for m in (nn, pyg)), 1e-5)


@pytest.mark.parametrize("mask", [None, torch.tensor([0, 2]), torch.tensor([True, False, True])])
@pytest.mark.parametrize(
    "y", [torch.tensor([0, 2, 1]), torch.tensor([[1], [0], [1]]), torch.eye(3).long()]
)
def test_label_propagation_of_classes(y, mask):
    before = y.clone()
    assert_close(*(m.LabelPropagation(3, 0.9)(y, PATH, mask) for m in (nn, pyg)), 1e-6)
    assert torch.equal(y, before)


@pytest.mark.parametrize("name", ["SGConv", "SSGConv"])
def test_cached_features_are_reused_and_never_stale(name, monkeypatch):
    runs, real = [], apply.apply
    monkeypatch.setattr(
        "pyg_spectral.nn.base.smoothing_layer.apply", lambda *a: runs.append(1) or real(*a)
    )
    layer, plain = build(nn, name, cached=True), build(pyg, name)
    x, index = torch.randn(6000, 3).double(), PATH.clone()
    with torch.inference_mode():
        layer(x, index)
    edits = [
        (lambda: None, 1),
        (lambda: x.numpy().__setitem__((-1, -1), 5), 2),
        (lambda: index.data.add_(1), 3),
        (lambda: [setattr(m, "K", 1) for m in (layer, plain)], 4),
        (lambda: x.requires_grad_(), 5),
    ]
    for edit, count in edits:
        edit()
        inputs = [[*m.parameters(), *[x] * x.requires_grad] for m in (layer, plain)]
        results = [
            with_gradients(m(x, index), i) for m, i in zip((layer, plain), inputs, strict=True)
        ]
        torch.testing.assert_close(*results)
        assert len(runs) == count


TRIANGLE = torch.ones(3, 3).nonzero().T


@pytest.mark.parametrize("name", ["GCNConv", "APPNP", "GCN2Conv", "SGConv", "SSGConv"])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("warm", [False, True])
@both_paths
def test_a_converted_cached_layer_refuses_another_graph(name, form, warm, fuse):
    layer, x = build(pyg, name, cached=True), torch.randn(3, 3).double()
    first, second = (Sample(index, None, 3) for index in (PATH, remove_self_loops(TRIANGLE)[0]))
    expected = call(layer if warm else copy.deepcopy(layer), x, *in_format(first, form))
    convert(layer).fuse = fuse
    for _ in range(0 if warm else 2):
        assert_close(call(layer, x, *in_format(first, form)), expected)
    for twin in (layer, pickle.loads(pickle.dumps(layer))):
        with pytest.raises(ValueError, match="cached=True.*first call.*strict=False"):
            call(twin, x, *in_format(second, form))
        assert_close(call(twin, x, PATH.flip(1)), expected)
    if "SGConv" in name:
        with pytest.raises(ValueError, match="features and graph of its first call"):
            call(layer, x + 1, PATH)
    layer.reset_parameters()
    call(layer, x, *in_format(second, form))
    call(convert(layer, strict=False), x, PATH)


def test_compiled_layers_are_strict_too():
    torch.compiler.reset()
    layer, x, weight = convert(pyg.GCNConv(3, 2, cached=True)), torch.ones(3, 3), torch.ones(4)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(compiled(x, PATH, weight), compiled(x, PATH.flip(1), weight), 1e-6)
    with pytest.raises(RuntimeError, match="cached=True"):
        compiled(x, PATH, weight.cumsum(0))


def test_a_converted_layer_raises_where_pyg_overflows_or_errs():
    x, loops = torch.ones(3, 3), add_self_loops(PATH)[0].flip(1)
    with pytest.raises(ValueError, match="NaN.*strict=False"):
        convert(pyg.ChebConv(3, 2, 2, None))(x, PATH[:, :0])
    with pytest.raises(ValueError, match="negative degree"):
        convert(pyg.GCNConv(3, 2))(x, PATH, torch.full((4,), -2.0))
    with pytest.raises(ValueError, match="float16"):
        convert(pyg.GCNConv(3, 2)).half()(x.half(), PATH, torch.full((4,), 4e4).half())
    with pytest.raises(ValueError, match="wrong edges"):
        set_masks(layer := convert(pyg.GCNConv(3, 2)), torch.randn(7), loops)
        layer(x, loops)


def test_a_converted_layer_is_explained_as_pygs_is():
    index, x = torch.cat([PATH, torch.zeros(2, 1).long()], 1), torch.randn(3, 3).double()
    layers, mask = (build(pyg, "GCNConv"), convert(build(pyg, "GCNConv"))), torch.randn(5)
    for layer in layers:
        set_masks(layer, mask.double(), index)
    assert_close(*(layer(x, index) for layer in layers))


def test_a_cached_layer_takes_one_sample_after_another():
    layer, x = pyg.GCNConv(3, 2, improved=True, cached=True), torch.randn(3, 3)
    whole = copy.deepcopy(layer)(x, PATH)
    convert(layer)
    for node in (0, 1):
        sample = Graph(PATH[:, PATH[1] == node], degree=degree(PATH[1]))
        assert_close(layer(x, sample)[node], whole[node], 1e-6)


def test_sums_and_means_of_a_sample_are_not_rescaled():
    x, sample = torch.randn(3, 3).double(), Graph(PATH[:, :1], degree=degree(PATH[1]))
    for name in FIRST_ORDER:
        assert_close(build(nn, name)(x, sample), build(pyg, name)(x, PATH[:, :1]))


def test_a_subclass_may_call_propagate_and_read_the_targets():
    def own(base):
        class Own(base):
            def message(self, x_i, x_j):
                return x_j - x_i

        torch.manual_seed(0)
        return Own(3, 2)

    pair, index = (torch.randn(5, 3), torch.randn(2, 3)), torch.tensor([[4, 2], [1, 1]])
    layers, matrix = (own(nn.SAGEConv), own(pyg.SAGEConv)), torch.rand(2, 5).to_sparse_csr()
    assert_close(*(layer(pair, index) for layer in layers), 1e-6)
    assert_close(*(layer.propagate(matrix, x=pair) for layer in layers), 1e-6)
    assert_close(*(m.SAGEConv(3, 2).propagate(index, x=pair) for m in (nn, pyg)), 1e-6)


def test_a_hook_cannot_spoil_cached_features():
    x, (layer, hooked) = torch.randn(3, 3), (nn.SGConv(3, 2, 2, cached=True) for _ in range(2))
    expected = layer(x, PATH)
    hooked.lin.register_forward_pre_hook(lambda _, inputs: inputs[0].zero_())
    hooked(x, PATH)
    assert_close(layer(x, PATH), expected)


def test_cached_features_are_held_to_the_very_first():
    layer, x = convert(pyg.SGConv(3, 2, cached=True)), torch.randn(3, 3)
    with pytest.raises(ValueError, match="first call"):
        for step in range(100):
            layer(x * (1 + 5e-5) ** step, PATH)
    with pytest.raises(ValueError, match="first call"):
        layer(x.index_fill(0, torch.tensor(0), torch.nan), PATH)
    with pytest.raises(ValueError, match="no gradient"):
        layer(x.requires_grad_(), PATH)
    convert(layer, strict=False)(x, PATH)
    with pytest.raises(ValueError, match="no gradient"):
        convert(layer)(x, PATH)


def test_the_default_lambda_max_under_negative_weights():
    index = remove_self_loops(torch.ones(4, 4).nonzero().T)[0]
    weight, x = torch.where(index.diff(dim=0)[0] % 2 == 0, -3.0, 2.0), torch.randn(4, 3)
    theirs = pyg.ChebConv(3, 2, 3, "rw")
    layer = convert(copy.deepcopy(theirs))
    for given in ({"lambda_max": 2.0}, {}):
        assert_close(layer(x, index, weight, **given), theirs(x, index, weight, **given), 1e-5)


def test_targets_may_have_further_axes():
    inputs = (torch.randn(7, 3).double(), torch.randn(2, 30, 3).double()), PATH
    assert_close(*(build(module, "SAGEConv")(*inputs) for module in (nn, pyg)))


@every_option
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_pygs_type(name, options, dtype):
    x, layers = (
        torch.randn(3, 3, dtype=dtype),
        [build(m, name, **options).float() for m in (nn, pyg)],
    )
    with torch.autocast("cpu"):
        ours, theirs = (call(layer.eval(), x, PATH) for layer in layers)
    assert ours.dtype == (dtype if name == "LabelPropagation" else theirs.dtype)  # float32 weights
    assert options.get("normalization") == "rw" or (ours - theirs).abs().max() < 0.2


@pytest.mark.parametrize("name", ["GCNConv", "SGConv"])
def test_pygs_cache_outlasts_its_option(name):
    layer, x = convert(build(pyg, name, cached=True)), torch.randn(3, 3).double()
    layer(x, PATH)
    layer.cached = False
    with pytest.raises(ValueError, match="first call"):
        layer(x, TRIANGLE)


def test_gin_takes_integers_and_says_that_it_takes_no_weights():
    x = torch.eye(3).long()
    assert_close(*(module.GINConv(Tanh())(x, PATH) for module in (nn, pyg)), 1e-6)
    with pytest.raises(TypeError, match="only GraphConv takes edge weights"):
        nn.GINConv(Tanh())(x, PATH, torch.ones(4))
