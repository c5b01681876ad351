"""First and second derivatives, by autograd and by torch.func."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_spectral import Graph

import oracle
from cases import (
    assert_close,
    both_paths,
    every_case,
    every_edge_layer,
    every_layer,
    every_weighted_case,
    every_weighted_layer,
    gradcheck,
    gradgradcheck,
)
from graphs import index_formats, matrix_formats, messy


def check_both_orders(function, inputs):
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@every_case
@both_paths
@pytest.mark.parametrize("widths", [(3, 2), (2, 2), (2, 3)])
def test_features_and_parameters(case, fuse, widths):
    sample, layer = case.sample(), case.layer(*widths)
    layer.fuse, graph = fuse, case.graph(sample)
    names = [name for name, _ in layer.named_parameters()]

    def call(x, *parameters):
        return functional_call(layer, dict(zip(names, parameters, strict=True)), (x, *graph))

    x = sample.features(2, channels=widths[0]).requires_grad_()
    check_both_orders(call, (x, *layer.parameters()))
    # The backward that builds a graph is other code than the one that does not.
    inputs = x, *layer.parameters()
    plain, recorded = (
        torch.autograd.grad(layer(x, *graph).square().sum(), inputs, create_graph=create)
        for create in (False, True)
    )
    torch.testing.assert_close(plain, recorded)


@every_weighted_case
@both_paths
def test_edge_weights(case, fuse):
    sample, layer = case.sample(), case.layer()
    layer.fuse = fuse
    half = sample.edge_weight[: len(sample.edge_weight) // (1 + case.undirected)]

    def call(x, weight):
        return layer(x, sample.edge_index, weight.repeat(1 + case.undirected))

    check_both_orders(call, (sample.features().requires_grad_(), half.clone().requires_grad_()))


@every_weighted_layer
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("kernel", [None, "sparse"])
def test_edge_weights_on_a_graph(case, flow, kernel):
    sample, layer = case.sample(), case.layer(flow=flow)
    graph = Graph(sample.edge_index, num_nodes=sample.n, kernel=kernel)
    inputs = sample.features().requires_grad_(), sample.edge_weight.requires_grad_()
    check_both_orders(lambda x, weight: layer(x, graph, weight), inputs)


@every_edge_layer
@both_paths
@pytest.mark.parametrize("layout", ["coo", "coo to csr", "csr", "csc", "SparseTensor"])
def test_values_of_a_sparse_adjacency(case, fuse, layout):
    if layout == "SparseTensor" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    sample, layer = messy(symmetric=case.undirected), case.layer()
    layer.fuse, x, shape = fuse, sample.features(), (sample.n, sample.n)
    matrices = matrix_formats(sample)
    (csr,), (csc,) = matrices["CSR"], matrices["CSC"]
    target, source = sample.edge_index.flip(0)
    build, values = {
        "coo": (
            lambda w: torch.sparse_coo_tensor(torch.stack([target, source]), w, shape),
            sample.edge_weight,
        ),
        "coo to csr": (
            lambda w: (
                torch.sparse_coo_tensor(torch.stack([target, source]), w, shape)
                .coalesce()
                .to_sparse_csr()
            ),
            sample.edge_weight,
        ),
        "csr": (
            lambda w: torch.sparse_csr_tensor(csr.crow_indices(), csr.col_indices(), w, shape),
            csr.values(),
        ),
        "csc": (
            lambda w: torch.sparse_csc_tensor(csc.ccol_indices(), csc.row_indices(), w, shape),
            csc.values(),
        ),
        "SparseTensor": (
            lambda w: SparseTensor(target, None, source, w, shape),
            sample.edge_weight,
        ),
    }[layout]
    if layout == "SparseTensor" and not case.takes_weights:
        pytest.skip("ignores those values")
    check_both_orders(lambda w: layer(x, build(w)), (values.clone().requires_grad_(),))


@every_layer
def test_values_of_sparse_features(case):
    sample, layer = case.sample(), case.layer()
    graph, x = case.graph(sample), sample.features().relu().to_sparse()

    def call(values):
        return layer(torch.sparse_coo_tensor(x.indices(), values, x.shape), *graph)

    assert gradcheck(call, (x.values().clone().requires_grad_(),))


@every_case
def test_torch_func_in_the_features(case):
    sample, layer = case.sample(), case.layer()
    graph, x = case.graph(sample), sample.features(2)

    def call(x):
        return layer(x, *graph)

    assert_close(torch.func.vmap(call)(x), call(x))
    jacobian = torch.autograd.functional.jacobian(call, x[0], vectorize=True)
    assert_close(torch.func.jacrev(call)(x[0]), jacobian)
    assert_close(torch.func.jacfwd(call)(x[0]), jacobian)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(call(forward_ad.make_dual(x[0], x[1]))).tangent
    assert_close(tangent, torch.tensordot(jacobian, x[1]))


@every_weighted_layer
def test_torch_func_in_the_weights(case):
    sample, layer = case.sample(), case.layer()
    x, weights = sample.features(), torch.stack([sample.edge_weight, sample.edge_weight.flip(0)])
    for graph in (sample.edge_index, Graph(sample.edge_index, num_nodes=sample.n)):

        def loss(weight, graph=graph):
            return layer(x, graph, weight).square().sum()

        each = [torch.autograd.functional.jacobian(loss, weight) for weight in weights]
        assert_close(torch.func.vmap(torch.func.grad(loss))(weights), torch.stack(each))
        hessian = torch.autograd.functional.hessian(loss, weights[0])
        assert_close(torch.func.hessian(loss)(weights[0]), hessian)
    with pytest.raises(ValueError, match="NaN"):
        torch.func.vmap(loss)(weights * torch.nan)
    assert_close(layer(x, *sample[:2]), oracle.output(layer, x, *sample[:2]))


@every_layer
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(case, reentrant):
    sample, layer = case.sample(), case.layer()
    graph, x = case.graph(sample), sample.features().requires_grad_()
    (expected,) = torch.autograd.grad(layer(x, *graph).square().sum(), x)
    checkpoint(layer, x, *graph, use_reentrant=reentrant).square().sum().backward()
    assert_close(x.grad, expected)


@every_layer
def test_saved_tensors_may_be_copied(case):
    sample, layer = case.sample(), case.layer()
    graph, x = case.graph(sample), sample.features().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        out = layer(x, *graph).square().sum()
    expected = oracle.output(layer, x, *sample[:2]).square().sum()
    assert_close(torch.autograd.grad(out, x)[0], torch.autograd.grad(expected, x)[0])


@every_layer
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_training_after_evaluation(case, mode):
    sample, layer = case.sample(), case.layer()
    x, weight = sample.features().requires_grad_(), sample.edge_weight
    with mode():
        graphs = [case.graph(sample)] if case.takes_basis else index_formats(sample).values()
        graphs = [g for g in graphs if type(g[0]).__name__ != "EdgeIndex"]
        if case.takes_weights:
            weight.requires_grad_(not case.takes_basis)
        for graph in graphs:
            layer(x, *graph)
    expected = oracle.output(layer, x, *sample[:2]).square().sum()
    for graph in graphs:
        inputs = [x, weight] if graph[0] is sample.edge_index and case.takes_weights else [x]
        if len(graph) == 2 and isinstance(graph[0], torch.Tensor) and graph[0].is_inference():
            continue  # autograd itself cannot keep such a tensor
        torch.testing.assert_close(
            torch.autograd.grad(layer(x, *graph).square().sum(), inputs),
            torch.autograd.grad(expected, inputs, retain_graph=True),
        )
