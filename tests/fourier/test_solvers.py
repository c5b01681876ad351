"""The sparse solver, on crowded spectra, and on repeated eigenvalues that ARPACK would miss."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import psutil
import pytest
import scipy.sparse
import torch
from torch_geometric.datasets import HeterophilousGraphDataset
from torch_geometric.utils import get_laplacian, to_dense_adj, to_undirected

from benchmarks import zoo
from pyg_spectral import Eigenbasis, filters, normalize
from pyg_spectral.solvers import amplifier, iteration, solve
from pyg_spectral.solvers.components import kernel_matrix
from pyg_spectral.solvers.eigenspaces import eigenspaces

import oracle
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


def choose(filter, monkeypatch):
    if filter == "polynomial":
        monkeypatch.setattr(amplifier, "sparse_order", lambda *_: None)
    if filter == "inverse":
        monkeypatch.setattr(amplifier, "_PRODUCT", 1e6)
    dense_modes = solve._dense_modes

    def small_only(parts, first, *rest):
        assert parts.sizes[first] <= 400, "a large component was solved densely"
        return dense_modes(parts, first, *rest)

    monkeypatch.setattr(solve, "_dense_modes", small_only)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("normalization", ["sym", None])
@pytest.mark.parametrize("filter", ["chosen", "polynomial", "inverse"])
def test_no_mode_is_missed(name, normalization, filter, monkeypatch):
    choose(filter, monkeypatch)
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


@pytest.mark.parametrize("name", zoo.ZOO)
@pytest.mark.parametrize("filter", ["chosen", "inverse"])
def test_the_zoo(name, filter, monkeypatch):
    choose(filter, monkeypatch)
    make, _, normalization = zoo.ZOO[name]
    graph = make(1000)
    edges = graph.edge_index, graph.edge_weight, graph.num_nodes
    options = {"normalization": normalization, "dtype": torch.float64}
    basis = Eigenbasis.from_graph(*edges, k=16, **options)
    lap = torch.sparse_coo_tensor(*normalize(*edges, **options)).to_dense()
    values, vectors = torch.linalg.eigvalsh(lap), basis.vectors
    assert basis.rank.max() >= 16 and values[basis.num_modes] > basis.values[-1]
    assert (basis.values - values[: basis.num_modes]).abs().max() < 1e-13 * values[-1]
    assert (lap @ vectors - vectors * basis.values).abs().max() < 1e-9 * values[-1]
    assert_close(vectors.T @ vectors, torch.eye(basis.num_modes))


def test_a_long_path_has_its_exact_eigenvalues():
    basis, steps = solved(path(400_000), 16, normalization=None), torch.arange(17).double()
    exact = 4 * (steps * torch.pi / 800_000).sin() ** 2
    torch.testing.assert_close(basis.values, exact, rtol=1e-6, atol=0)


def test_a_virtual_node_on_a_long_path():
    basis = solved(zoo.path(10_000, virtual_node=True).edge_index, 16, normalization=None)
    exact = 4 * (torch.arange(1, 17).double() * torch.pi / 20_000).sin() ** 2
    torch.testing.assert_close(basis.values[1:] - 1, exact, rtol=1e-6, atol=0)


@pytest.mark.parametrize("heavy", [0, 100, 149])
def test_a_heavy_edge_merges_no_eigenvalues(heavy):
    index = path(300)
    weight = torch.where(index.min(0).values == heavy, 1e8, 1.0).double()
    basis = Eigenbasis.from_graph(index, weight, normalization=None)
    assert len(basis.values.unique()) == len(basis.space.unique()) == 300
    heat = torch.matrix_exp(-oracle.laplacian(index, weight, 300, None))
    assert_close(basis.diagonal(filters.Heat(1.0)), heat.diagonal(), 1e-6)


def test_a_heavy_component_leaves_the_others_their_accuracy():
    index = torch.cat([path(40), path(5) + 40], dim=1)
    weight = torch.where(index[0] < 40, 1.0, 1e14).double()
    basis = Eigenbasis.from_graph(index, weight, k=6, normalization=None)
    assert_close(basis.values[1:], solved(path(40), 6, normalization=None).values)


def test_close_eigenvalues_do_not_merge_through_a_chain():
    values = 10 + np.cumsum([0, 0.1, 0.7, 0.3, 0.8, 0.6, 0.9, 3])
    space, merged = eigenspaces(values, np.ones(8))
    assert space.tolist() == [1, 1, 2, 2, 3, 3, 4, 5]
    assert abs(merged - values).max() <= 0.5


def test_weights_that_rounding_made_unequal_keep_their_null_space():
    index = path(2000)
    weight = 1 + 2e-7 * torch.randn(index.size(1), dtype=torch.float64)
    for normalization in ("sym", None):
        basis = Eigenbasis.from_graph(index, weight, k=2, normalization=normalization)
        assert basis.rank.tolist() == [0, 1, 2]


@pytest.mark.parametrize("filter", ["polynomial", "inverse"])
def test_negative_weights(filter, monkeypatch):
    index = edges_of(nx.gnm_random_graph(500, 3000, seed=0))
    weight = torch.where(index.sum(0) % 5 == 0, -1.0, 1.0).double()
    full = Eigenbasis.from_graph(index, weight, normalization=None)
    choose(filter, monkeypatch)
    low = Eigenbasis.from_graph(index, weight, k=4, normalization=None)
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


@pytest.mark.parametrize("leaves", [30, 500, 1500])
def test_an_eigenspace_that_fills_the_spectrum(leaves):
    assert solved(star(leaves), 2).values.tolist() == pytest.approx([0] + [1] * (leaves - 1))


@pytest.mark.parametrize("leaves", [300, 50_000])
def test_rounding_in_a_hubs_degree_leaves_the_null_space_alone(leaves):
    index = torch.cat([star(leaves), path(100) + leaves], dim=1)
    assert solved(index, 1, edge_weight=torch.ones(index.size(1)).double() / 10).rank.tolist() == [
        0,
        1,
    ]


def test_a_crowd_above_a_lone_low_mode_without_a_factor(monkeypatch):
    choose("polynomial", monkeypatch)
    basis = solved(zoo.path(500, virtual_node=True).edge_index, 4, normalization=None)
    exact = 4 * (torch.arange(1, 5).double() * torch.pi / 1000).sin() ** 2
    torch.testing.assert_close(basis.values[1:] - 1, exact, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["torus", "random"])
def test_repeats_and_leaves_the_random_state_alone(name):
    index = edges_of(GRAPHS[name][0]())
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert torch.equal(solved(index, 9).vectors, solved(index, 9).vectors)
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1] == np.random.get_state()[1]).all()


def test_no_convergence_raises(monkeypatch):
    monkeypatch.setattr(iteration, "_MOST_ROUNDS", 2)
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

    def test_a_path_too_long_to_hold(self):
        with pytest.raises(MemoryError, match="GB.*smaller k"):
            solved(path(1_000_000), 100)

    def test_a_factor_that_is_needed_but_does_not_fit(self, monkeypatch):
        monkeypatch.setattr(amplifier.Inverse, "bytes", 5e9)
        assert solved(edges_of(GRAPHS["torus"][0]()), 4).num_modes == 5
        with pytest.raises(MemoryError, match="factorising"):
            solved(path(20_000), 4)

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


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("k", [0, 16])
def test_twins_survive_a_mode_that_drowns_the_block(seed, k):
    index = edges_of(nx.complete_bipartite_graph(5, 420) if seed % 2 else nx.windmill_graph(150, 4))
    draws = torch.rand(451, 451, generator=torch.Generator().manual_seed(seed))
    weight = torch.where(draws[index.min(0).values, index.max(0).values] < 0.05, -1.0, 1.0).double()
    full, low = (
        solved(index, count, edge_weight=weight, normalization=None) for count in (None, k)
    )
    cut = max([0.0, *full.values[full.rank == k].tolist()])
    assert_close(low.values, full.values[full.values <= cut + 1e-10])


def test_directions_that_a_huge_correction_drowned_are_drawn_anew():
    """Here they come back as noise that is alike on the twins, and well above rounding."""
    lap = scipy.sparse.csr_array(oracle.laplacian(star(99), None, 100, None).numpy())
    alike = torch.randn(100, 16, dtype=torch.float64)
    alike[51:] = alike[50]
    block = 1e17 * (alike[:, :1] + 1e-11 * alike)
    found = iteration._rayleigh_ritz(kernel_matrix(lap, 200.0), block, None, np.random.SFC64(0))[1]
    assert_close(found.T @ found, torch.eye(16))
    assert torch.linalg.matrix_rank(found[51:] - found[50], atol=1e-3) == 15
