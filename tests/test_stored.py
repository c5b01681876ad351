"""Files that a release wrote. They must keep loading, so they are never regenerated."""

import shutil
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Batch, InMemoryDataset

from pyg_spectral import Eigenbasis, Graph, filters, nn
from pyg_spectral.transforms import AddChebyshevTerms, AddEigenbasis, AddFullDegree

import oracle
from cases import LAYERS, VARIANTS, assert_close
from graphs import Sample

STORED = Path(__file__).parent / "stored"
LAYER_FILE = torch.load(STORED / "layers-1.pt", weights_only=True)


@pytest.fixture
def dataset():
    """Three graphs after AddEigenbasis(k=3) and AddFullDegree()."""
    torch.load(STORED / "dataset-1.pt", weights_only=True)
    dataset = InMemoryDataset()
    dataset.load(STORED / "dataset-1.pt")
    return dataset


@pytest.mark.parametrize("name", LAYER_FILE)
def test_state_dicts(name, dataset):
    case, data = (LAYERS | VARIANTS)[name], dataset[0]
    layer, sample = case.layer(), Sample(data.edge_index, data.edge_weight, data.num_nodes)
    layer.load_state_dict(LAYER_FILE[name]["state"])
    expected, error = LAYER_FILE[name]["output"], 0.0
    if name == "FilterConv BandPass":  # that release damped a soft edge, and was 3% off
        expected, error = oracle.output(layer, data.x, *sample[:2]), case.error
    assert_close(layer(data.x, *case.graph(sample)), expected, error)


@pytest.mark.parametrize("name", ["DecoupledGNN", "ResidualGNN"])
def test_state_dicts_of_models(name, dataset):
    stored, data = torch.load(STORED / "models-1.pt", weights_only=True)[name], dataset[0]
    bank = filters.Bank([filters.GPR(2), filters.Chebyshev(2)])
    model = getattr(nn, name)(-1, 4, 2, 2, act="prelu", norm="batch_norm", filter=bank)
    model.double().eval().load_state_dict(stored["state"])
    assert_close(model(data.x, data.edge_index, data.edge_weight), stored["output"])


def test_eigenbases(dataset):
    bases = (Batch.from_data_list(list(g)) for g in (dataset, map(AddEigenbasis(3), dataset)))
    stored, fresh = map(Eigenbasis.from_data, bases)
    assert_close(stored.values, fresh.values)
    assert_close(stored.vectors @ stored.vectors.T, fresh.vectors @ fresh.vectors.T)
    assert torch.equal(stored.space, fresh.space) and torch.equal(stored.rank, fresh.rank)


@pytest.mark.parametrize(
    ("name", "options"), [("rw", {"normalization": "rw"}), ("magnetic", {"q": 0.2})]
)
def test_eigenbases_in_format_2(name, options):
    """Two graphs with a mass after AddEigenbasis(3), under these names and options."""
    torch.load(STORED / "dataset-2.pt", weights_only=True)
    (dataset := InMemoryDataset()).load(STORED / "dataset-2.pt")
    batch = Batch.from_data_list(list(map(AddEigenbasis(3, **options), dataset)))
    stored, fresh = Eigenbasis.from_data(batch, name), Eigenbasis.from_data(batch)
    assert_close(stored.values, fresh.values)
    assert_close(stored.igft(stored.gft(batch.x)), fresh.igft(fresh.gft(batch.x)))


def test_full_degrees(dataset):
    layer = LAYERS["GCNConv"].layer()
    for data in dataset:
        assert_close(data.full_degree, AddFullDegree()(data).full_degree)
        expected = oracle.output(layer, data.x, data.edge_index, data.edge_weight)
        assert_close(layer(data.x, Graph.from_data(data)), expected)


def test_terms(dataset, tmp_path, monkeypatch):
    expected = AddChebyshevTerms(2)(dataset[0]).terms
    shutil.copytree(STORED / "terms-1", tmp_path / "terms")
    monkeypatch.setattr(AddChebyshevTerms, "_fill", lambda *_: pytest.fail("computed again"))
    assert_close(AddChebyshevTerms(2, path=tmp_path / "terms")(dataset[0]).terms[:], expected)
