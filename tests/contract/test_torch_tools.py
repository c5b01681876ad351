"""torch's own tools work on these layers as they do on PyG's."""

import copy
import warnings
from functools import partial

import networkx
import pytest
import scipy.sparse
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.utils.checkpoint import CheckpointPolicy, checkpoint
from torch.utils.checkpoint import create_selective_checkpoint_contexts as selective
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.nn import Linear
from torch_geometric.utils import from_networkx, from_scipy_sparse_matrix

from pyg_spectral import Graph, filters
from pyg_spectral.nn import ChebConv, FilterConv, FilterProp, GCNConv

import oracle
from cases import (
    assert_close,
    both_paths,
    every_case,
    every_edge_case,
    every_edge_layer,
    every_layer,
    every_weighted_layer,
)
from graphs import PATH, here, messy, path, star


def linear_maps(layer):
    return [module for module in layer.modules() if isinstance(module, Linear)]


@every_layer
@both_paths
@pytest.mark.parametrize("widths", [(3, 2), (3, 3), (3, 5)])
@pytest.mark.parametrize("globally", [False, True])
def test_hooks_on_linear_maps_give_per_sample_gradients(case, fuse, widths, globally):
    """This is how Opacus computes them, so it needs the batch along the first axis."""
    layer, sample, found = case.layer(*widths), case.sample(), {}
    layer.fuse, x, graph = fuse, sample.features(sample.n), case.graph(sample)

    def hook(lin, inputs, out):
        if isinstance(lin, Linear):
            out.register_hook(
                lambda g: found.update({lin: torch.einsum("bno,bni->boi", g, *inputs)})
            )

    register = [torch.nn.modules.module.register_module_forward_hook]
    register = register if globally else [lin.register_forward_hook for lin in linear_maps(layer)]
    handles = [add(hook) for add in register]
    try:
        layer(x.requires_grad_(), *graph).square().sum().backward()
    finally:
        for handle in handles:
            handle.remove()
    for lin in linear_maps(layer):
        outs = (oracle.output(layer, one, *sample[:2]).square().sum() for one in x)
        assert_close(found[lin], torch.stack([torch.autograd.grad(y, lin.weight)[0] for y in outs]))


@pytest.mark.parametrize("name", ["GCNConv", "ChebConv"])
@pytest.mark.parametrize("widths", [(1, 1), (1, 3), (4, 1)])
def test_call_for_per_sample_grads(twins, name, widths):
    x, found = torch.randn(3, 3, widths[0], dtype=torch.float64), []
    for layer in twins(name, *widths):
        layer.bias = None  # which this tool cannot add, in PyG's layers either
        call_for_per_sample_grads(layer, batch_size=3)(x, here(PATH)).square().sum().backward()
        found.append([parameter.grad_sample for parameter in layer.parameters()])
    torch.testing.assert_close(*found)


def test_per_sample_gradients_on_the_small_path():
    layer = GCNConv(1, 1, bias=False)
    x = torch.arange(1.0, 10).view(3, 3, 1)
    call_for_per_sample_grads(layer, batch_size=3)(x, here(PATH)).sum().backward()
    found = layer.lin.weight.grad_sample.flatten().tolist()
    assert found == pytest.approx([5.93, 14.83, 23.73], abs=0.01)


@every_edge_layer
def test_large_results_and_gradients_are_torchs_own(case):
    layer, x = case.layer(64, 64, torch.float32), torch.randn(20_000, 64, requires_grad=True)
    out = layer(x, path(20_000))
    for tensor in (*torch.autograd.grad(out, x, out.detach()), out):
        assert tensor.untyped_storage().resize_(0).nbytes() == 0


@every_case
@pytest.mark.parametrize(
    "policy", [CheckpointPolicy.MUST_SAVE, CheckpointPolicy.PREFER_RECOMPUTE, None]
)
def test_selective_checkpointing(case, policy):
    layer, sample = case.layer(3, 3), case.sample()
    x, graph = sample.features().requires_grad_(), case.graph(sample)
    products = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    contexts = partial(selective, products if policy is None else lambda *_, **__: policy)
    outs = checkpoint(layer, x, *graph, use_reentrant=False, context_fn=contexts), layer(x, *graph)
    inputs = x, *layer.parameters()
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in outs))


@every_layer
def test_the_flop_counter_sees_the_dense_products(case):
    layer, sample = case.layer(4, 4), case.sample()
    x, graph = sample.features(channels=4).requires_grad_(), case.graph(sample)
    with FlopCounterMode(display=False) as counter:
        layer(x, *graph).sum().backward()
    assert counter.get_total_flops() >= 3 * len(linear_maps(layer)) * 2 * sample.n * 4 * 4


