"""The sparse step's tiles, whose shapes depend on the processor that Numba compiles for."""

import ctypes
import mmap
import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from llvmlite import binding

from pyg_spectral.kernels.cpu import jobs, launch, products
from pyg_spectral.kernels.cpu.layout import SEGMENT
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update

from cases import assert_close

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
COMPILES_FOR_AVX2 = AVX2.items() <= os.environ.items()


def at_a_pages_start(tensor):
    """A copy before whose start any access kills the process."""
    memory = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE + tensor.nbytes), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data), mmap.PAGESIZE, 0)
    copy = torch.from_numpy(memory[mmap.PAGESIZE :]).view(tensor.dtype)
    return copy.view(tensor.shape).copy_(tensor)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 0)])
def test_every_width_with_rows_of_every_kind(dtype, error):
    """Single factors, a bias, and a result that is also `previous` and `other`."""
    lengths = torch.tensor([0, 1, 15, 16, 17, 2 * SEGMENT + 19, 2])
    nodes, targets = len(lengths), torch.repeat_interleave(lengths)
    sources = torch.randint(nodes, targets.shape)
    values = torch.randn(len(targets), dtype=dtype) / lengths[targets].sqrt()
    matrix = Matrix(Pattern(torch.stack([sources, targets]), (nodes, nodes)), values)
    dense = torch.zeros(nodes, nodes).double().index_put_((targets, sources), values.double(), True)
    for width in range(1, 140):
        shapes = [(nodes, width)] * 3 + [(width,)] + [(1,)] * 3
        x, out, total, bias, coefficient, share, dot = (
            at_a_pages_start(torch.randn(shape, dtype=dtype)) for shape in shapes
        )
        expected = 2 * dense @ x.double() + 0.5 * x - out + coefficient * bias
        summed = total + share * expected
        update = Update(2.0, 0.5, -1.0, out, bias, coefficient, total, share, out, dot)
        assert_close(matrix.step(x, update, False, out), expected, error)
        assert_close(total, summed, error)
        assert_close(dot[0], expected.square().sum(), error)


@pytest.mark.skipif(not COMPILES_FOR_AVX2, reason="runs in the next test's process")
def test_avx2_code_has_no_masks():
    """Masked loads and stores are very slow on AMD's Zen 2 and 3."""
    loop = numba.cfunc(launch.signature(jobs.Step))(products.step(np.float32, np.int32))
    assembly = loop._library.get_asm_str()
    assert re.search(r"vfmadd\d+ps\s[^\n]*ymm", assembly)
    assert "maskmov" not in assembly and "zmm" not in assembly


@pytest.mark.skipif(
    COMPILES_FOR_AVX2 or not binding.get_host_cpu_features().get("avx2"),
    reason="needs a processor with AVX2, and a process that does not compile for it already",
)
def test_every_width_with_avx2():
    sweep = f"{Path(__file__).with_name('test_cpu.py')}::test_every_width_stays_within_its_tensors"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", sweep, __file__]
    subprocess.run(command, env=os.environ | AVX2, check=True)
