"""Sampled mini-batches give the full graph's answer."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import degree, k_hop_subgraph

from pyg_spectral import Graph, required_hops
from pyg_spectral.nn import ChebConv, GCNConv
from pyg_spectral.transforms import AddFullDegree

from cases import LAYERS, VARIANTS, assert_close, both_paths, every_sampled_case, over
from graphs import PATH, messy

needs_sampler = pytest.mark.skipif(
    not (WITH_TORCH_SPARSE or WITH_PYG_LIB), reason="NeighborLoader needs the sparse extra"
)
pytestmark = pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")


def call(layer, x, graph):
    return layer(x, graph, lambda_max=40.0) if needs_lambda_max(layer) else layer(x, graph)


def as_sample(data):
    return Graph(data.edge_index, data.edge_weight, degree=data.full_degree)


def needs_lambda_max(layer):
    return isinstance(layer, ChebConv) and layer.normalization is None


@every_sampled_case
@both_paths
@pytest.mark.parametrize("weighted", [False, True])
def test_the_edges_into_a_neighbourhood_suffice(case, fuse, weighted):
    sample, layer = messy(60, 70, weighted), case.layer()
    data = AddFullDegree()(
        Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight)
    )
    layer.fuse, expected = fuse, call(layer, data.x, Graph(*sample))
    for seed in (0, 1, 59):
        nodes, _, place, edges = k_hop_subgraph(
            seed, layer.num_hops, data.edge_index, num_nodes=60, directed=True
        )
        part = data.edge_subgraph(edges).subgraph(nodes)
        assert_close(call(layer, part.x, as_sample(part))[place], expected[[seed]])


@over({name: case for name, case in (LAYERS | VARIANTS).items() if "GCNConv" in name})
def test_one_hop_over_all_samples_without_replacement_is_exact(case):
    layer, sample = case.layer(), messy()
    data = AddFullDegree()(
        Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight)
    )
    pairs = torch.combinations((data.edge_index[1] == 1).nonzero()[:, 0])  # node 1 has loops
    draws = [layer(data.x, as_sample(data.edge_subgraph(pair)))[1] for pair in pairs]
    assert_close(torch.stack(draws).mean(0), layer(data.x, Graph(*sample))[1])


def test_plain_degrees():
    x, layer = torch.randn(3, 2), GCNConv(2, 2)
    into_first = Graph(PATH[:, PATH[1] == 0], degree=degree(PATH[1]))
    assert_close(layer(x, into_first)[0], layer(x, PATH)[0], 1e-6)


@needs_sampler
@every_sampled_case
def test_neighbor_loader_on_pubmed(case, planetoid):
    data = AddFullDegree()(planetoid("PubMed"))
    data.x, scale = torch.randn(data.num_nodes, 3), torch.ones(3, requires_grad=True)
    model = torch.nn.ModuleList(
        case.layer(3, 3, torch.float32) for _ in range(1 + (not case.undirected))
    )
    model = model[:1] if "Bank" in str(model[0]) or "powers" in str(model[0]) else model
    seeds = torch.arange(0, data.num_nodes, 1000)
    (batch,) = NeighborLoader(
        data, [-1] * max(required_hops(model), 1), input_nodes=seeds, batch_size=len(seeds)
    )
    results = []
    for part, rows in ((batch, slice(len(seeds))), (data, seeds)):
        out, graph = scale * part.x, Graph.from_data(part)
        for layer in model:
            out = call(layer, out, graph).tanh()
        results.append(
            [
                out[rows],
                *torch.autograd.grad(out[rows].square().sum(), [scale, *model.parameters()]),
            ]
        )
    for sampled, full in zip(*results, strict=True):
        assert_close(
            sampled, full, 1e-4 if "unnormalised" in str(model) or "None" in str(model) else 1e-5
        )


@needs_sampler
@pytest.mark.parametrize("weighted", [False, True])
def test_the_mean_of_sampled_hops_converges(planetoid, weighted):
    data = planetoid("PubMed")
    data = Data(torch.rand(data.num_nodes, 4), data.edge_index)
    if weighted:
        data.edge_index = torch.cat([data.edge_index, torch.arange(data.num_nodes).repeat(2, 1)], 1)
        data.edge_weight = (data.edge_index.sum(0) % 7 + 0.5) ** 2
    data, layer = AddFullDegree()(data), GCNConv(4, 4).requires_grad_(False)
    seeds = (data.full_degree[:, 3] > 8).nonzero()[:200, 0]
    # Without replacement, torch-sparse 0.6.18 favours each node's first neighbours.
    loader = NeighborLoader(data, [2], input_nodes=seeds, batch_size=200, replace=True)
    draws = torch.stack([layer(b.x, Graph.from_data(b))[:200] for _ in range(400) for b in loader])
    errors = draws - layer(data.x, Graph.from_data(data))[seeds]
    # The mean of 400 unbiased draws has a twentieth of one draw's error.
    assert errors.mean(0).norm() < 1.25 * errors.square().mean(0).sum().sqrt() / 20


@needs_sampler
def test_a_sample_without_degrees_is_refused():
    data = Data(torch.ones(3, 1), PATH)
    with pytest.raises(ValueError, match="AddFullDegree"):
        Graph.from_data(next(iter(NeighborLoader(data, [1]))))
    with pytest.raises(ValueError, match="not as the loader's transform"):
        next(iter(NeighborLoader(data, [1], transform=AddFullDegree())))


@pytest.mark.parametrize("sampled", [False, pytest.param(True, marks=needs_sampler)])
@pytest.mark.parametrize(
    "change", [T.AddSelfLoops(), lambda d: d.update({"edge_weight": 3 * d.edge_weight})]
)
def test_degrees_of_a_graph_that_has_changed_are_refused(sampled, change):
    sample = messy()
    data = change(
        AddFullDegree()(Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight))
    )
    with pytest.raises(ValueError, match="AddFullDegree again|do not belong"):
        Graph.from_data(next(iter(NeighborLoader(data, [-1], batch_size=3))) if sampled else data)


def test_a_split_is_not_taken_for_a_sample():
    data = AddFullDegree()(Data(torch.ones(3, 1), PATH))
    with pytest.raises(ValueError, match="after any split"):
        Graph.from_data(data.subgraph(torch.arange(2)))


def test_errors():
    x, data = torch.ones(3, 1), AddFullDegree()(Data(edge_index=PATH, num_nodes=3))
    graph = Graph.from_data(data)
    for attempt, message in [
        (lambda: AddFullDegree()(Data(x, PATH[:, :3])), "ToUndirected"),
        (lambda: Graph(PATH, num_nodes=3, degree=torch.ones(5)), "n_id"),
        (lambda: Graph(PATH, degree=torch.zeros(3)), "do not belong"),
        (lambda: Graph(PATH, torch.full((4,), 2.0), degree=data.full_degree), "do not belong"),
        (lambda: GCNConv(1, 1)(x, graph, torch.ones(4)), "cannot replace"),
        (lambda: GCNConv(1, 1, flow="target_to_source")(x, graph), "default flow"),
        (lambda: ChebConv(1, 1, 2, None)(x, graph), "lambda_max"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
