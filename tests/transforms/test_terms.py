"""Filter once, train on rows."""

import errno
import io
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_spectral import filters
from pyg_spectral.nn import FilterProp, TermProp
from pyg_spectral.transforms import AddChebyshevTerms, stored_terms

from cases import FILTERS, assert_close
from graphs import PATH, messy, star


@pytest.fixture
def data():
    sample = messy()
    return Data(sample.features(channels=5), sample.edge_index, edge_weight=sample.edge_weight)


def on_disk(path, **options):
    return AddChebyshevTerms(**{"degree": 3, "path": path, "block_columns": 2} | options)


@pytest.mark.parametrize("name", [*FILTERS, "another interval"])
@pytest.mark.parametrize("options", [{}, {"normalization": "rw", "self_loops": None}])
def test_rows_equal_the_whole_graph(data, name, options):
    make, degree, _ = FILTERS.get(name, (lambda c: filters.Jacobi(4, lambda_max=2.5), None, 0))
    filter = make(5).double()
    terms = AddChebyshevTerms(12, block_columns=2, **options)(data).terms
    outputs = (
        torch.cat([TermProp(filter, degree=degree)(rows) for rows in DataLoader(terms, 3)]),
        FilterProp(filter, degree=degree, **options)(data.x, data.edge_index, data.edge_weight),
    )
    assert_close(*outputs)
    if parameters := list(filter.parameters()):
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), parameters) for y in outputs)
        )


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_files_hold_the_same_terms(data, tmp_path, form):
    expected = AddChebyshevTerms(3)(data).terms
    data.x = form(data.x)
    stored = on_disk(tmp_path)(data).terms
    assert stored.shape == expected.shape and len(pickle.dumps(stored)) < 1500
    for nodes in (2, slice(None), [4, 0], torch.tensor([6, 1, 1]), torch.arange(7) > 3):
        assert_close(pickle.loads(pickle.dumps(stored))[nodes], expected[nodes])
    loader = DataLoader(TensorDataset(stored, torch.arange(7)), 3, shuffle=True, num_workers=1)
    for rows, nodes in loader:
        assert_close(rows, expected[nodes])


def test_pyg_slices_stored_terms_with_their_nodes(data, tmp_path):
    expected, data = AddChebyshevTerms(3)(data).terms, on_disk(tmp_path)(data).clone().to("cpu")
    for nodes in (torch.tensor([5, 2, 3]), torch.arange(7) > 3):
        assert_close(data.subgraph(nodes).terms, expected[nodes])
    if WITH_TORCH_SPARSE:
        for batch in NeighborLoader(data, [1], batch_size=4, num_workers=1):
            assert_close(batch.terms, expected[batch.n_id])
    with pytest.raises(TypeError, match="on disk"):
        data.terms.sum()


def test_ranks_split_the_columns_and_nothing_is_computed_twice(data, tmp_path, monkeypatch):
    expected = AddChebyshevTerms(3)(data).terms
    on_disk(tmp_path).write_share(data, 1, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["block-00001.terms"]
    on_disk(tmp_path).write_share(data, 0, 2)
    monkeypatch.setattr(AddChebyshevTerms, "_fill", lambda *_: pytest.fail("computed again"))
    assert_close(on_disk(tmp_path)(data).terms[:], expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.x[0, 4:].add_(1), {}, "differs in features"),
        (lambda d: d.edge_weight.mul_(2), {}, "differs in graph"),
        (lambda d: None, {"degree": 4}, "differs in degree"),
        (lambda d: None, {"self_loops": None}, "differs in self_loops"),
        (lambda d: None, {"normalization": "rw"}, "differs in normalization"),
        (lambda d: None, {"block_columns": 3}, "differs in shape"),
    ],
)
def test_files_of_something_else_are_refused_and_kept(data, tmp_path, change, options, message):
    on_disk(tmp_path)(data)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    change(data)
    with pytest.raises(ValueError, match=message):
        on_disk(tmp_path, **options)(data)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_truncated_file_is_refused(data, tmp_path):
    on_disk(tmp_path)(data)
    path = tmp_path / "block-00000.terms"
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="damaged"):
        on_disk(tmp_path)(data)


