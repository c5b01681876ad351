"""Numba's files, as processes and machines that share a folder meet them."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

from pyg_spectral.kernels.cpu import launch
from pyg_spectral.kernels.cpu.graphs import starts_with

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    yield tmp_path
    forget_loops()


def forget_loops():
    launch.compiled.cache_clear()
    launch._entry_point.cache_clear()
    launch.jitted.cache_clear()


def run_both_kinds_of_loop(dtype=np.int64):
    """They come from the disk or the compiler, as in a new process."""
    forget_loops()
    edges, out = torch.tensor([[0, 1], [1, 2]]), np.zeros((2, 1), dtype)
    assert starts_with(edges, edges) and not starts_with(edges, edges + 1)
    one = np.ones(1, np.int64)
    launch.jitted("labels.block_entries")(5 * one, 7 * one, one, one, one == 0, out)
    assert out.tolist() == [[7], [5]]


def files(folder, pattern="*.nb[ic]"):
    return [path for path in folder.rglob(pattern) if path.is_file()]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.*"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_files_are_replaced(folder, pattern, damage, monkeypatch):
    run_both_kinds_of_loop()
    damaged = {path: damage(path.read_bytes().ljust(99)) for path in files(folder, pattern)}
    for path, data in damaged.items():
        path.write_bytes(data)
    run_both_kinds_of_loop()
    assert len(damaged) >= 2 and all(path.read_bytes() != data for path, data in damaged.items())
    monkeypatch.setattr("numba.core.compiler.compile_extra", lambda *_, **__: pytest.fail())
    run_both_kinds_of_loop()


def test_each_type_of_argument_has_its_own_index(folder):
    run_both_kinds_of_loop(np.int32)
    run_both_kinds_of_loop(np.int64)
    assert len(files(folder, "*.nbi")) == len(files(folder, "*.nbc")) == 3


def test_processors_share_no_file(tmp_path):
    script = """
import torch
from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.kernels.matrix import Pattern
index = torch.tensor([[0], [1]])
jitted("labels.components")(*index.numpy(), 2)
Pattern(index, (2, 2)).layout(False, 1).entry_products(torch.ones(2, 2), torch.ones(2, 2))
"""
    inherited = {key: value for key, value in os.environ.items() if "NUMBA_CPU" not in key}
    no_features, generic = {"NUMBA_CPU_FEATURES": ""}, {"NUMBA_CPU_NAME": "generic"}
    names = []
    for number, processor in enumerate([{}, no_features, no_features | generic]):
        folder = tmp_path / str(number)
        environment = inherited | processor | {"NUMBA_CACHE_DIR": str(folder)}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        names += [path.name for path in files(folder)]
    assert len(set(names)) == len(names) == 12
