"""What only a real GPU shows."""

import os
import shutil
import subprocess
import sys
import warnings
from importlib.util import find_spec

import pytest
import torch
from test_devices import WAITS
from torch.utils._pytree import tree_leaves

from pyg_spectral import Graph
from pyg_spectral.kernels.choice import layout_class
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update

from cases import LAYERS, assert_close
from graphs import star

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


needs_triton = pytest.mark.skipif(
    not (find_spec("triton") and shutil.which("gcc")), reason="needs Triton and a C compiler"
)


def run(script, **environment):
    start = "import torch; from pyg_spectral import nn; torch.set_default_device('cuda')\n"
    start += "conv, x, index = nn.GCNConv(2, 2), torch.ones(2, 2), torch.tensor([[0], [1]])\n"
    command = [sys.executable, "-c", f"{start}{script}\ntorch.cuda.synchronize()"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("conv(x, torch.sparse_csr_tensor([0, 2, 1], [0], [1.0], (2, 2)))", "compressed indices"),
        ("conv(torch.sparse_coo_tensor([[0], [9]], [1.0], (2, 2)), index)", "outside its shape"),
        ("torch.export.export(conv, (x, index)).module()(x, -index)", "does not exist"),
        (
            "torch.export.export(conv, (x, index, x[0, :1] * 1)).module()(x, index, x[0, :1] / 0)",
            "NaN",
        ),
    ],
)
def test_a_check_on_the_device_stops_the_process_and_says_why(script, message):
    result = run(script)
    assert result.returncode and message in result.stderr


@needs_triton
def test_the_default_is_triton():
    assert layout_class(None, star(2).cuda()).__name__ == "TritonLayout"


def test_without_a_c_compiler_the_default_is_cusparse(tmp_path):
    script = "conv(x, index); import sys; assert 'pyg_spectral.kernels.triton' not in sys.modules"
    result = run(script, CC=str(tmp_path / "missing"), TRITON_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr


@needs_triton
@pytest.mark.parametrize("width", [1, 7, 64, 150, 256])
def test_triton_repeats_on_a_large_graph_with_hubs(width):
    index = (torch.rand(2, 1_000_000, device="cuda") ** 4 * 30_000).long()
    values, x = torch.randn(1_000_000, device="cuda"), torch.randn(30_000, width, device="cuda")
    ours, exact = (
        Matrix(Pattern(index, (30_000, 30_000), kernel), values.to(dtype))
        for kernel, dtype in (("triton", torch.float32), ("portable", torch.float64))
    )
    for transposed in (False, True):
        out = ours.step(x, Update(), transposed)
        assert_close(out, exact.step(x.double(), Update(), transposed), 1e-5)
        assert torch.equal(out, ours.step(x, Update(), transposed))


@needs_triton
def test_triton_with_more_tiles_of_columns_than_a_grid_has_rows():
    x = torch.randn(2, 2**23 + 4, device="cuda")
    matrix = Matrix(Pattern(star(1).cuda(), (2, 2), "triton"), x.new_ones(2))
    assert torch.equal(matrix.step(x, Update(), False), x.flip(0))


@needs_triton
def test_triton_with_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB")
    rows = 2**21 + 2
    x, index = torch.ones(rows, 1024, device="cuda"), torch.full((2, 1), rows - 1, device="cuda")
    x[-1] = 2.0
    out = Matrix(Pattern(index, (rows, rows), "triton"), x[-1, :1]).step(x, Update(), False)
    assert out[-1].unique().tolist() == [4.0] and out[:-1].max() == 0


@pytest.mark.parametrize("name", WAITS)
def test_a_warm_call_waits_as_often_as_on_the_simulated_device(name):
    make, arguments, waits = WAITS[name]
    layer, inputs = make().cuda(), (torch.rand(3, 3).cuda(), *arguments(torch.Tensor.cuda))
    layer(*inputs)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            layer(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing" in str(warning.message) for warning in caught) == waits


@pytest.mark.parametrize("name", ["sparse", pytest.param("triton", marks=needs_triton)])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("layer_name", ["GCNConv", "ChebConv", "FilterProp"])
def test_a_step_never_waits_and_replays_in_a_cuda_graph(name, learned, layer_name):
    layer, graph = (
        LAYERS[layer_name].layer(8, 8, torch.float32).cuda(),
        Graph(star(999).cuda(), kernel=name),
    )
    x = torch.randn(1000, 8, device="cuda", requires_grad=True)
    weight = torch.ones(1998, device="cuda", requires_grad=True) if learned else None

    def step():
        out = layer(x, graph, weight)
        inputs = [x, *layer.parameters(), *[weight] * learned]
        return out.detach(), torch.autograd.grad(out.square().sum(), inputs)

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = step()
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):  # fails at any wait for the device
        results = step()
    captured.replay()
    results, expected = tree_leaves(results), tree_leaves(expected)
    if learned:  # torch sums the weights' gradient, and does not repeat bit for bit
        torch.testing.assert_close(results.pop(), expected.pop(), rtol=1e-3, atol=1e-3)
    tolerance = 0 if name == "triton" else 1e-3
    torch.testing.assert_close(results, expected, rtol=tolerance, atol=tolerance)
