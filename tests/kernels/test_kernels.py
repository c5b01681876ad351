"""Each kernel against a dense product. Without a GPU, Triton's runs in its interpreter."""

import itertools
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_spectral import Graph, filters
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn import FilterProp

from cases import (
    LAYERS,
    assert_close,
    every_edge_layer,
    every_weighted_layer,
)
from graphs import star

GPU = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(params=["cpu", "portable", "sparse", "triton"])
def kernel(request, monkeypatch):
    """Its name and its device."""
    if request.param == "triton":
        pytest.importorskip("triton")
        monkeypatch.setattr("pyg_spectral.kernels.triton.HUB", 4)
    return (None, "cpu") if "cpu" in request.param else (request.param, GPU)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 0)])
@pytest.mark.parametrize("width", [1, 5, 130])
def test_every_form_of_step(kernel, dtype, error, width):
    name, device = kernel
    row, col = torch.randint(1, 19, (2, 60), device=device)
    row[:25], col[35:] = 3, 5  # a hub each way, repeated entries, and empty first and last rows
    values = torch.randn(60, dtype=dtype, device=device)
    matrix = Matrix(Pattern(torch.stack([col, row]), (20, 20), name), values)
    dense = values.new_zeros(20, 20).index_put_((row, col), values, accumulate=True).double()
    x, previous, term = torch.randn(3, 20, width, dtype=dtype, device=device)
    summands = [(None, None), (term, None), (term, term[0, :1]), (term, term[1]), (term[2], None)]
    numbers = [(1.0, 0.0, 0.0), (2.0, 0.0, -1.0), (0.3, -0.7, 0.1)]
    for number, ((a, b, c), (summand, coefficient)) in enumerate(
        itertools.product(numbers, summands)
    ):
        transposed, reused = number % 2 == 1, previous.clone()
        expected = a * (dense.T if transposed else dense) @ x.double() + b * x + c * previous
        if summand is not None:
            expected += summand * (1 if coefficient is None else coefficient)
        total, share = term.clone(), x[0, : 1 if number % 4 < 2 else None]
        dot = torch.empty_like(share)
        update = Update(a, b, c, reused, summand, coefficient, total, share, previous, dot)
        assert_close(
            matrix.step(x, update, transposed, reused if number % 3 else None), expected, error
        )
        assert_close(total, term + share * expected, error)
        assert_close(dot, (expected * previous).sum(0).sum_to_size(dot.shape), 30 * error)
    products = matrix.pattern.layout(False, 60).entry_products(x, term)
    assert_close(products, (x[row] * term[col]).sum(1), error)


@every_weighted_layer
@pytest.mark.parametrize("learned", [False, True])
def test_layers_train_alike_on_every_kernel(case, kernel, learned):
    sample, layer, results = case.sample(), case.layer(3, 3), []
    x, weight = sample.features(2).requires_grad_(), sample.edge_weight.requires_grad_(learned)
    for fuse, (name, device) in ((False, (None, "cpu")), (True, kernel)):
        layer.fuse = fuse
        graph = Graph(sample.edge_index, weight.detach(), sample.n, kernel=name).to(device)
        out = layer.to(device)(x.to(device), graph, weight.to(device) if learned else None)
        inputs = [x, *layer.parameters(), *[weight] * learned]
        results.append([t.cpu() for t in (out, *torch.autograd.grad(out.square().sum(), inputs))])
    torch.testing.assert_close(*results)


