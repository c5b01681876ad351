"""What is particular to the CPU kernel: its tiles, its threads, and how it is compiled."""

import ctypes
import mmap
import re
import runpy
import subprocess
import sys
from functools import lru_cache
from unittest.mock import Mock

import numba
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.data import DataLoader

from pyg_spectral import filters
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.compiled import compiled_matrix
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.laplacians.neighbours import Neighbours
from pyg_spectral.graph.laplacians.sender import SenderLaplacian
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.reuse import pattern_of
from pyg_spectral.graph.samples.full_degree import loader_table
from pyg_spectral.kernels import dense
from pyg_spectral.kernels.cpu import jobs, launch, products
from pyg_spectral.kernels.cpu.graphs import starts_with
from pyg_spectral.kernels.cpu.recipe import GIVEN_LOOPS
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn import FilterProp, GCNConv

import oracle
from cases import assert_close, every_edge_layer
from graphs import messy, samples, star


def at_a_pages_end(tensor):
    """A copy beyond whose end any access kills the process."""
    pages = -(-tensor.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE), np.uint8)
    end = pages * mmap.PAGESIZE
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0
    )
    copy = torch.from_numpy(memory[end - tensor.nbytes : end]).view(tensor.dtype)
    return copy.view(tensor.shape).copy_(tensor)


def assert_step(index, nodes, width, dtype, error, place=torch.clone):
    values = torch.randn(index.size(1), dtype=dtype)
    x, previous, term, total, other = map(place, torch.randn(5, nodes, width, dtype=dtype))
    theta, share, dot = map(place, torch.randn(3, width, dtype=dtype))
    product = torch.zeros(nodes, width).double()
    product.index_add_(0, index[1], values[:, None].double() * x[index[0]])
    expected = 2 * product + 0.5 * x - previous + theta * term
    summed = total + share * expected
    update = Update(2.0, 0.5, -1.0, previous, term, theta, total, share, other, dot)
    assert_close(
        Matrix(Pattern(index, (nodes, nodes)), values).step(x, update, False, previous),
        expected,
        error,
    )
    assert_close(total, summed, error)
    assert_close(dot, (expected * other).sum(0), 30 * error)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 0)])
def test_every_width_stays_within_its_tensors(dtype, error):
    for width in range(1, 140):
        assert_step(torch.ones(5, 5).nonzero().T, 5, width, dtype, error, at_a_pages_end)


@pytest.mark.parametrize("wide_indices", [False, True])
@pytest.mark.parametrize("width", [3, 70])
def test_hubs_and_many_tasks(wide_indices, width, monkeypatch):
    if wide_indices:
        monkeypatch.setattr("pyg_spectral.kernels.matrix.index_dtype", lambda _: torch.int64)
    index = torch.randint(3000, (2, 40_000))
    index[1, :9000], index[1, 9000:11_048], index[1, -5000:] = 0, 1, 2999
    assert_step(index, 3000, width, torch.float64, 0)


def test_a_hubs_sum_does_not_drift():
    layer = GCNConv(1, 1, bias=False, normalization="rw")
    out = layer(torch.ones(1_000_001, 1), star(1_000_000)) / layer.lin.weight
    assert_close(out, torch.ones_like(out), 1e-4)


def test_results_repeat_on_any_number_of_threads():
    index, x = torch.randint(5000, (2, 60_000)), torch.randn(5000, 20, requires_grad=True)
    index[1, :6000] = 7
    layer, before, results = FilterProp(filters.GPR(4, channels=20)), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 2, 5):
            torch.set_num_threads(threads)
            out = layer(x, index)
            grad_x, grad_theta = torch.autograd.grad(out, [x, *layer.parameters()], x)
            results.append((out, grad_x, grad_theta[1:]))  # torch takes the first term's
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[1:], results[:-1], rtol=0, atol=0)


LOOPS, NORMS = st.sampled_from([1.0, 2.5, 0.0, None]), st.sampled_from(["sym", "rw", None])
SPECS = st.one_of(
    st.builds(Adjacency, NORMS, LOOPS, st.sampled_from(GIVEN_LOOPS)),
    st.builds(Laplacian, NORMS, LOOPS),
    st.builds(SenderLaplacian, NORMS, LOOPS),
    st.builds(Neighbours, st.booleans()),
)


