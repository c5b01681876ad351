"""The layers inside PyG's own containers, loaders, explainers and hooks."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.loader import DataLoader
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.utils import add_self_loops, dropout_edge, remove_self_loops

from pyg_spectral import Eigenbasis, normalize
from pyg_spectral.nn import FourierConv, GCNConv, StableChebConv
from pyg_spectral.transforms import AddEigenbasis

import oracle
from cases import LAYERS, assert_close, every_edge_layer, every_layer, over
from graphs import PATH, here, messy


@over(LAYERS, having="homogeneous")
def test_the_fused_path_is_the_default(case, monkeypatch):
    layer, sample = case.layer(), case.sample()
    monkeypatch.setattr(type(layer), "_along_nodes", lambda *_: pytest.fail("built messages"))
    layer.register_message_and_aggregate_forward_pre_hook(lambda _, a: (a[0], {"x": 2 * a[1]["x"]}))
    layer.register_message_and_aggregate_forward_hook(lambda _, args, out: 3 * out)
    x = sample.features()
    assert isinstance(layer, pyg.MessagePassing)
    assert_close(layer(x, *case.graph(sample)), oracle.output(layer, 6 * x, *sample[:2]))


@over({name: case for name, case in LAYERS.items() if not case.homogeneous})
def test_the_fused_path_is_the_default_and_hooks_see_its_hops(case, monkeypatch):
    layer, sample = case.layer(), case.sample()
    x, graph = sample.features(), case.graph(sample)
    with layer.register_aggregate_forward_hook(lambda _, args, out: 6 * out):
        expected = layer(x, *graph)
    monkeypatch.setattr(layer.aggr_module, "reduce", lambda *_, **__: pytest.fail("built messages"))
    assert_close(layer(x, *graph), oracle.output(layer, x, *graph))
    layer.register_message_and_aggregate_forward_pre_hook(lambda _, a: (a[0], {"x": 2 * a[1]["x"]}))
    layer.register_message_and_aggregate_forward_hook(lambda _, args, out: 3 * out)
    assert_close(layer(x, *graph), expected)


@over({name: case for name, case in LAYERS.items() if not case.homogeneous})
@pytest.mark.parametrize("replaced", [False, True])
def test_a_changed_linear_map_is_as_one_with_other_parameters(case, replaced):
    layer, sample = case.layer(3, 3), case.sample()
    x, doubled = sample.features(), copy.deepcopy(layer)
    for lin, twin in zip(layer.modules(), doubled.modules(), strict=True):
        if isinstance(lin, pyg.Linear):
            twin.load_state_dict({name: 2 * value for name, value in lin.state_dict().items()})
            if replaced:
                lin.forward = twin.forward
            else:
                lin.register_forward_hook(lambda _, args, out: 2 * out)
    assert_close(layer(x, *sample[:2]), oracle.output(doubled, x, *sample[:2]))


@every_layer
@pytest.mark.parametrize("stage", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("when", ["forward_pre", "forward"])
def test_hooks_see_every_hop(case, stage, when):
    layer, sample, calls = case.layer(), case.sample(), []
    x, graph = sample.features(), case.graph(sample)
    expected = layer(x, *graph)
    handle = getattr(layer, f"register_{stage}_{when}_hook")(lambda *_: calls.append(1))
    assert_close(layer(x, *graph), expected)
    handle.remove()
    layer(x, *graph)
    assert len(calls) == (layer.num_hops or 2)


@every_layer
def test_decomposed_layers(case):
    layer, sample = case.layer(4, 4, decomposed_layers=2), case.sample()
    widths, x = [], sample.features(channels=4)
    assert_close(layer(x, *case.graph(sample)), oracle.output(layer, x, *sample[:2]))
    layer.register_message_forward_hook(lambda _, args, out: widths.append(out.size(-1)))
    layer(x, *case.graph(sample))
    assert set(widths) == {2}


@every_layer
def test_lazy_size(case):
    if isinstance(case.layer(), pyg.GCN2Conv | StableChebConv):
        pytest.skip("has no lazy size")
    layer, sample = case.layer(-1, 2), case.sample()
    x = sample.features(channels=5)
    assert_close(layer(x, *case.graph(sample)), oracle.output(layer, x, *sample[:2]))
    fresh = case.layer(-1, 2)
    if isinstance(fresh, pyg.ARMAConv):  # PyG's loads nothing before its first call
        fresh(x, *case.graph(sample))
    fresh.load_state_dict(layer.state_dict())
    assert_close(fresh(x, *case.graph(sample)), layer(x, *case.graph(sample)))


@over(LAYERS, having="homogeneous")
def test_hooks_on_the_linear_maps_are_honoured(case):
    layer, sample = case.layer(3, 5), case.sample()
    x = sample.features()
    expected = oracle.output(layer, 2 * x if hasattr(layer, "bias") else x, *sample[:2])
    for lin in (m for m in layer.modules() if isinstance(m, pyg.Linear)):
        lin.register_forward_hook(lambda _, args, out: 2 * out)
    assert_close(layer(x, *case.graph(sample)), expected)


@every_layer
@pytest.mark.parametrize("method", [None, "message", "aggregate", "update", "propagate"])
def test_subclass_of_the_same_name(case, method):
    layer, sample, calls = case.layer(), case.sample(), []
    base, x = type(layer), sample.features()

    def override(self, *args, **kwargs):
        calls.append(method)
        return getattr(base, method)(self, *args, **kwargs)

    parent = type(base.__name__, (base,), {method: override} if method else {})
    layer.__class__ = type(base.__name__, (parent,), {})
    assert_close(layer(x, *case.graph(sample)), oracle.output(layer, x, *sample[:2]))
    assert bool(calls) == (method is not None)


@over(LAYERS, having="homogeneous")
def test_a_replaced_forward_of_a_linear_map_is_honoured(case):
    layer, sample = case.layer(3, 3), case.sample()
    x = sample.features().requires_grad_()
    expected = oracle.output(layer, 2 * x if hasattr(layer, "bias") else x, *sample[:2])
    for lin in (m for m in layer.modules() if isinstance(m, pyg.Linear)):
        lin.forward = lambda x, lin=lin: 2 * x @ lin.weight.T
    assert_close(layer(x, *case.graph(sample)), expected)


@every_edge_layer
def test_dir_gnn_conv(case):
    layer, sample = case.layer(), case.sample()
    if not hasattr(layer, "in_channels") or hasattr(layer, "root_weight"):
        pytest.skip("DirGNNConv needs the sizes, and overwrites root_weight")
    model, x = pyg.DirGNNConv(layer, root_weight=False), sample.features()
    forwards = oracle.output(model.conv_in, x, sample.edge_index)
    backwards = oracle.output(model.conv_out, x, sample.edge_index.flip(0))
    assert_close(model(x, sample.edge_index), (forwards + backwards) / 2)


def test_a_subclass_may_call_propagate_as_in_pyg():
    class Own(GCNConv):
        def forward(self, x, graph, weight=None):
            return self.propagate(graph, x=x, edge_weight=weight)

    x, (index, weight) = torch.randn(3, 2), normalize(here(PATH), laplacian=False)
    matrix = torch.sparse_coo_tensor(index.flip(0), weight).to_sparse_csr()
    assert_close(Own(2, 2)(x, index, weight), matrix @ x, 1e-6)
    assert_close(Own(2, 2)(x, matrix), matrix @ x, 1e-6)


@every_layer
def test_sequential_and_a_loader_with_workers(case):
    class Graphs(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, number):
            sample = messy(n=4 + number, seed=number)
            data = Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight)
            return AddEigenbasis()(data)

    arguments = "x, basis" if case.takes_basis else "x, edge_index, edge_weight"
    layer = case.layer()
    model = pyg.Sequential(arguments, [(layer, f"{arguments} -> x"), torch.nn.Tanh()])
    with torch.device("cpu"):  # a forked worker cannot use CUDA
        batches = list(DataLoader(Graphs(), 3, num_workers=2, multiprocessing_context="fork"))
    for batch in (batch.to(torch.get_default_device()) for batch in batches):
        edges = batch.edge_index, batch.edge_weight
        out = model(batch.x, *([Eigenbasis.from_data(batch)] if case.takes_basis else edges))
        each = [
            oracle.output(layer, g.x, g.edge_index, g.edge_weight) for g in batch.to_data_list()
        ]
        assert_close(out, torch.cat(each).tanh())


def stack_of(case, **options):
    class Stack(BasicGNN):
        supports_edge_weight, supports_edge_attr = True, False

        def init_conv(self, in_channels, out_channels):
            layer = case.layer(in_channels, out_channels, **options)
            return case.layer(3, 1, **options) if isinstance(layer, pyg.MixHopConv) else layer

    return Stack(3, 3, 2, act="tanh")


@every_edge_layer
def test_basic_gnn_with_dropped_edges(case):
    model, sample = stack_of(case), case.sample()
    x = sample.features()
    for _ in range(3):
        index, kept = dropout_edge(sample.edge_index, 0.4)
        graph = index, sample.edge_weight[kept] if case.takes_weights else None
        hidden = oracle.output(model.convs[0], x, *graph).tanh()
        assert_close(model(x, *graph), oracle.output(model.convs[1], hidden, *graph))


class One(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


METADATA = ["v"], [("v", "a", "v"), ("v", "b", "v")]


def relations():
    return {kind: messy(seed=seed).edge_index for seed, kind in enumerate(METADATA[1])}


@every_edge_layer
def test_to_hetero(case):
    model, x = pyg.to_hetero(One(case.layer()), METADATA), messy().features()
    each = [oracle.output(model.conv["__".join(k)], x, index) for k, index in relations().items()]
    assert_close(model({"v": x}, relations())["v"], sum(each))


def test_to_hetero_with_bases():
    outputs, x = [], torch.randn(7, 3)
    for layer in (pyg.GCNConv, GCNConv):
        torch.manual_seed(0)
        model = pyg.to_hetero_with_bases(One(layer(3, 2, add_self_loops=False)), METADATA, 2)
        outputs.append(model({"v": x}, relations())["v"])
    assert_close(*outputs, 1e-6)


@every_edge_layer
def test_gnn_explainer(case):
    model, sample = stack_of(case).float(), case.sample()
    x = sample.features(dtype=torch.float32)
    expected = model(x, sample.edge_index)
    explainer = Explainer(
        model,
        GNNExplainer(epochs=3),
        explanation_type="model",
        model_config={"mode": "regression", "task_level": "node"},
        node_mask_type="attributes",
        edge_mask_type="object",
    )
    explanation = explainer(
        x, sample.edge_index, index=int(remove_self_loops(sample.edge_index)[0][1, 0])
    )
    assert explanation.validate() and explanation.edge_mask.max() > 0
    assert model.convs[0]._fuses()
    assert_close(model(x, sample.edge_index), expected)


@every_edge_layer
def test_the_mask_hits_the_edge_meant_when_every_node_has_a_loop(case):
    layer, x = case.layer(), torch.randn(3, 3, dtype=torch.float64)
    index = add_self_loops(here(PATH))[0].flip(1)  # loops first
    mask = (index[1] != 2) | (index[0] == 2)  # hides the one edge into node 2
    set_masks(layer, mask.double(), index, apply_sigmoid=False)
    jacobian = torch.autograd.functional.jacobian(lambda x: layer(x, index), x).abs().sum((1, 3))
    assert jacobian[2, :2].sum() == 0 and (jacobian[:2, :2] > 0).all() and jacobian[1:, 2].all()


@pytest.mark.parametrize(
    ("name", "options"), [("GCNConv", {}), ("GCNConv", {"add_self_loops": False}), ("ChebConv", {})]
)
@pytest.mark.parametrize("model_adds_loops", [False, True])
def test_masks_agree_with_pyg(name, options, model_adds_loops, twins):
    sample = messy(symmetric=False)
    index = remove_self_loops(sample.edge_index)[0]
    x, mask = sample.features(), torch.randn(index.size(1), dtype=torch.float64)
    layers = twins(name, **options)
    for layer in layers:
        set_masks(layer, mask, index)
    given = add_self_loops(index, num_nodes=sample.n)[0] if model_adds_loops else index
    assert_close(*(layer(x, given) for layer in layers))
    clear_masks(layers[0])
    assert_close(layers[0](x, index), oracle.output(layers[0], x, index))


def test_masking_a_given_loop_hides_its_message():
    layer, index = GCNConv(1, 1, bias=False), torch.tensor([[0, 1], [0, 1]])
    set_masks(layer, torch.tensor([0.0, 1.0]), index, apply_sigmoid=False)
    assert (layer(torch.ones(2, 1), index) == 0).flatten().tolist() == [True, False]


@every_layer
def test_explaining_leaves_fourier_conv_alone(case):
    layer, sample = case.layer(), case.sample()
    x, graph = sample.features(), case.graph(sample)
    before = layer(x, *graph)
    set_masks(layer, torch.zeros(sample.edge_index.size(1)), sample.edge_index)
    assert torch.allclose(layer(x, *graph), before) == isinstance(layer, FourierConv)


@every_layer
def test_reset_parameters(case):
    layer = case.layer()
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    layer.reset_parameters()
    other = case.make(3, 2).state_dict()
    for name, value in case.make(3, 2).state_dict().items():
        found = layer.state_dict()[name]
        if not torch.equal(value, other[name]):  # drawn anew, within Glorot's range
            fans = sum(found.shape[-2:])
            assert (found != before[name]).all() and found.abs().max() <= (6 / fans) ** 0.5
        else:
            assert_close(found, value, 1e-6)
