"""With a converted loader, an unchanged script gets the full graph's results."""

import copy
import pickle

import pytest
import torch
import torch_geometric.loader as loaders
import torch_geometric.nn as pyg
import torch_geometric.transforms as T
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import WITH_TORCH_SPARSE
from torch_geometric.utils import add_self_loops, dropout_edge

from pyg_spectral import Graph, convert, filters, nn, normalize

from cases import assert_close, both_paths, every_edge_case
from graphs import PATH, messy

pytestmark = pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without")
needs_torch_sparse = pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs torch-sparse")
SEEDS = torch.tensor([0, 1, 7, 59])


def graph(weighted=False, symmetric=False):
    sample = messy(60, 60 if symmetric else 130, weighted, symmetric)
    return Data(sample.features(), sample.edge_index, edge_weight=sample.edge_weight)


def first_batch(data, hops, **options):
    (batch,) = convert(loaders.NeighborLoader(data, [-1] * hops, SEEDS, batch_size=4, **options))
    return batch


def assert_exact(model, sampled, full):
    results = [
        (
            out,
            torch.autograd.grad(
                out.square().sum(), list(model.parameters()), materialize_grads=True
            ),
        )
        for out in (sampled, full)
    ]
    torch.testing.assert_close(*results)


@every_edge_case
@both_paths
@pytest.mark.parametrize("weighted", [False, True])
def test_every_layer_on_a_directed_graph(case, fuse, weighted):
    data, layer = graph(weighted, case.undirected), case.layer()
    layer.fuse, batch = fuse, first_batch(data, max(1, layer.num_hops))
    extra = (
        {"lambda_max": 40.0} if isinstance(layer, nn.ChebConv) and not layer.normalization else {}
    )
    if not case.takes_samples:
        with pytest.raises(ValueError, match="Pass the full graph"):
            layer(batch.x, batch.edge_index, batch.edge_weight)
        return
    sampled, full = (layer(d.x, d.edge_index, d.edge_weight, **extra) for d in (batch, data))
    assert_close(sampled[:4], full[SEEDS])


@pytest.mark.parametrize("options", [{}, {"subgraph_type": "induced"}, {"num_workers": 1}])
def test_a_converted_model_with_and_without_weights(options):
    data, model = graph(weighted=True), convert(pyg.GCN(3, 4, 2).double(), strict=False)
    data.n_id = torch.arange(60).flip(0)  # the user's own, which the loader leaves in place
    batch, keys = first_batch(data, 2, **options).to("cpu").clone(), set(data.keys())
    assert_exact(model, model(batch.x, batch.edge_index)[:4], model(data.x, data.edge_index)[SEEDS])
    sampled, full = (model(d.x, d.edge_index, d.edge_weight) for d in (batch, data))
    assert_exact(model, sampled[:4], full[SEEDS])
    assert set(data.keys()) == keys and "full_graph" not in str(batch)


def test_links_after_a_split():
    data, model = graph(symmetric=True), convert(pyg.GCN(3, 4, 2).double())
    train = T.RandomLinkSplit(is_undirected=True)(data.coalesce())[0]
    pairs, edges = train.edge_label_index[:, :5], train.edge_index
    loader = loaders.LinkNeighborLoader(train, [-1, -1], pairs, batch_size=5)
    train.edge_index = edges.roll(1, 0)[
        :, torch.arange(edges.size(1)) // 2
    ]  # which it no longer reads
    (batch,) = convert(loader, model=model)
    sampled = model(batch.x, batch.edge_index)[batch.edge_label_index]
    assert_exact(model, sampled, model(train.x, edges)[pairs])


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE])
def test_inference_layer_by_layer(kind, cache):
    data, model = graph(), convert(kind(3, 4, 3).double().eval())
    loader = convert(loaders.NeighborLoader(data, [-1], batch_size=7))
    assert_close(model.inference(loader, cache=cache), model(data.x, data.edge_index))


@pytest.mark.parametrize("weighted", [False, True])
def test_layer_trimming(weighted):
    data, model = graph(weighted), convert(pyg.GCN(3, 4, 3).double(), strict=False)
    # torch-sparse does not count each hop's nodes and edges, but it lists them in that order.
    sizes = [(4, 0)] + [
        (b.num_nodes, b.num_edges) for b in (first_batch(data, h) for h in (1, 2, 3))
    ]
    nodes, edges = torch.tensor(sizes).diff(dim=0).T.tolist()
    batch, hops = (
        first_batch(data, 3),
        {"num_sampled_nodes_per_hop": [4, *nodes], "num_sampled_edges_per_hop": edges},
    )
    out = model(batch.x, batch.edge_index, batch.edge_weight, **hops)
    assert len(out) < batch.num_nodes
    assert_exact(model, out[:4], model(data.x, data.edge_index, data.edge_weight)[SEEDS])


