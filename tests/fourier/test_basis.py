import io

import pytest
import torch
import torch_geometric.transforms as T
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader

from pyg_spectral import Eigenbasis, filters
from pyg_spectral.nn import FourierConv
from pyg_spectral.transforms import AddEigenbasis

import oracle
from cases import FILTERS, assert_close
from graphs import PATH, SIX_NODES, messy, path, samples, star


def as_data(sample):
    return Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight)


@settings(max_examples=100)
@given(
    samples(symmetric=True),
    st.none() | st.integers(0, 5),
    st.sampled_from(["sym", None]),
    st.sampled_from([1.0, 0, None]),
)
def test_against_a_dense_solve(sample, k, normalization, self_loops):
    options = {"normalization": normalization, "self_loops": self_loops}
    basis = Eigenbasis.from_graph(*sample, k=k, dtype=torch.float64, **options)
    lap = oracle.laplacian(*sample, **options)
    values = torch.linalg.eigvalsh(lap)
    others = [0.0, *values[values > 1e-9].tolist()]
    if k is not None and k < len(others):
        values = values[values <= others[k] + 1e-9]
    assert_close(basis.values, values)
    vectors = basis.vectors
    assert_close(lap @ vectors, vectors * basis.values)
    assert_close(vectors.T @ vectors, torch.eye(len(values)))
    assert torch.equal(basis.space[:, None] == basis.space, (values[:, None] - values).abs() < 1e-9)


def test_parseval_and_inversion_in_a_batch_of_small_and_large_blocks():
    graphs = [Data(torch.randn(n + 1, 3).double(), path(n)) for n in (3, 150, 1, 140, 20)]
    batch = Batch.from_data_list([AddEigenbasis()(graph) for graph in graphs])
    basis = Eigenbasis.from_data(batch)
    spectrum = basis.gft(batch.x)
    assert_close(spectrum, basis.vectors.T @ batch.x)
    assert_close(basis.igft(spectrum), batch.x)
    assert_close(basis.gft(batch.x[:, 0]), spectrum[:, 0])
    assert_close(torch.func.vmap(basis.gft)(batch.x.T).T, spectrum)
    for number, graph in enumerate(graphs):
        assert_close(spectrum[basis.mode_batch == number].norm(dim=0), graph.x.norm(dim=0))
    assert torch.autograd.gradcheck(basis.gft, batch.x.requires_grad_(), fast_mode=True)


def test_free_ignores_the_solvers_rotation_and_any_modes_beyond_its_own():
    data = AddEigenbasis()(Data(torch.randn(6, 3).double(), star(5)))
    layer = FourierConv(3, 2, filters.Free(2, init=torch.rand(3))).double()
    expected = layer(data.x, Eigenbasis.from_data(data))
    repeated = data.eigenbasis["vectors"].view(6, 6)[:, 1:5]
    repeated.copy_(repeated @ torch.linalg.qr(torch.randn(4, 4).double()).Q)
    assert_close(layer(data.x, Eigenbasis.from_data(data)), expected)
    assert_close(layer(data.x, Eigenbasis.from_graph(star(5), k=2, dtype=torch.float64)), expected)


def test_free_like_starts_from_the_eigenvalues():
    basis = Eigenbasis.from_graph(SIX_NODES, num_nodes=8)
    theta = filters.Free.like(basis).theta
    assert basis.rank.tolist() == [0, 0, 0, 1, 2, 3, 4, 5]
    assert_close(theta, 1 / (1 + 4 * basis.values[2:]), 1e-6)


def test_memory_follows_the_blocks():
    index = torch.cat([PATH + 3 * i for i in range(3000)], dim=1)
    data = AddEigenbasis()(Data(torch.randn(9000, 2), index))
    basis = Eigenbasis.from_data(data)
    assert data.eigenbasis["vectors"].numel() == 9 * 3000
    assert_close(basis.igft(basis.gft(data.x)), data.x, 1e-5)


def test_survives_a_dataset_and_its_loader(tmp_path):
    graphs = [
        AddEigenbasis(3, attr_name="node_batch_index")(as_data(messy(n, n, seed=n)))
        for n in range(3, 9)
    ]
    InMemoryDataset.save(graphs, tmp_path / "data.pt")
    dataset = InMemoryDataset()
    dataset.load(tmp_path / "data.pt")
    (batch,) = DataLoader(dataset, batch_size=6)
    each = [Eigenbasis.from_data(graph, "node_batch_index").vectors for graph in graphs]
    assert_close(Eigenbasis.from_data(batch, "node_batch_index").vectors, torch.block_diag(*each))
    assert_close(Eigenbasis.from_data(batch[4], "node_batch_index").vectors, each[4])


