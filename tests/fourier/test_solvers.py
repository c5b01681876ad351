"""The sparse solvers, on graphs whose repeated eigenvalues ARPACK alone would miss."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import psutil
import pytest
import torch
from torch_geometric.datasets import HeterophilousGraphDataset
from torch_geometric.utils import get_laplacian, to_dense_adj, to_undirected

from pyg_spectral import Eigenbasis, normalize
from pyg_spectral.fourier import solve

from cases import assert_close
from graphs import path, star


def edges_of(graph):
    return to_undirected(torch.tensor(list(nx.convert_node_labels_to_integers(graph).edges)).T)


def spider(legs, length):
    graph = nx.Graph()
    for leg in range(legs):
        nx.add_path(graph, ["centre", *((leg, i) for i in range(length))])
    return graph


GRAPHS = {
    "hypercube": (lambda: nx.hypercube_graph(10), 12),
    "ternary tree": (lambda: nx.balanced_tree(3, 6), 10),
    "torus": (lambda: nx.grid_2d_graph(30, 30, periodic=True), 14),
    "spider": (lambda: spider(60, 15), 3),
    "path": (lambda: nx.path_graph(900), 8),
    "random": (lambda: nx.gnm_random_graph(900, 3000, seed=0), 20),
    "equal small components": (lambda: nx.disjoint_union_all([nx.cycle_graph(9)] * 80), 5),
    "equal large components": (
        lambda: nx.disjoint_union_all([nx.barabasi_albert_graph(420, 2, 0)] * 3),
        4,
    ),
    "mixed components": (
        lambda: nx.disjoint_union_all(
            [nx.hypercube_graph(9), nx.path_graph(450), nx.path_graph(30)]
        ),
        6,
    ),
    "only the null space": (lambda: nx.hypercube_graph(9), 0),
}


def solved(index, k, **options):
    return Eigenbasis.from_graph(index, k=k, self_loops=None, dtype=torch.float64, **options)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("normalization", ["sym", None])
@pytest.mark.parametrize("solver", ["chosen", "block iteration", "shift-invert"])
def test_no_mode_is_missed(name, normalization, solver, monkeypatch):
    if solver != "chosen":
        monkeypatch.setattr(solve, "is_thin", lambda *_: solver == "shift-invert")
    dense_modes = solve._dense_modes

    def small_only(blocks, count):
        assert blocks.shape[0] <= 400 * count, "a large component was solved densely"
        return dense_modes(blocks, count)

    monkeypatch.setattr(solve, "_dense_modes", small_only)
    index, k = edges_of(GRAPHS[name][0]()), GRAPHS[name][1]
    basis, n = solved(index, k, normalization=normalization), int(index.max()) + 1
    entries = get_laplacian(index, normalization=normalization, dtype=torch.float64)
    lap = to_dense_adj(entries[0], edge_attr=entries[1], max_num_nodes=n)[0]
    values = torch.linalg.eigvalsh(lap)
    cut = [0.0, *values[values > 1e-9]][k]
    assert_close(basis.values, values[values <= cut + 1e-9])
    vectors = basis.vectors
    assert_close(lap @ vectors, vectors * basis.values, 1e-8)
    assert_close(vectors.T @ vectors, torch.eye(basis.num_modes))


def test_negative_weights():
    index = edges_of(nx.gnm_random_graph(500, 3000, seed=0))
    weight = torch.where(index.sum(0) % 5 == 0, -1.0, 1.0).double()
    full, low = (Eigenbasis.from_graph(index, weight, k=k, normalization=None) for k in (None, 4))
    assert full.values[0] < 0
    assert_close(low.values, full.values[: low.num_modes])
    assert low.num_modes == max(5, int((full.values <= 0).sum()))


def test_gaussian_weights_that_all_but_disconnect_the_graph():
    distances = torch.cdist(*[torch.randn(600, 8, dtype=torch.float64)] * 2)
    nearest = distances.topk(11, largest=False).indices[:, 1:]
    index = to_undirected(torch.stack([torch.arange(600).repeat_interleave(10), nearest.flatten()]))
    weight = torch.exp(-4 * distances[index.min(0).values, index.max(0).values] ** 2)
    full, low = (Eigenbasis.from_graph(index, weight, k=k) for k in (None, 8))
    assert low.rank.max() >= 8
    assert_close(low.values, full.values[: low.num_modes])


def test_an_eigenspace_that_fills_the_spectrum():
    assert solved(star(500), 2).values.tolist() == pytest.approx([0] + [1] * 499)


@pytest.mark.parametrize("name", ["torus", "random"])
def test_repeats_and_leaves_the_random_state_alone(name):
    index = edges_of(GRAPHS[name][0]())
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert torch.equal(solved(index, 9).vectors, solved(index, 9).vectors)
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1] == np.random.get_state()[1]).all()


def test_no_convergence_raises(monkeypatch):
    monkeypatch.setattr(solve, "_MOST_ROUNDS", 2)
    monkeypatch.setattr(solve, "_DIRECT_NODES", 10)
    with pytest.raises(RuntimeError, match="did not converge"):
        solved(edges_of(GRAPHS["random"][0]()), 9)


@pytest.fixture
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=4e9))


@pytest.mark.usefixtures("four_gigabytes")
class TestRefusals:
    def test_a_full_basis_suggests_k(self):
        with pytest.raises(MemoryError, match="GB.*Pass k"):
            Eigenbasis.from_graph(path(100_000))

    @pytest.mark.parametrize("normalization", ["sym", None])
    def test_a_huge_star(self, normalization):
        with pytest.raises(MemoryError, match="at the cut repeats"):
            solved(star(50_000), 4, normalization=normalization)

    def test_a_huge_star_beyond_the_cut_is_no_obstacle(self):
        basis = solved(torch.cat([star(20_000), path(20_002) + 20_001], dim=1), 4)
        assert basis.rank.tolist() == [0, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "modes", "zeros", "total"),
    [
        ("Cora", 128, 78, 2.590188968),
        ("CiteSeer", 512, 390, 6.549616261),
        ("PubMed", 64, 1, 2.411897928),
        ("tolokers", 64, 1, 12.75926214),
        ("road_ny", 32, 1, 1.022014435e-3),
    ],
)
def test_real_graphs(name, modes, zeros, total, data_root, planetoid):
    if name == "road_ny":
        pairs = np.loadtxt(data_root(name) / name / "raw/NY.gr.xz", dtype="int64", skiprows=1)
        index = to_undirected(torch.from_numpy(pairs.T - 1))
    elif name == "tolokers":
        index = HeterophilousGraphDataset(data_root(name), name)[0].edge_index
    else:
        index = planetoid(name).edge_index
    basis = solved(index, modes - zeros)
    assert (basis.num_modes, int((basis.values == 0).sum())) == (modes, zeros)
    assert float(basis.values.sum()) == pytest.approx(total, rel=1e-9)
    lap = torch.sparse_coo_tensor(*normalize(index, self_loops=None, dtype=torch.float64))
    spectrum = torch.randn(modes, 1, dtype=torch.float64)
    assert_close(lap @ basis.igft(spectrum), basis.igft(basis.values[:, None] * spectrum))
