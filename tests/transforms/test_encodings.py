import pytest
import torch
import torch_geometric.transforms as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader

from pyg_spectral import filters, rayleigh_quotient
from pyg_spectral.transforms import AddFilterDiagonal, AddLaplacianEigenvectorPE

import oracle
from cases import assert_close
from graphs import PATH, messy, path, ring, star


def connected(n, symmetric=True):
    index = torch.cat([ring(n), torch.randint(n, (2, n))], dim=1)
    weight = torch.rand(2 * n, dtype=torch.float64) + 0.5
    if symmetric:
        index, weight = torch.cat([index, index.flip(0)], dim=1), weight.repeat(2)
    return Data(torch.ones(n, 1).double(), index, edge_weight=weight)


def encoding(data, k, **options):
    return AddLaplacianEigenvectorPE(k, **options)(data).laplacian_eigenvector_pe


@pytest.mark.parametrize("n", [20, 150, 600])
@pytest.mark.parametrize("is_undirected", [False, True])
@pytest.mark.parametrize("attr_name", ["pe", None])
def test_pygs_columns_and_its_use_of_the_random_state(n, is_undirected, attr_name):
    data, found = connected(n), []
    for kind in (AddLaplacianEigenvectorPE, pyg.AddLaplacianEigenvectorPE):
        torch.manual_seed(0)
        transform = kind(5, attr_name, is_undirected)
        assert isinstance(transform, pyg.AddLaplacianEigenvectorPE)
        found.append((transform(data)[attr_name or "x"], torch.rand(1)))
    (ours, our_next), (theirs, their_next) = found
    torch.testing.assert_close(ours * (ours * theirs).sum(0).sign(), theirs)
    assert our_next == their_next and data.x.size(1) == 1


def test_signs_are_drawn_anew():
    data = connected(20)
    assert len({tuple(encoding(data, 3)[0].sign().tolist()) for _ in range(60)}) == 8


def test_a_directed_graph_is_treated_as_pyg_does():
    data = connected(30, symmetric=False)
    torch.manual_seed(0)
    expected = pyg.AddLaplacianEigenvectorPE(4)(data).laplacian_eigenvector_pe
    torch.manual_seed(0)
    assert torch.equal(encoding(data, 4), expected)
    for n in (3, 100):
        padded = encoding(connected(n, symmetric=False), 120)
        assert padded.shape == (n, 120) and not padded[:, n - 1 :].any()


@pytest.mark.parametrize(
    ("index", "n", "filled"),
    [
        (PATH, 3, 2),
        (PATH[:, :0], 1, 0),
        (PATH[:, :0], 0, 0),
        (torch.cat([PATH, PATH + 3], 1), 6, 4),
    ],
)
def test_a_small_graph_is_padded(index, n, filled):
    found = encoding(Data(edge_index=index, num_nodes=n), 5)
    assert found.shape == (n, 5) and found.dtype == torch.float32
    assert_close(found.T @ found, (torch.arange(5) < filled).double().diag(), 1e-6)


@pytest.mark.parametrize("attr_name", ["pe", None])
@pytest.mark.parametrize("has_features", [True, False])
def test_each_graph_of_a_batch_gets_its_own(attr_name, has_features):
    graphs = [connected(9), connected(3), connected(12, symmetric=False), connected(1)]
    empty = Data(torch.ones(0, 1).double(), PATH[:, :0], edge_weight=torch.ones(0).double())
    graphs = [*graphs, empty, connected(5), empty.clone()]
    for graph in graphs:
        graph.num_nodes, graph.x = graph.num_nodes, graph.x if has_features else None
    transform, name = AddLaplacianEigenvectorPE(4, attr_name), attr_name or "x"
    batch = Batch.from_data_list(graphs)
    torch.manual_seed(0)
    expected = [transform(graph)[name] for graph in graphs]
    torch.manual_seed(0)
    out = transform(batch)
    assert_close(out[name], torch.cat(expected))
    for graph, rows in zip(out.to_data_list(), expected, strict=True):
        assert_close(graph[name], rows)
    assert set(batch[0].keys()) == set(graphs[0].keys())