@settings(max_examples=600)
@given(samples(), SPECS, st.booleans(), st.sampled_from([0.0, 0.6]), st.data())
def test_the_compiled_pass_is_the_definition(sample, spec, reverse, lower, data):
    weight = None if sample.edge_weight is None else sample.edge_weight - lower
    edges, dtype = Edges(sample.edge_index, weight, sample.n), torch.float64
    extra = data.draw(st.sampled_from(["nothing", "mass", "sample"]))
    if extra == "mass" and spec.takes_mass:
        edges = edges._replace(mass=torch.arange(sample.n).double() % 3)
    elif extra == "sample" and not reverse:
        kept = None if weight is None else weight[::2]
        edges = Edges(sample.edge_index[:, ::2], kept, sample.n, loader_table(edges, dtype))
    shift = data.draw(st.sampled_from([0.0, 2.0])) if spec.uses_degrees else 0.0
    pattern = pattern_of(edges.edge_index, (sample.n, sample.n))
    found = compiled_matrix(spec, edges, pattern, dtype, reverse, -0.5, shift)
    try:
        values = GraphMatrix(edges, spec, reverse).affine(-0.5, shift).values(dtype)
    except ValueError:
        assert found is None
        return
    eye = torch.eye(sample.n, dtype=dtype)
    for transposed in (False, True):
        both = (m.step(eye, Update(), transposed) for m in (found, Matrix(pattern, values)))
        assert_close(*both)


@pytest.mark.parametrize(
    ("processor", "has_mkl", "expected"),
    [
        ({"cpu_name": "AMD EPYC 9654", "avx512_f": True}, True, True),
        ({"cpu_name": "AMD EPYC 9654", "avx512_f": True}, False, False),
        ({"cpu_name": "AMD EPYC 7763", "avx512_f": False}, True, False),
        ({"cpu_name": "Intel Xeon Platinum 8480+", "avx512_f": True}, True, False),
        ({"architecture": "arm64"}, False, False),
    ],
)
def test_the_dense_loop_replaces_only_mkl_on_amd(processor, has_mkl, expected, monkeypatch):
    assert {"cpu_name", "architecture"} <= torch.cpu.get_capabilities().keys()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor)
    capability = "AVX512" if processor.get("avx512_f") else "AVX2"
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: has_mkl)
    assert runpy.run_path(dense.__file__)["is_tall"](torch.empty(10_000, 64), 64) == expected