@every_edge_case
@both_paths
@pytest.mark.parametrize("weighted", [False, True])
def test_meta_and_fake_tensors_give_shapes(case, fuse, weighted):
    layer, sample = case.layer(3, 3), case.sample()
    layer.fuse, inputs = (
        fuse,
        (sample.features().requires_grad_(), *sample[: 1 + (weighted and case.takes_weights)]),
    )
    shape = layer(*inputs).shape
    out = copy.deepcopy(layer).to("meta")(*(t.to("meta") for t in inputs))
    assert out.is_meta and out.shape == shape
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fakes = [mode.from_tensor(t) for t in inputs]
        out = layer(*fakes)
        assert out.shape == shape and torch.autograd.grad(out.sum(), fakes[0])[0].shape == (7, 3)
    assert_close(layer(*inputs), oracle.output(layer, *inputs), case.error)


@every_edge_case
@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_is_right_on_another_graph(case, mode):
    layer, first = case.layer(3, 3), case.sample()
    second = case.sample(seed=1, **({"n": 12, "edges": 20} if mode == "symbolic" else {}))

    def call(state, *inputs):
        return torch.func.functional_call(layer, state, inputs)

    state, x = dict(layer.state_dict()), second.features()
    traced = make_fx(call, tracing_mode=mode)(state, first.features(), *first[:2])
    outs = traced(state, x.requires_grad_(), *second[:2]), layer(x, *second[:2])
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in outs))


@every_weighted_layer
def test_swapping_a_graphs_tensors(case):
    layer, first, second = case.layer(), case.sample(), case.sample(seed=1)
    x, index, weight = first.features(), first.edge_index.clone(), first.edge_weight.clone()
    layer(x, index, weight)
    torch.utils.swap_tensors(index, second.edge_index.clone())
    torch.utils.swap_tensors(weight, second.edge_weight.clone())
    assert_close(layer(x, index, weight), oracle.output(layer, x, *second[:2]))


@pytest.mark.parametrize(
    ("graph", "name", "follow"),
    [
        (networkx.path_graph(3), "from_networkx", lambda g: [from_networkx(g).edge_index]),
        (
            scipy.sparse.coo_array(([1.0] * 4, PATH.tolist())),
            "from_scipy_sparse_matrix",
            from_scipy_sparse_matrix,
        ),
        (PATH.numpy(), "torch.as_tensor", lambda g: [torch.as_tensor(g)]),
    ],
)
def test_another_librarys_graph_is_told_its_conversion(graph, name, follow):
    layer, x = GCNConv(2, 2), torch.randn(3, 2)
    for call in (partial(layer, x), Graph):
        with pytest.raises(TypeError, match=name):
            call(graph)
    assert_close(layer(x, *map(here, follow(graph))), layer(x, here(PATH)), 1e-6)


def test_a_function_of_a_module_in_a_replica():
    """`DataParallel` needs a GPU, so this copies its way of replicating."""
    mlp = torch.nn.Linear(1, 1)
    layer, x = FilterProp(filters.Function(mlp), degree=3), torch.randn(3, 2)
    expected, replica = layer(x, here(PATH)), mlp._replicate_for_data_parallel()
    replica._former_parameters = {name: 1 * value for name, value in mlp.named_parameters()}
    for name, value in replica._former_parameters.items():
        setattr(replica, name, value)
    layer.filter.response = replica
    assert not list(layer.parameters())
    assert_close(layer(x, here(PATH)), expected)


MAKERS = {
    "ChebConv": lambda i, o, degree: ChebConv(i, o, degree + 1),
    "ChebConv unnormalised": lambda i, o, degree: ChebConv(i, o, degree + 1, None),
    "shared": lambda i, o, degree: FilterConv(i, o, filters.Chebyshev(degree)),
    "per channel": lambda i, o, degree: FilterConv(i, o, filters.Jacobi(degree, channels=o)),
    "bank": lambda i, o, degree: FilterConv(i, o, filters.Bank([filters.GPR(degree)] * 2)),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("widths", [(16, 17), (16, 16), (16, 15), (16, 2), (2, 16)])
@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_what_backward_keeps_does_not_grow_with_the_degree(make, widths, needs_grad, autocast):
    x, kept = torch.randn(2, 500, widths[0], requires_grad=needs_grad), []
    for degree in (2, 9):
        saved = []
        keep = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None)
        with keep, torch.autocast(x.device.type, enabled=autocast):
            make(*widths, degree)(x, star(499))
        kept.append(sum(t.nbytes for t in saved if t.numel() >= 500 and {500, 1000} & {*t.shape}))
    assert 0 < kept[1] <= max(kept[0], x.nbytes)


@every_weighted_layer
def test_no_warning_about_sparse_tensors_that_the_user_never_made(case):
    sample, layer = messy(), case.layer()
    graph = Graph(sample.edge_index, num_nodes=sample.n, kernel="sparse")
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(action="error"):
            layer(sample.features(), graph, sample.edge_weight.requires_grad_()).sum().backward()
    finally:
        torch.set_warn_always(False)
    assert sample.edge_weight.grad.isfinite().all()