def test_a_batch_whose_edges_were_changed():
    batch = Batch.from_data_list([Data(edge_index=path(n), num_nodes=n) for n in (5, 8)])
    before = encoding(batch, 3)
    batch.edge_index = batch.edge_index[:, torch.randperm(batch.num_edges)]
    assert_close(encoding(batch, 3).abs(), before.abs(), 1e-6)
    batch.edge_index = path(5)
    assert_close(encoding(batch, 3)[:5].abs(), before[:5].abs(), 1e-6)
    batch.edge_index = path(13)
    with pytest.raises(ValueError, match="joins two graphs"):
        encoding(batch, 3)


def test_a_vast_eigenspace_at_the_cut_is_no_obstacle():
    index = star(50_000)
    found = encoding(Data(edge_index=index, num_nodes=50_001), 4).double()
    assert_close(found.T @ found, torch.eye(4), 1e-6)
    assert_close(rayleigh_quotient(found, index, self_loops=None), torch.ones(4), 1e-6)


def test_cora_has_its_lowest_eigenvalues_beyond_the_null_space(planetoid):
    data = planetoid("Cora")
    values = rayleigh_quotient(encoding(data, 50), data.edge_index, self_loops=None)
    assert float(values.sum()) == pytest.approx(2.590188968, rel=1e-6)


def test_every_proteins_graph(data_root):
    dataset = TUDataset(data_root("PROTEINS"), "PROTEINS", transform=AddLaplacianEigenvectorPE(8))
    (batch,) = DataLoader(dataset, batch_size=len(dataset))
    assert batch.laplacian_eigenvector_pe.shape == (batch.num_nodes, 8)


def test_the_heat_kernel_signature():
    sample, times = messy(), [0.5, 2.0]
    data = Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight)
    expected = torch.stack(
        [torch.matrix_exp(-t * oracle.laplacian(*sample)).diag() for t in times], 1
    )
    for heat in (filters.Heat(times, learnable=True), filters.Bank(map(filters.Heat, times))):
        stored = AddFilterDiagonal(heat)(data).filter_diagonal
        assert_close(stored, expected)
        assert not stored.requires_grad
    appended = AddFilterDiagonal(filters.Heat(2.0), attr_name=None)(data).x
    assert_close(appended, torch.cat([data.x, expected[:, 1:]], dim=1))
    low = AddFilterDiagonal(filters.Heat(times), k=2)(Data(edge_index=path(500), num_nodes=500))
    assert low.filter_diagonal.sum(0).tolist() == pytest.approx([3, 3], abs=1e-3)


def test_a_dataset_can_tell_other_options_by_the_repr():
    heats = [AddFilterDiagonal(filters.Heat(times)) for times in ([1, 2], [1, 3], [1, 2])]
    assert repr(heats[0]) == repr(heats[2]) != repr(heats[1])
    assert "k=8" in repr(AddLaplacianEigenvectorPE(8))
    assert len({repr(AddFilterDiagonal(filters.Function(f))) for f in (torch.sin, torch.cos)}) == 2


def weighted_path(weight, nodes=None):
    index = path(len(weight) + 1)
    return Data(
        edge_index=index,
        edge_weight=weight[index.min(0).values],
        num_nodes=nodes or len(weight) + 1,
    )


@pytest.mark.parametrize("middle", [1e-20, -0.5])
def test_a_lone_node_changes_no_column(middle):
    weight = (0.5 + torch.rand(39).double()).index_fill(0, torch.tensor(15), middle)
    weight[14] = weight[16] = 1
    alone, beside = (encoding(weighted_path(weight, nodes), 3)[:40] for nodes in (40, 41))
    assert_close(alone[:, 1:].abs(), beside[:, 1:].abs())


@pytest.mark.parametrize("n", [50, 1500])
def test_a_subnormal_degree(n):
    weight = torch.ones(n - 1).double().index_fill(0, torch.tensor(n - 2), 1e-310)
    assert_close(
        encoding(weighted_path(weight), 3)[:-1].abs(),
        encoding(weighted_path(weight[:-1]), 3).abs(),
        1e-7,
    )


def test_a_vast_null_space_within_a_component_is_no_obstacle():
    weight = torch.ones(49_999).double()
    weight[1::2] = 1e-30
    found = encoding(weighted_path(weight), 4)
    assert_close(found.T @ found, torch.eye(4))