@pytest.fixture
def always_dense(monkeypatch):
    """Run the dense loop on any processor and at any size."""
    monkeypatch.setattr(dense, "_LEAST_WORK", 1)
    monkeypatch.setattr(dense, "_LEAST_ROWS", 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(("rows", "depth"), [(1, 1), (5, 3), (13, 70), (301, 1100)])
def test_dense_products_of_every_width_stay_within_their_tensors(rows, depth, always_dense):
    for width in range(1, 140, 1 + rows // 20):
        shapes = (rows, depth), (width, depth), (depth, width), (width,), (rows, width)
        x, weight, right, bias, total = (at_a_pages_end(torch.randn(s)) for s in shapes)
        expected = x.double() @ weight.double().T
        assert_close(dense.linear(x, weight, bias), expected + bias, 1e-5)
        assert_close(dense.linear(x.T.contiguous().T, right.T, None), x @ right, 1e-5)
        assert_close(dense.weight_gradient(total, x), total.double().T @ x.double(), 1e-5)
        assert_close(expected + total, dense.linear(x, weight, total, total), 1e-5)


@every_edge_layer
def test_the_dense_kernel_compiles(case, always_dense):
    torch.compiler.reset()
    layer, sample = case.layer(3, 3, torch.float32), case.sample()
    x, results = sample.features(dtype=torch.float32).requires_grad_(), []
    for module in (layer, torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")):
        out = module(x, *sample[:2])
        results.append((out, *torch.autograd.grad(out.sum(), [x, *layer.parameters()])))
    torch.testing.assert_close(*results)


@every_edge_layer
@pytest.mark.parametrize("widths", [(3, 2), (3, 3), (2, 9)])
def test_layers_on_the_dense_kernel(case, widths, always_dense):
    layer, sample = case.layer(*widths, torch.float32), case.sample()
    for leading in ((), (2,)):
        x = sample.features(*leading, channels=widths[0], dtype=torch.float32).requires_grad_()
        inputs, results = [x, *layer.parameters()], []
        for out in (layer(x, *sample[:2]), oracle.output(layer, x, *sample[:2]).float()):
            assert leading or not out._is_view()
            plain = torch.autograd.grad(out.square().sum(), inputs, retain_graph=True)
            first = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
            second = torch.autograd.grad(sum(g.square().sum() for g in first), inputs)
            results.append((out, *plain, *second))
        for found, expected in zip(*results, strict=True):
            assert_close(found, expected, 1e-5)


def test_a_forked_worker_runs_it_after_its_parent_has():
    layer, x, before = GCNConv(16, 16), torch.randn(20_001, 16), torch.get_num_threads()
    torch.set_num_threads(2)
    expected = layer(x, star(20_000))
    torch.set_num_threads(before)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (out,) = DataLoader([0], collate_fn=lambda _: layer(x, star(20_000)).detach(), **options)
    assert_close(out, expected, 1e-5)


def test_importing_compiles_nothing():
    script = "import pyg_spectral.kernels.cpu.launch as it; exit(it.compiled.cache_info().misses)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_compiles_where_no_folder_is_writable(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr("os.makedirs", refuse)
    monkeypatch.setattr(launch, "compiled", lru_cache(launch.compiled.__wrapped__))
    monkeypatch.setattr(launch, "_entry_point", launch._entry_point.__wrapped__)
    assert starts_with(star(5), star(5)[:, :3])


def test_a_job_refuses_a_field_that_it_lacks_or_of_another_type():
    with pytest.raises(AttributeError, match="widht"):
        jobs.Step(widht=3)
    with pytest.raises(TypeError):
        jobs.Step(width=0.5)


def test_a_loop_that_reads_an_undeclared_field_does_not_compile():
    def loop(begin, end, job):
        job.result = job.width

    with pytest.raises((KeyError, numba.TypingError), match="width"):
        numba.cfunc(launch.signature(jobs.Sort))(loop)


def test_torchs_library_need_not_lie_in_torchs_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
    assert launch._parallel_for.__wrapped__()


def test_windows_is_asked_for_the_bare_name_of_torchs_library(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", load := Mock())
        patch.setattr(sys, "platform", "win32")
        launch._parallel_for.__wrapped__()
    load.assert_called_once_with("torch_cpu.dll")


@pytest.fixture(scope="module")
def step_in_llvm():
    signature = launch.signature(jobs.Step)
    return numba.cfunc(signature)(products.step(np.float32, np.int32)).inspect_llvm()


@pytest.mark.parametrize(
    ("triple", "cpu", "fused_add"),
    [
        ("x86_64-linux-gnu", "haswell", r"vfmadd\d+ps\s[^\n]*ymm"),
        ("aarch64-apple-darwin", "apple-m1", r"fmla(\.4s|\s+v\d+\.4s)"),
    ],
    ids=["AVX2", "NEON"],
)
def test_other_processors_get_vector_code(step_in_llvm, triple, cpu, fused_add):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu, opt=3)
    module = binding.parse_assembly(step_in_llvm)
    module.triple, module.data_layout = triple, str(machine.target_data)
    assembly = machine.emit_assembly(module)
    assert len(re.findall(fused_add, assembly)) > 100 and "zmm" not in assembly


@every_edge_layer
@pytest.mark.parametrize("widths", [(3, 2), (3, 5)])
def test_tensors_whose_address_does_not_hold_their_values(case, widths):
    layer, sample = case.layer(*widths), case.sample()
    x, graph = sample.features().requires_grad_(), sample[:2]
    assert not torch.autograd.grad(layer(x, *graph).sgn().sum(), x)[0].any()  # a lazy zero
    with torch.no_grad():
        assert_close(layer(torch._neg_view(x), *graph), layer(-x, *graph))
        assert_close(layer(TwoTensor(x.detach(), 2 * x), *graph).b, layer(2 * x, *graph))


def test_a_bias_of_another_shape_broadcasts_or_raises():
    layer, sample = GCNConv(30, 20).double(), messy()
    x = sample.features(channels=30)
    for shape in ((), (1,), (7, 1)):
        layer.bias = torch.nn.Parameter(torch.randn(shape).double())
        assert_close(layer(x, *sample[:2]), oracle.output(layer, x, *sample[:2]))
    layer.bias = torch.nn.Parameter(torch.ones(3).double())
    with pytest.raises(RuntimeError, match="must match"):
        layer(x, *sample[:2])


@pytest.mark.parametrize("widths", [(3, 2), (3, 5)])
def test_a_slice_of_a_lazy_zero(widths, always_dense):
    x = torch.randn(7, 3, requires_grad=True)
    out = torch.cat([x, GCNConv(*widths)(x, messy().edge_index)], dim=1)
    assert not torch.autograd.grad(out.sgn().sum(), x)[0].any()


def test_a_step_refuses_summands_that_do_not_fit():
    matrix, x = Matrix(Pattern(torch.tensor([[2], [1]]), (2, 3)), torch.ones(1)), torch.ones(3, 4)
    for update in (Update(b=1.0), Update(c=1.0, previous=x), Update(term=x[:2].double())):
        with pytest.raises(ValueError, match="cannot be added"):
            matrix.step(x, update, False)