def test_every_proteins_graph(data_root):
    dataset = TUDataset(data_root("PROTEINS"), "PROTEINS", transform=AddEigenbasis(16))
    for batch in DataLoader(dataset, batch_size=64):
        basis = Eigenbasis.from_data(batch)
        modes = basis.mode_batch.bincount()
        assert (modes >= batch.ptr.diff().clamp(max=17)).all()
        spectrum = torch.randn(basis.num_modes)
        assert_close(basis.gft(basis.igft(spectrum)), spectrum, 1e-5)


def rewired(data):
    data.edge_index = data.edge_index.clone()
    data.edge_index[0, 0] = data.num_nodes - 1
    return data


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.subgraph(torch.arange(6)),
        lambda data: data.subgraph(torch.arange(7).roll(1)),
        lambda data: data.update({"edge_weight": data.edge_weight * 1.001}),
        lambda data: data.update({"edge_weight": None}),
        T.AddSelfLoops(),
        rewired,
    ],
)
def test_a_stale_basis_is_refused(change):
    fresh = AddEigenbasis()(as_data(messy()))
    stale = change(fresh.clone())
    with pytest.raises(ValueError, match="since its eigenbasis was computed"):
        Eigenbasis.from_data(stale)
    if set(stale.keys()) == set(fresh.keys()):
        with pytest.raises(ValueError, match="since its eigenbasis was computed"):
            Eigenbasis.from_data(Batch.from_data_list([fresh, stale]))


def test_harmless_changes_are_accepted():
    data = AddEigenbasis()(Data(torch.randn(6, 2), SIX_NODES))
    expected = Eigenbasis.from_data(data).vectors
    for change in (T.ToUndirected(), T.ToSparseTensor(), lambda d: d.sort(sort_by_row=False)):
        assert torch.equal(Eigenbasis.from_data(change(data.clone())).vectors, expected)


def test_other_weight_attributes():
    sample = messy()
    data = Data(sample.features(), sample.edge_index, sample.edge_weight[:, None])
    basis = Eigenbasis.from_data(AddEigenbasis(weight_attr="edge_attr")(data))
    assert_close(basis.values, Eigenbasis.from_graph(*sample).values)
    assert "weight_attr='edge_attr'" in repr(AddEigenbasis(weight_attr="edge_attr"))


def test_a_later_format_is_refused():
    data = AddEigenbasis()(as_data(messy()))
    saved = io.BytesIO()
    torch.save(data.to_dict(), saved)
    saved.seek(0)
    data = Data.from_dict(torch.load(saved, weights_only=True))
    data.eigenbasis["header"][0, 0] = 3
    with pytest.raises(ValueError, match="format 3.*Upgrade"):
        Eigenbasis.from_data(data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Eigenbasis.from_graph(PATH[:, :3]), "ToUndirected"),
        (lambda: Eigenbasis.from_graph(PATH, torch.tensor([1, 1, 1, 1.01])), "ToUndirected"),
        (lambda: Eigenbasis.from_graph(torch.tensor([[0, 1, 2], [1, 2, 0]])), "ToUndirected"),
        (lambda: Eigenbasis.from_graph(PATH[:, :3]), "q=0.25"),
        (lambda: AddEigenbasis(-1), "'k' must be"),
        (lambda: AddEigenbasis(weight_attr="w")(as_data(messy())), "no attribute 'w'"),
        (lambda: AddEigenbasis()(Batch.from_data_list([as_data(messy())])), "one graph"),
        (lambda: Eigenbasis.from_data(as_data(messy())), "AddEigenbasis"),
        (lambda: Eigenbasis.from_graph(PATH).gft(torch.ones(4, 1)), "3 nodes"),
        (lambda: FourierConv(1, 1, filters.Free(2))(torch.ones(3, 1), PATH), "takes an Eigenbasis"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("name", FILTERS)
def test_the_diagonal_of_a_filter(name):
    filter, graphs = FILTERS[name][0](2).double(), [messy(), messy(150, 400), messy(4, 2)]
    batch = Batch.from_data_list([AddEigenbasis()(as_data(graph)) for graph in graphs])
    values, vectors = torch.linalg.eigh(torch.block_diag(*(oracle.laplacian(*g) for g in graphs)))
    found = Eigenbasis.from_data(batch).diagonal(filter)
    expected = torch.tensordot(vectors.square(), filter(values.clamp(min=0)), 1)
    assert_close(found, expected)
    if inputs := list(filter.parameters()):
        gradients = (torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected))
        torch.testing.assert_close(*gradients)


def test_the_diagonal_of_a_truncated_basis_ignores_rotations():
    basis = Eigenbasis.from_graph(star(5), k=1, dtype=torch.float64)
    for filter in (filters.Heat(1.0), filters.Free(1, init=[1, 0.3])):
        leaves = basis.diagonal(filter.double())[1:]
        assert_close(leaves, leaves.mean().expand(5))
    heat = filters.Heat([0.5, 2.0], learnable=True).double()
    assert torch.autograd.gradcheck(lambda _: basis.diagonal(heat), heat.t)
    with pytest.raises(TypeError, match="filters.Function"):
        basis.diagonal(torch.exp)