def test_a_killed_run_leaves_no_file_that_looks_complete(data, tmp_path):
    torch.save(data.to_dict(), tmp_path / "data.pt")
    script = """
import os, signal, sys, torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_TORCH_SPARSE
from pyg_spectral.transforms import AddChebyshevTerms as Transform
fill, calls = Transform._fill, []
def dying(*args):
    calls.append(1)
    os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 2 else fill(*args)
Transform._fill = dying
Transform(3, path="terms", block_columns=2)(Data.from_dict(torch.load("data.pt")))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    folder = tmp_path / "terms"
    assert sorted(path.suffix for path in folder.iterdir()) == [".partial", ".terms"]
    assert_close(on_disk(folder)(data).terms[:], AddChebyshevTerms(3)(data).terms)
    assert [path.suffix for path in folder.iterdir()] == [".terms"] * 3


def test_work_that_cannot_fit_is_refused(data, tmp_path, monkeypatch):
    with pytest.raises(MemoryError, match="Pass 'path'"):
        AddChebyshevTerms(10**13)(data)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(OSError, match="only 0.0 GB is free"):
        on_disk(tmp_path)(data)
    assert not list(tmp_path.iterdir())


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    def link(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", link)


def interrupt(monkeypatch, owner, name, action):
    """Run `action` just before the next call of `owner.name`."""
    original = getattr(owner, name)

    def interrupted(*args):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*args)

    monkeypatch.setattr(owner, name, interrupted)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.usefixtures("file_system")
class TestSeveralWriters:
    def test_all_finish_the_same_blocks(self, data, tmp_path, monkeypatch):
        expected, fill = AddChebyshevTerms(3)(data).terms, AddChebyshevTerms._fill
        barrier = threading.Barrier(4, timeout=60)

        def together(*args):
            barrier.wait()
            fill(*args)

        monkeypatch.setattr(AddChebyshevTerms, "_fill", together)
        with ThreadPoolExecutor(4) as pool:
            for result in pool.map(on_disk(tmp_path, block_columns=5), [data] * 4):
                assert_close(result.terms[:], expected)
        assert list(contents(tmp_path)) == ["block-00000.terms"]

    def test_one_that_is_overtaken_accepts_the_finished_blocks(self, data, tmp_path, monkeypatch):
        expected = AddChebyshevTerms(3)(data).terms

        def overtake():
            on_disk(tmp_path)(data)
            assert len(contents(tmp_path)) == 3  # the slow writer's partial file is gone
            monkeypatch.setattr(stored_terms, "new_block", lambda *_: pytest.fail("written again"))

        interrupt(monkeypatch, AddChebyshevTerms, "_fill", overtake)
        assert_close(on_disk(tmp_path)(data).terms[:], expected)

    def test_other_terms_that_finish_first_stay(self, data, tmp_path, monkeypatch):
        finished = {}

        def overtake():
            on_disk(tmp_path, self_loops=None)(data)
            finished.update(contents(tmp_path))

        monkeypatch.setattr(stored_terms, "discard_leftovers", lambda _: None)  # not yet
        interrupt(monkeypatch, AddChebyshevTerms, "_fill", overtake)
        with pytest.raises(ValueError, match="differs in self_loops"):
            on_disk(tmp_path)(data)
        assert contents(tmp_path) == {n: b for n, b in finished.items() if n.endswith(".terms")}


@pytest.mark.parametrize("file_system", ["no hard links"], indirect=True)
def test_a_late_rename_does_not_replace_other_terms(data, tmp_path, monkeypatch, file_system):
    other = on_disk(tmp_path, self_loops=None)
    monkeypatch.setattr(stored_terms, "discard_leftovers", lambda _: None)
    interrupt(monkeypatch, Path, "rename", lambda: other(data))
    with pytest.raises(ValueError, match="differs in self_loops"):
        on_disk(tmp_path)(data)
    assert_close(other(data).terms[:], AddChebyshevTerms(3, self_loops=None)(data).terms)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("step", ["write", "fsync"])
def test_a_disk_that_fills_up_keeps_the_finished_files(data, tmp_path, monkeypatch, code, step):
    def full(*_):
        raise OSError(code, os.strerror(code))

    class FullFile(io.FileIO):
        write = full

    def open_file(path, mode):
        return io.BufferedRandom(FullFile(path, mode)) if "x" in mode else io.FileIO(path, mode)

    on_disk(tmp_path).write_share(data, 0, 3)
    before = contents(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="filled up.*Free some"):
        patch.setattr(*((Path, "open", open_file) if step == "write" else (os, "fsync", full)))
        on_disk(tmp_path)(data)
    assert contents(tmp_path) == before
    assert_close(on_disk(tmp_path)(data).terms[:], AddChebyshevTerms(3)(data).terms)


def test_a_rank_needs_room_for_all_blocks_that_nobody_has_begun(data, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10_000))  # two files
    with pytest.raises(OSError, match="Free some space.*another disk.$"):
        on_disk(tmp_path).write_share(data, 0, 3)
    (tmp_path / "block-00001.terms.0.partial").touch()
    with pytest.raises(OSError, match=".partial files can be deleted"):
        on_disk(tmp_path)(data)
    on_disk(tmp_path).write_share(data, 0, 3)
    assert sorted(contents(tmp_path)) == ["block-00000.terms", "block-00001.terms.0.partial"]


@pytest.mark.skipif(sys.platform != "linux", reason="lists the process's maps")
def test_a_file_is_synced_and_closed_before_it_gets_its_name(data, tmp_path, monkeypatch):
    process, link, synced = psutil.Process(), os.link, []

    def in_use():
        files = process.open_files() + process.memory_maps()
        return [file.path for file in files if str(tmp_path) in file.path]

    def checked_link(partial, path):
        assert synced[-1] == partial.read_bytes() and not in_use()
        link(partial, path)

    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.pread(file, 10**6, 0)))
    monkeypatch.setattr(os, "link", checked_link)
    terms = on_disk(tmp_path)(data).terms
    assert len(synced) == len(in_use()) == 3
    rows = terms[:2]
    del terms
    assert not in_use()
    assert_close(rows, AddChebyshevTerms(3)(data).terms[:2])


def test_more_blocks_than_a_process_may_open(tmp_path):
    data, limits = Data(torch.randn(3, 9000), PATH), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        rows = AddChebyshevTerms(2, path=tmp_path)(data).clone().terms[[2, 0]]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert torch.equal(rows, AddChebyshevTerms(2)(data).terms[[2, 0]])


def test_a_block_is_written_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_terms, "_CHUNK_BYTES", 1 << 16)
    terms, path = torch.randn(5001, 21, 8), stored_terms.block_path(tmp_path, 0)
    header = {"dtype": "float32", "shape": list(terms.shape)}
    tracemalloc.start()
    with stored_terms.new_block(path, header) as block:
        for k in range(21):
            block[:, k] = terms[:, k]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < terms.nbytes / 8
    assert torch.equal(stored_terms.StoredTerms(tmp_path, [header])[:], terms)


def test_errors(data):
    with pytest.raises(ValueError, match="without 'lambda_max'"):
        TermProp(filters.Chebyshev(20, lambda_max=1.4))
    with pytest.raises(ValueError, match="ToUndirected"):
        AddChebyshevTerms(2)(Data(torch.ones(3, 1), PATH[:, :3]))
    with pytest.raises(ValueError, match=r"\[0, 2\]"):
        AddChebyshevTerms(2, normalization=None)(Data(torch.ones(6, 1), star(5)))
    with pytest.raises(ValueError, match=r"AddChebyshevTerms\(5\)"):
        TermProp(filters.GPR(5))(AddChebyshevTerms(2)(data).terms)
