"""Compiled, exported, traced and scripted layers, on a graph other than the first."""

import io

import onnxruntime
import pytest
import torch
from torch.export import Dim
from torch_geometric.nn import Sequential
from torch_geometric.nn.fx import symbolic_trace

from pyg_spectral import Graph
from pyg_spectral.nn import ChebConv, GCNConv

from cases import (
    LAYERS,
    VARIANTS,
    assert_close,
    every_case,
    every_edge_layer,
    every_layer,
    every_weighted_layer,
    over,
    skip_device_assertion,
)
from graphs import index_formats, matrix_formats, messy

# An export takes seconds, so it runs on each layer and on each way to a filter's coefficients.
EXPORTED = LAYERS | {
    name: VARIANTS[name] for name in ("ChebConv unnormalised", "FilterConv Heat", "FilterConv Bank")
}
DROP_INS = {
    name: c for name, c in (LAYERS | VARIANTS).items() if name.startswith(("GCNConv", "Cheb"))
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def two_graphs(case):
    return case.sample(), case.sample(n=12, edges=20, seed=1)


def plain_inputs(case, sample):
    graph = case.graph(sample)
    graph = (
        (graph[0].mode_graph(),)
        if case.takes_basis
        else (graph[0], *[w.float() for w in graph[1:] if w is not None])
    )
    return sample.features(dtype=torch.float32), *graph


def assert_trains_alike(compiled, layer, x, *graph, inputs=()):
    results = []
    for module in (compiled, layer):
        out = module(x.requires_grad_(), *graph)
        results.append(
            (out, torch.autograd.grad(out.square().sum(), [x, *inputs, *layer.parameters()]))
        )
    torch.testing.assert_close(*results)


@every_case
def test_compiles_without_a_break(case):
    layer = case.layer(3, 3)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    first, second = two_graphs(case)
    assert_trains_alike(compiled, layer, first.features(), *case.graph(first))
    with torch.compiler.set_stance("default" if case.takes_basis else "fail_on_recompile"):
        assert_trains_alike(compiled, layer, second.features(), *case.graph(second))


@every_edge_layer
def test_a_compiled_layer_stays_on_the_kernels(case):
    layer, sample, seen = case.layer(), case.sample(), []
    record = torch.compile(layer, backend=lambda traced, _: seen.append(traced.code) or traced)
    record(sample.features(), *sample[:2])
    assert "pyg_spectral.find" in "".join(seen)


@every_edge_layer
def test_compiles_with_a_graph_and_with_learned_weights(case):
    layer, sample = case.layer(), case.sample()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_trains_alike(compiled, layer, sample.features(), Graph(*sample))
    if case.takes_weights:
        weight = sample.edge_weight.requires_grad_()
        assert_trains_alike(compiled, layer, sample.features(), *sample[:2], inputs=[weight])


@over({name: LAYERS[name] for name in ("GCNConv", "ChebConv")})
def test_compiles_the_message_path_and_edge_index_subclass(case):
    layer, sample = case.layer(), case.sample()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_trains_alike(compiled, layer, sample.features(), *index_formats(sample)["EdgeIndex"])
    layer.fuse = False
    assert_trains_alike(compiled, layer, sample.features(), *sample[:2])


def test_inductor_sees_edits_and_bad_indices():
    layers = [
        (LAYERS[name].layer(3, 3), "x, e, w -> x") for name in ("GCNConv", "ChebConv", "PolyConv")
    ]
    model, sample = Sequential("x, e, w", layers), messy()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for _ in range(2):
        assert_trains_alike(compiled, model, sample.features(), *sample[:2])
        sample.edge_index.data[0, 0] = sample.n - 1
    sample.edge_index[0, 0] = sample.n
    with pytest.raises(ValueError, match="does not exist"):
        compiled(sample.features().requires_grad_(), *sample[:2])


@over(EXPORTED)
def test_export_and_onnx(case):
    layer = case.layer(dtype=torch.float32).eval()
    first, second = (plain_inputs(case, sample) for sample in two_graphs(case))
    size = {0: Dim.DYNAMIC}
    shapes = [size, {1: Dim.DYNAMIC}, size][: len(first)]
    if case.takes_basis:
        shapes = [size, type(first[1])({1: Dim.DYNAMIC}, size, size, size, size)]
    program = torch.export.export(layer, first, dynamic_shapes=shapes)
    assert "pyg_spectral." not in str([node.target for node in program.graph.nodes])
    assert_close(program.module()(*second), layer(*second), 1e-5)

    model = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model)
    flat = [second[0], *(second[1] if case.takes_basis else second[1:])]
    feed = {spec.name: t.cpu().numpy() for spec, t in zip(session.get_inputs(), flat, strict=True)}
    assert_close(torch.tensor(session.run(None, feed)[0]), layer(*second), 1e-5)


@every_weighted_layer
def test_an_exported_layer_still_checks_its_graph(case):
    skip_device_assertion()
    layer, (x, index, weight) = case.layer(dtype=torch.float32), plain_inputs(case, case.sample())
    module = torch.export.export(layer, (x, index, weight)).module()
    with pytest.raises(RuntimeError, match="NaN"):
        module(x, index, weight * torch.nan)
    with pytest.raises(RuntimeError, match="does not exist"):
        module(x, -index, weight)


@every_case
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_trace(case):
    layer = case.layer(dtype=torch.float32)
    first, second = (plain_inputs(case, sample) for sample in two_graphs(case))
    layer(*first)
    traced = torch.jit.trace(layer, first, check_trace=False)
    assert_close(traced(*second), layer(*second), 1e-5)


@over(DROP_INS)
def test_script(case):
    layer, sample = case.layer(), case.sample()
    x, saved = sample.features(), io.BytesIO()
    torch.jit.save(torch.jit.script(layer), saved)
    saved.seek(0)
    scripted = torch.jit.load(saved)
    assert_trains_alike(torch.jit.script(layer), layer, x, *sample[:2])
    assert_close(scripted(x, sample.edge_index), layer(x, sample.edge_index))
    for name, graph in matrix_formats(sample).items():
        if "Graph" not in name:
            assert_close(torch.jit.script(layer)(x, *graph), layer(x, *graph))
    with pytest.raises(torch.jit.Error, match="does not exist"):
        scripted(x, sample.edge_index + sample.n)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(3, 4, flow="target_to_source"), ChebConv(4, 2, 3)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, lambda_max: torch.Tensor):
        return self.second(self.first(x, edge_index), edge_index, lambda_max=lambda_max)


def test_scripting_a_model_leaves_it_as_it_was():
    model, sample = Model(), messy(symmetric=False)
    inputs = sample.features(dtype=torch.float32), sample.edge_index, torch.tensor(1.7)
    assert_close(torch.jit.script(model)(*inputs), model(*inputs), 1e-5)
    assert type(model.first) is GCNConv and type(model.second) is ChebConv


@every_layer
def test_symbolic_fx_treats_a_layer_as_a_leaf(case):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = case.layer()

        def forward(self, x, graph):
            return self.conv(x, graph)

    model, sample = Wrapper(), case.sample()
    inputs = sample.features(), case.graph(sample)[0]
    assert_close(symbolic_trace(model)(*inputs), model(*inputs))