def test_each_relation_of_a_heterogeneous_graph():
    data, other = HeteroData(), graph()
    data["a"].x, data["b"].x = other.x, torch.randn(9, 3).double()
    data["a", "cites", "a"].edge_index = other.edge_index
    data["a", "likes", "a"].edge_index = other.edge_index.flip(0)[:, :70]
    data["b", "to", "a"].edge_index = torch.stack([torch.randint(n, (40,)) for n in (9, 60)])
    data["a", "to", "b"].edge_index = data["b", "to", "a"].edge_index.flip(0)
    kinds = {key: pyg.GCNConv if key[0] == key[2] else pyg.SAGEConv for key in data.edge_types}
    model = torch.nn.ModuleList(
        pyg.HeteroConv({k: c(3, 3) for k, c in kinds.items()}) for _ in range(2)
    )
    loader = loaders.NeighborLoader(data, [-1, -1], ("a", SEEDS), batch_size=4)
    (batch,) = convert(loader, model=convert(model.double()))
    sampled, full = (
        model[1](model[0](d.x_dict, d.edge_index_dict), d.edge_index_dict)["a"]
        for d in (batch, data)
    )
    assert_exact(model, sampled[:4], full[SEEDS])
    sage = pyg.to_hetero(convert(pyg.GraphSAGE(3, 3, 2)), data.metadata())
    assert convert(loader, model=sage) is loader
    with pytest.raises(ValueError, match="two types of nodes"):
        nn.GCNConv(3, 3).double()(batch["a"].x, batch["b", "to", "a"].edge_index)


def clusters(data):
    try:
        return loaders.ClusterLoader(loaders.ClusterData(data, 3, log=False), batch_size=2)
    except ImportError:  # built without METIS
        own = type(
            "Parts", (loaders.ClusterData,), {"_metis": lambda _, __, n: torch.arange(n) % 3}
        )
        return loaders.ClusterLoader(own(data, 3, log=False), batch_size=2)


@needs_torch_sparse
@pytest.mark.parametrize(
    "make",
    [
        lambda data: loaders.GraphSAINTRandomWalkSampler(data, 30, 2),
        lambda data: loaders.ShaDowKHopSampler(data, 1, 99, batch_size=10),
        lambda data: loaders.RandomNodeLoader(data, 2, shuffle=True),
        clusters,
    ],
)
def test_subgraph_samplers_are_exact_where_a_node_has_all_its_edges(make):
    data, layer = graph(weighted=True), nn.GCNConv(3, 2).double()
    data.node = torch.arange(60)
    batch = next(iter(convert(make(data))))
    counts = [d.edge_index[1].bincount(minlength=d.num_nodes) for d in (batch, data)]
    whole = (counts[0] == counts[1][batch.node]) & (counts[0] > 0)
    sampled, full = (layer(d.x, d.edge_index, d.edge_weight) for d in (batch, data))
    assert whole.any()
    assert_close(sampled[whole], full[batch.node][whole])


def test_sums_and_means_are_never_rescaled_and_foreign_layers_see_a_tensor():
    batch = next(iter(convert(loaders.NeighborLoader(graph(), [1, 1], batch_size=30))))
    plain = torch.tensor(batch.edge_index.tolist())
    ours = nn.SAGEConv(3, 2), nn.GraphConv(3, 2), nn.GCNConv(3, 2, normalize=False)
    for layer in (*ours, pyg.GATConv(3, 2), pyg.GCNConv(3, 2), pyg.TransformerConv(3, 2)):
        out = layer.double()(batch.x, batch.edge_index)
        assert type(out) is torch.Tensor and torch.equal(out, layer(batch.x, plain))
    assert batch.edge_index.numpy().shape == plain.shape and repr(batch.edge_index) == repr(plain)


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index.to("cpu", torch.int32),
        lambda index: pickle.loads(pickle.dumps(index)),
        copy.deepcopy,
        lambda index: index.index_select(1, torch.randperm(index.size(1))),
        lambda index: dropout_edge(index, 1e-9)[0],
        lambda index: index[..., :].contiguous().detach(),
        lambda index: index.chunk(1, dim=1)[0],
        Graph,
    ],
)
def test_the_degrees_survive(change):
    data, layer = graph(), nn.GCNConv(3, 2).double()
    batch = first_batch(data, 1)
    assert_close(
        layer(batch.x, change(batch.edge_index))[:4], layer(data.x, data.edge_index)[SEEDS]
    )


