"""What one call prepares, the next may reuse: never stale, and never kept too long."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from pyg_spectral import Graph
from pyg_spectral.graph import reuse
from pyg_spectral.graph.prepare import prepare
from pyg_spectral.graph.specs import Laplacian
from pyg_spectral.nn import ChebConv, GCNConv

import oracle
from cases import (
    LAYERS,
    VARIANTS,
    assert_close,
    every_case,
    every_edge_layer,
    every_layer,
    every_weighted_layer,
)
from graphs import index_formats, matrix_formats, messy

ROUTES = st.sampled_from([lambda t: t, lambda t: t.data, lambda t: t.numpy()])


class EditsBetweenCalls(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        names = "GCNConv", "ChebConv", "PolyConv", "FilterProp", "APPNP", "TAGConv", "GraphConv"
        self.layers = [LAYERS[name].layer() for name in names] + [VARIANTS["SGConv cached"].layer()]
        self.x = torch.randn(9, 3, dtype=torch.float64)
        self.index, self.weight, self.n = messy(symmetric=False)
        self.matrix = torch.sparse_coo_tensor(self.index.flip(0), self.weight.clone(), (7, 7))

    @rule(route=ROUTES, side=st.integers(0, 1), edge=st.integers(0, 11), node=st.integers(0, 6))
    def rewire(self, route, side, edge, node):
        route(self.index)[side, edge] = node
        route(self.matrix._indices())[side, edge] = node
        self.check()

    @rule(route=ROUTES, edge=st.integers(0, 11), weight=st.sampled_from([0.0, 0.5, 2.0]))
    def reweigh(self, route, edge, weight):
        route(self.weight)[edge] = weight
        route(self.matrix._values())[edge] = weight
        self.check()

    @rule(route=ROUTES, node=st.integers(0, 6))
    def change_a_feature(self, route, node):
        route(self.x)[node, 0] += 1
        self.check()

    @rule(n=st.integers(7, 9))
    def resize(self, n):
        self.n = n
        self.check()

    @rule()
    def change_options(self):
        gcn, cheb, poly, *_ = self.layers
        gcn.improved = not gcn.improved
        cheb.normalization = "rw" if cheb.normalization == "sym" else "sym"
        poly.self_loops = None if poly.self_loops else 1.0
        self.check()

    def check(self):
        x = self.x[: self.n]
        stored = self.matrix._indices().flip(0), self.matrix._values()
        for layer in self.layers:
            for weight in (None, self.weight):
                assert_close(
                    layer(x, self.index, weight), oracle.output(layer, x, self.index, weight)
                )
            assert_close(layer(x[:7], self.matrix), oracle.output(layer, x[:7], *stored))


EditsBetweenCalls.TestCase.settings = settings(max_examples=8, stateful_step_count=10)
TestEditsBetweenCalls = EditsBetweenCalls.TestCase


def prepared_matrix(graph, sample):
    index, weight = (*graph, None)[:2]
    return prepare(index, weight, sample.n, Laplacian()).matrix(torch.float32)


@pytest.mark.parametrize("name", ["int64", "int32", "EdgeIndex", "Graph", "COO", "CSR", "CSC"])
def test_an_operator_is_shared_and_dies_with_its_graph(name):
    sample = messy()
    graph = copy.deepcopy(index_formats(sample)).get(name) or matrix_formats(sample)[name]
    matrix = weakref.ref(prepared_matrix(graph, sample))
    assert prepared_matrix(graph, sample) is matrix()
    gc.disable()  # freed at once, and not by some later collection
    try:
        del graph
        assert matrix() is None
    finally:
        gc.enable()


def test_an_operator_dies_with_its_weights():
    sample = messy()
    weight = sample.edge_weight.clone()
    matrix = weakref.ref(prepared_matrix((sample.edge_index, weight), sample))
    del weight
    assert matrix() is None


@every_edge_layer
def test_views_of_one_storage_are_different_graphs(case):
    layer, sample = case.layer(), case.sample()
    x = sample.features()
    for count in (12, 5, 12, 0):
        view = sample.edge_index[:, :count]
        assert_close(layer(x, view), oracle.output(layer, x, view))


@every_weighted_layer
def test_edits_reach_neither_a_graph_nor_a_pending_backward(case):
    layer, sample = case.layer(), case.sample()
    x, graph = sample.features().requires_grad_(), Graph(*sample)
    expected, out = oracle.output(layer, x, *sample[:2]), layer(x, *sample[:2])
    sample.edge_index.data.fill_(10**6)
    sample.edge_weight.zero_()
    assert_close(layer(x, graph), expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (out, expected)))


def test_memory_is_flat_over_ten_thousand_graphs():
    model = GCNConv(4, 4, cached=True)
    x, process = torch.randn(50, 4), psutil.Process()

    def resident_after(count):
        for _ in range(count):
            model(x, torch.randint(50, (2, 400))).sum().backward()
        return process.memory_info().rss

    before = resident_after(500)
    # Keeping each graph would add over 100 MB.
    assert resident_after(10_000) - before < 10e6


def test_a_new_lambda_max_at_each_call_does_not_pile_up():
    layer, sample = ChebConv(3, 2, 2).double(), messy(weighted=False)
    for step in range(40):
        layer(sample.features(), sample.edge_index, lambda_max=2 + step / 100)
    prepared = reuse.find(sample.edge_index, None, (7, 7), sample.edge_index, None)
    assert [0 < len(matrix.kept) <= 16 for matrix in prepared.kept.values()] == [True]


@every_case
def test_copies_carry_no_graph(case):
    layer, sample = case.layer(), case.sample()
    x, graph, size = sample.features(), case.graph(sample), len(pickle.dumps(layer))
    expected = layer(x, *graph)
    assert len(pickle.dumps(layer)) < size + 100
    if not case.takes_basis:
        graph = (Graph(*sample),)
    for duplicate in (copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))):
        assert_close(duplicate(layer)(x, *duplicate(graph)), expected)


@every_layer
def test_threads_share_a_layer_and_its_graphs(case):
    layer, barrier = case.layer(3, 3), threading.Barrier(4)
    samples = [case.sample(seed=seed) for seed in range(12)]
    graphs = [case.graph(sample) for sample in samples]

    def work(x):
        results = []
        for graph in graphs:
            barrier.wait(timeout=60)
            out = layer(x, *graph)
            results.append((out, *torch.autograd.grad(out.square().sum(), x)))
        return results

    inputs = [samples[0].features().requires_grad_() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(inputs, pool.map(work, inputs), strict=True):
            for sample, (out, grad) in zip(samples, results, strict=True):
                expected = oracle.output(layer, x, *sample[:2])
                assert_close(out, expected)
                assert_close(grad, torch.autograd.grad(expected.square().sum(), x)[0])


def test_many_views_of_one_storage_are_each_prepared_once():
    views, sample = list(torch.randint(7, (40, 2, 9))), messy()
    matrices = [prepared_matrix((view,), sample) for view in views]
    assert all(prepared_matrix((v,), sample) is m for v, m in zip(views, matrices, strict=True))
    whole = torch.randint(7, (2, 500))
    kept = [weakref.ref(prepared_matrix((whole[:, :k],), sample)) for k in range(400, 500)]
    assert sum(matrix() is not None for matrix in kept) < 12


@every_weighted_layer
def test_an_edit_does_not_reach_the_gradient_of_learned_weights(case):
    layer, sample = case.layer(), case.sample()
    x, weight = sample.features(), sample.edge_weight.requires_grad_()
    outs = layer(x, *sample[:2]), oracle.output(layer, x, *sample[:2])
    sample.edge_index.data.copy_(sample.edge_index.flip(1))
    assert_close(*(torch.autograd.grad(y.square().sum(), weight)[0] for y in outs))
