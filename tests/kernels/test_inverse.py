import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from pyg_spectral.kernels.cpu.inverse import Inverse, sparse_order
from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.kernels.update import Update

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