def test_dropped_edges_keep_their_weights_and_degrees():
    data, layer = graph(weighted=True), nn.GCNConv(3, 2).double()
    batch = first_batch(data, 2)
    weight, (source, target) = batch.edge_weight, batch.edge_index
    kept = dropout_edge(batch.edge_index, 0.3)[1] | (source == target)
    index = batch.edge_index[:, kept]
    degree = Graph.from_data(batch)._degree
    expected = layer(batch.x, Graph(index, weight[kept], degree=degree))
    assert_close(layer(batch.x, index, weight[kept]), expected)
    layer.normalize = False
    assert_close(layer(batch.x, *normalize(index, weight[kept], laplacian=False)), expected)


def test_weights_that_change_after_converting_are_noticed_and_ones_are_counts():
    data, layer = graph(weighted=True), nn.GCNConv(3, 2).double()
    loader = convert(loaders.NeighborLoader(data, [-1], SEEDS, batch_size=4))
    data.edge_weight.mul_(2)
    with pytest.raises(ValueError, match="Convert the loader after"):
        layer(*(next(iter(loader))[name] for name in ("x", "edge_index", "edge_weight")))
    (batch,) = convert(loader, weight_attr=None)
    assert_close(
        layer(batch.x, batch.edge_index, torch.ones(batch.num_edges))[2:4],
        layer(data.x, data.edge_index)[SEEDS[2:]],
    )


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE])
def test_compiled(kind):
    data, model = graph(), convert(kind(3, 4, 2).double())
    torch.compiler.reset()
    compiled, full = (
        torch.compile(model, backend="aot_eager", fullgraph=True),
        model(data.x, data.edge_index),
    )
    foreign = torch.compile(gat := pyg.GATConv(3, 2).double(), backend="aot_eager")
    for batch in convert(loaders.NeighborLoader(data, [-1, -1], batch_size=25)):
        assert_close(compiled(batch.x, batch.edge_index)[: batch.batch_size], full[batch.input_id])
        assert_close(foreign(batch.x, batch.edge_index), gat(batch.x, batch.edge_index))


def test_a_whole_graph_with_ids_is_no_sample():
    data = Data(torch.ones(3, 1), PATH, n_id=torch.arange(3), e_id=torch.arange(4))
    assert Graph.from_data(data).num_edges == 4


def test_errors():
    data, gcn = graph(weighted=True), nn.GCNConv(3, 2).double()
    batch, bare = first_batch(data, 2), first_batch(graph(), 1)
    x, index, loader = batch.x, batch.edge_index, loaders.NeighborLoader(data, [5, 3])
    rebuilt = first_batch(graph(), 1, transform=T.ToUndirected())
    both_ways = first_batch(graph(), 1, subgraph_type="bidirectional")
    with_matrix = graph().update({"adj": torch.eye(60).to_sparse()})
    for attempt, message in [
        (lambda: nn.FilterProp(filters.GPR(4))(x, index), r"num_neighbors=\[-1, -1, -1, -1\]"),
        (lambda: nn.APPNP(3, 0.1)(x, copy.deepcopy(Graph.from_data(batch))), "reaches 3 hops"),
        (lambda: convert(loader, model=convert(pyg.GCN(3, 3, 3))), r"num_neighbors=\[5, 3, 3\]"),
        (lambda: convert(loader, model=pyg.GCN(3, 3, 2)), "convert"),
        (lambda: convert(loader, weight_attr="w"), "no attribute 'w'"),
        (lambda: convert(loaders.DataLoader([data])), "whole graphs"),
        (
            lambda: convert(loaders.NodeLoader(with_matrix, loader.node_sampler)),
            "edge_index",
        ),
        (lambda: gcn(x, index, 2 * batch.edge_weight), "learned or differ"),
        (lambda: gcn(bare.x, bare.edge_index, torch.rand(bare.num_edges)), "weight_attr"),
        (lambda: gcn(x, add_self_loops(index)[0]), "rewritten after sampling"),
        (lambda: gcn(x, index.flip(0)), "rewritten after sampling"),
        (lambda: gcn(rebuilt.x, rebuilt.edge_index), "rewritten after sampling"),
        (lambda: gcn(both_ways.x, both_ways.edge_index), "subgraph_type"),
        (lambda: nn.FilterProp(filters.Heat(1.0), degree=2)(x, index), "graph is directed"),
        (lambda: nn.SAGEConv(3, 2, flow="target_to_source").double()(x, index), "default flow"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()