def test_deterministic_mode_keeps_off_torchs_sparse_product(monkeypatch):
    layer, graph = LAYERS["ChebConv"].layer().to(GPU), Graph(star(9), kernel="sparse").to(GPU)
    x, weight = (torch.rand(size, dtype=torch.float64, device=GPU) for size in ((10, 3), 18))

    def step():
        out = layer(x, graph, weight.requires_grad_())
        return out, torch.autograd.grad(out.square().sum(), weight)

    expected = step()
    monkeypatch.setattr(torch, "sparse_csr_tensor", lambda *_, **__: pytest.fail("cuSPARSE"))
    torch.use_deterministic_algorithms(True)
    try:
        torch.testing.assert_close(step(), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_sparse_kernel_adds_no_warning_and_repeats_none_of_the_users():
    """In a new process, because torch warns only about the first sparse tensor."""
    script = """
import warnings
import torch
from pyg_spectral import Graph
from pyg_spectral.nn import GCNConv
layer, graph = GCNConv(2, 2), Graph(torch.tensor([[0, 1], [1, 0]]), kernel="sparse")
def train():
    layer(torch.ones(2, 2), graph, torch.ones(2, requires_grad=True)).sum().backward()
with warnings.catch_warnings(record=True, action="default", category=UserWarning) as shown:
    train()
    for _ in range(3):
        warnings.warn("the user's own")
        train()
assert [str(warning.message) for warning in shown] == ["the user's own"], len(shown)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_triton_compiles_for_a_gpu():
    """The interpreter checks results, but not that Triton's compiler accepts the kernels."""
    pytest.importorskip("triton")
    script = """
import triton
from triton.backends.compiler import GPUTarget
from pyg_spectral.kernels.triton import _entry_products_kernel, _step_kernel
types = dict.fromkeys(["ptr", "order", "row", "col"], "*i32")
types |= dict(a="fp64", b="fp64", c="fp64", count="i64", vectors="i32", chunk="i32")
flags = ["HAS_B", "TERM_IS_ROW", "COEFFICIENT_BY_COLUMN", "SHARE_BY_COLUMN", "DOT_BY_COLUMN"]
absent = dict.fromkeys("order sums previous term coefficient running share other dots".split())
wide, narrow = (dict(VECTOR=v, ROWS=r, COLUMNS=c, UNROLL=4) for v, r, c in [(4, 4, 64), (1, 64, 1)])
for kernel, constants in [
    (_step_kernel, wide | dict.fromkeys(flags, True)),
    (_step_kernel, wide | dict.fromkeys(flags, False)),
    (_step_kernel, narrow | dict.fromkeys(flags, False) | absent),
    (_entry_products_kernel, dict(VECTOR=4, ENTRIES=32, COLUMNS=64)),
]:
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    signature |= dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert "atom." not in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "0"}, check=True
    )


def test_offsets_past_two_to_the_31():
    """8.6 GB of address space, of which only the pages of two rows are ever touched."""
    rows, width = 2**21 + 2, 1024
    x = torch.empty(rows, width)
    x[0], x[-1] = 1.0, 2.0
    pattern = Pattern(torch.tensor([[rows - 1, 0, 0], [1, 0, 1]]), (2, rows))
    out = Matrix(pattern, torch.tensor([3.0, 5.0, 7.0])).step(x, Update(), False)
    assert pattern.index.dtype == torch.int32 and index_dtype(2**31) == torch.int64
    assert out.unique(dim=1).tolist() == [[5.0], [13.0]]
    products = pattern.layout(False, 3).entry_products(torch.ones(2, width), x)
    assert products.tolist() == [2 * width, width, width]


def test_a_symmetric_matrix_is_kept_once():
    matrix = Matrix(Pattern(star(5), (6, 6)), torch.ones(10))
    assert matrix.side(False) is matrix.side(True)


@every_edge_layer
@pytest.mark.parametrize("learned", [False, True])
def test_no_edges_by_features_tensor(case, learned):
    layer, index = case.layer(32, 32), torch.randint(20, (2, 2000))
    x = torch.randn(20, 32, dtype=torch.float64, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(x, index, torch.rand(2000, requires_grad=learned)).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < 2000 * 32 * 8 / 4


@pytest.mark.parametrize("channels", [None, 4])
@pytest.mark.parametrize("members", [1, 3])
def test_products_and_memory_of_a_filter(monkeypatch, channels, members):
    steps, step = [], Matrix.step
    monkeypatch.setattr(Matrix, "step", lambda *args: steps.append(1) or step(*args))
    x = torch.randn(100, 4, requires_grad=True)
    for degree in (3, 30):
        bank = filters.Bank(filters.Bernstein(degree, channels=channels) for _ in range(members))
        saved, steps[:] = [], []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=saved: s.append(t) or t, lambda t: t
        ):
            out = FilterProp(bank)(x, star(99))
        assert len(steps) == degree
        assert [t.data_ptr() for t in saved if 100 in t.shape] == [x.data_ptr()]
        out.sum().backward()
        assert len(steps) == degree * (2 if members == 1 else 3)


@every_edge_layer
@pytest.mark.parametrize("watched", [False, True])
def test_a_graph_reads_no_value_after_the_first_call(case, watched, monkeypatch):
    """On the kernel that a GPU runs. The profiler sees inside custom operators, as no mode does."""
    layer, sample = case.layer(), case.sample()
    monkeypatch.setattr(
        "pyg_spectral.nn.conv.gin_conv.constant_number", lambda *_: None
    )  # CPU only
    graph, x = Graph(*sample, kernel="sparse"), sample.features().requires_grad_()
    with Passing() if watched else nullcontext():
        layer(x, graph).sum().backward()
        for name in () if watched else ("tolist", "numpy"):  # which no profiler sees
            monkeypatch.setattr(torch.Tensor, name, lambda _, n=name: pytest.fail(n))
        with torch.profiler.profile() as profile:
            layer(x, graph).sum().backward()
    names = {event.name.partition("::")[2] for event in profile.events() if not in_product(event)}
    assert "addmm" in names and not names & {"_local_scalar_dense", "equal", "nonzero", "any"}


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def in_product(event):
    """torch's own CPU product reads its indices, which its GPU product does not."""
    parent = event.cpu_parent
    return parent is not None and (parent.name == "aten::addmm" or in_product(parent))
