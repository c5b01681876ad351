from collections import Counter
from functools import partial

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.kernels.update import Update
from pyg_spectral.solvers import inverse as pieces
from pyg_spectral.solvers.inverse import Inverse, sparse_order

from cases import assert_close

PRICES = 0.0, 1.0, 0.0


def laplacian(graph):
    return scipy.sparse.csr_array(nx.laplacian_matrix(graph).astype(float))


@settings(max_examples=100)
@given(
    st.integers(1, 150),
    st.sampled_from([0.01, 0.05, 0.3, 1.0]),
    st.integers(0, 2),
    st.integers(0, 99),
)
def test_a_step_and_the_count_of_eigenvalues_below_the_shift(nodes, density, hubs, seed):
    graph = nx.gnp_random_graph(nodes, density, seed)
    graph.add_edges_from((hub, node) for hub in range(hubs) for node in range(hub + 1, nodes))
    matrix = laplacian(graph)
    order = sparse_order(matrix, PRICES, np.inf)
    assert sorted(order) == list(range(nodes))
    inverse, dense = Inverse(matrix, order), torch.from_numpy(matrix.toarray())
    x, previous, term = torch.randn(3, nodes, 24, dtype=torch.float64)
    update = Update(2.0, 0.5, -1.0, previous, term, torch.randn(24, dtype=torch.float64))
    for shift in (-0.1, 0.7317):
        assert inverse.factorise(shift) == (torch.linalg.eigvalsh(dense) < shift).sum()
        solved = torch.linalg.solve(dense - shift * torch.eye(nodes).double(), x)
        assert_close(inverse.step(x, update, False), update.finish(solved, x), 1e-8)


def test_a_singular_shift_has_no_count():
    matrix = laplacian(nx.path_graph(5))
    assert Inverse(matrix, sparse_order(matrix, PRICES, np.inf)).factorise(0.0) is None


@pytest.mark.parametrize(
    "graph",
    [nx.grid_2d_graph(40, 40), nx.grid_graph([10] * 3), nx.barabasi_albert_graph(900, 2, 0)],
    ids=["grid", "cube", "hubs"],
)
def test_the_factor_is_as_sparse_as_superlus_and_a_budget_stops_the_search(graph):
    matrix = laplacian(graph)
    entries = Inverse(matrix, sparse_order(matrix, PRICES, np.inf)).entries
    regular = (matrix + scipy.sparse.eye_array(len(graph))).tocsc()
    assert entries < 1.15 * splu(regular, "MMD_AT_PLUS_A", diag_pivot_thresh=0).L.nnz
    assert sparse_order(matrix, PRICES, entries / 2) is None


def solve(matrix, x):
    order = sparse_order(matrix, PRICES, np.inf)
    inverse = Inverse(matrix, order)
    below, out = inverse.factorise(0.7317), x.clone()
    update = Update(2.0, 0.5, -1.0, x, x, x[0])
    return inverse, (torch.from_numpy(order), below, inverse.step(out, update, False, out))


def before_each_compiled_call(monkeypatch, action):
    """`action` gets the loop's name, at the moments when Python would handle Ctrl-C."""
    launch = pieces.launch
    monkeypatch.setattr(pieces, "jitted", lambda name: action(name) or jitted(name))
    monkeypatch.setattr(pieces, "launch", lambda *job: action("solve") or launch(*job))


@pytest.mark.parametrize("size", [1, 500, 200_000])
@pytest.mark.parametrize("threads", [1, 3])
def test_long_loops_run_in_bounded_pieces_with_the_same_result(size, threads, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    matrix, x = laplacian(nx.grid_graph([7] * 3)), torch.randn(343, 390, dtype=torch.float64)
    (inverse, expected), calls = solve(matrix, x), Counter()
    monkeypatch.setattr(pieces, "ENTRIES_OF_A_PIECE", size, raising=False)
    before_each_compiled_call(monkeypatch, lambda name: calls.update([name]))
    torch.testing.assert_close(solve(matrix, x)[1], expected, rtol=0, atol=0)
    least_work = {
        "ordering.minimum_degree": matrix.nnz,
        "ordering.elimination_tree": inverse.entries,
        "factors.factorise": inverse.products / pieces.LANES,
        "factors.pad_columns": inverse.entries,
        "solve": 2 * inverse.entries * x.size(1) / pieces.LANES / threads,
    }
    for name, work in least_work.items():  # A piece may finish the row or column that it is in.
        assert calls[name] >= work / (size + len(x)), name


@pytest.mark.parametrize("loop", ["factors.factorise", "factors.pad_columns", "solve"])
def test_an_interrupt_leaves_no_half_of_a_factor_in_use(loop, monkeypatch):
    monkeypatch.setattr(pieces, "ENTRIES_OF_A_PIECE", 500, raising=False)
    matrix, x = laplacian(nx.grid_graph([7] * 3)), torch.randn(343, 20, dtype=torch.float64)
    (inverse, _), calls = solve(matrix, x), Counter()
    expected = inverse.step(x, Update(), False)

    def interrupt(name):
        calls.update([name])
        if name == loop and calls[name] == 3:
            raise KeyboardInterrupt

    before_each_compiled_call(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        inverse.step(x, Update(), False) if loop == "solve" else inverse.factorise(-1.0)
    if loop != "solve":
        assert inverse.below is None
        with pytest.raises(RuntimeError, match="interrupted"):
            inverse.step(x, Update(), False)
        inverse.factorise(0.7317)
    assert inverse.step(x, Update(), False).equal(expected)


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_components(pairs):
    row, col = np.array(pairs, dtype=np.int64).reshape(-1, 2).T.copy()
    label, place, sizes = jitted("labels.components")(row, col, 30)
    matrix = scipy.sparse.csr_array((np.ones(len(row)), (row, col)), (30, 30))
    assert label.tolist() == connected_components(matrix, directed=False)[1].tolist()
    assert all(
        place[label == part].tolist() == list(range(size)) for part, size in enumerate(sizes)
    )
