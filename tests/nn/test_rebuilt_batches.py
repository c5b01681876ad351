"""A converted loader is exact or says why not, whatever becomes of it and of its batches."""

import copy
import inspect
from collections import Counter

import pytest
import torch
import torch_geometric.nn as pyg
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex, utils
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader, NodeLoader
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.sampler import NeighborSampler
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_spectral import Graph, convert, nn, revert

from cases import assert_close, both_paths
from graphs import PATH, messy, star

pytestmark = pytest.mark.filterwarnings(
    "ignore:Using 'NeighborSampler' without", "ignore:'dropout_adj' is deprecated"
)
needs_torch_sparse = pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs torch-sparse")
SEEDS = torch.tensor([0, 1, 7, 59])


def graph(weighted=False, symmetric=True):
    """Without repeated edges or loops, so that every format holds the same graph."""
    index, weight, nodes = sample = messy(60, 70 if symmetric else 130, weighted, symmetric)
    index, weight = utils.remove_self_loops(*utils.coalesce(index, weight))
    return Data(sample.features(), index, edge_weight=weight, num_nodes=nodes)


def first_batch(data, hops=2, **options):
    (batch,) = convert(NeighborLoader(data, [-1] * hops, SEEDS, batch_size=4, **options))
    return batch


def as_coo(batch):
    ones = torch.ones(batch.num_edges).double()
    values = ones if batch.edge_weight is None else batch.edge_weight
    return torch.sparse_coo_tensor(batch.edge_index.flip(0), values, batch.size())


def sorted_edge_index(batch):
    index, order = EdgeIndex(batch.edge_index, sparse_size=batch.size()).sort_by("row")
    return index, None if batch.edge_weight is None else batch.edge_weight[order]


def of_subgraph(batch):
    part = batch.subgraph(torch.arange(batch.num_nodes))
    return part.edge_index, part.edge_weight


SAME_EDGES = {
    "stack": lambda b: (torch.stack([b.edge_index[0], b.edge_index[1]]), b.edge_weight),
    "unpacked": lambda b: (torch.vstack([*b.edge_index]).int(), b.edge_weight),
    "subgraph": of_subgraph,
    "dropout_adj": lambda b: utils.dropout_adj(b.edge_index, b.edge_weight, 1e-9),
    "sorted": lambda b: utils.sort_edge_index(b.edge_index, b.edge_weight),
    "coalesce": lambda b: utils.coalesce(b.edge_index, b.edge_weight),
    "EdgeIndex": lambda b: (EdgeIndex(b.edge_index), b.edge_weight),
    "sorted EdgeIndex": sorted_edge_index,
    "COO": lambda b: (as_coo(b),),
    "CSR": lambda b: (as_coo(b).to_sparse_csr(),),
    "CSC": lambda b: (as_coo(b).coalesce().to_sparse_csc(),),
    "PyG's CSR": lambda b: (
        utils.to_torch_csr_tensor(b.edge_index.flip(0), b.edge_weight, b.size()),
    ),
    "Graph of CSR": lambda b: (Graph(as_coo(b).to_sparse_csr()),),
}
if WITH_TORCH_SPARSE:
    SAME_EDGES["SparseTensor"] = lambda b: (
        SparseTensor.from_edge_index(b.edge_index, b.edge_weight, b.size()).t(),
    )
    SAME_EDGES["ToSparseTensor"] = lambda b: (T.ToSparseTensor()(b).adj_t,)


@pytest.mark.parametrize("rebuild", SAME_EDGES.values(), ids=SAME_EDGES)
@pytest.mark.parametrize("weighted", [False, True])
@both_paths
def test_the_same_edges_are_exact_in_any_form(rebuild, weighted, fuse):
    data, model = graph(weighted, symmetric=False), pyg.GCN(3, 4, 2).double()
    full, batch = model(data.x, data.edge_index, data.edge_weight), first_batch(data)
    for conv in convert(model).convs:
        conv.fuse = fuse
    assert_close(model(batch.x, *rebuild(batch))[:4], full[SEEDS])


@pytest.mark.parametrize("name", ["stack", "subgraph", "dropout_adj", "EdgeIndex", "CSR"])
def test_on_cora(name, planetoid):
    data, model = planetoid("Cora"), pyg.GCN(1433, 16, 2)
    full, batch = model(data.x, data.edge_index), first_batch(data)
    with torch.inference_mode():
        assert_close(convert(model)(batch.x, *SAME_EDGES[name](batch))[:4], full[SEEDS], 1e-6)


def edited(batch):
    batch.edge_index[0, 0] = batch.num_nodes - 1
    return (batch.edge_index,)


OTHER_EDGES = {
    "to_undirected": lambda b: (utils.to_undirected(b.edge_index),),
    "gcn_norm": lambda b: gcn_norm(b.edge_index),
    "renumbered": lambda b: (b.subgraph(torch.arange(b.num_nodes).flip(0)).edge_index,),
    "repeated": lambda b: (b.edge_index.repeat(1, 2),),
    "transposed": lambda b: (as_coo(b).t(),),
    "edited": edited,
}


@pytest.mark.parametrize("rebuild", OTHER_EDGES.values(), ids=OTHER_EDGES)
def test_other_edges_over_the_same_nodes_are_refused(rebuild):
    batch, layer = first_batch(graph()), nn.GCNConv(3, 2).double()
    layer(batch.x, batch.edge_index)
    with pytest.raises(ValueError, match="rewritten after sampling"):
        layer(batch.x, *rebuild(batch))


@pytest.mark.parametrize("options", [{}, {"add_self_loops": False}, {"improved": True}])
@pytest.mark.parametrize("weighted", [False, True])
def test_weights_from_the_samples_own_degrees_are_refused(options, weighted):
    data, layer = graph(weighted), nn.GCNConv(3, 2, normalize=False).double()
    batch = first_batch(data, 1)
    with pytest.raises(ValueError, match="sample's own degrees"):
        layer(batch.x, *gcn_norm(batch.edge_index, batch.edge_weight, batch.num_nodes, **options))
    data.edge_index, data.edge_weight = gcn_norm(data.edge_index, data.edge_weight, 60, **options)
    batch = first_batch(data, 1)
    sampled, full = (layer(d.x, d.edge_index, 0.5 * d.edge_weight) for d in (batch, data))
    assert_close(sampled[:4], full[SEEDS])


def test_weights_from_out_degrees_or_from_fewer_edges_are_refused_too():
    layer, batch = nn.GCNConv(3, 2, normalize=False).double(), first_batch(graph(True))
    for normalised in (
        gcn_norm(batch.edge_index, flow="target_to_source"),
        gcn_norm(batch.edge_index[:, 1:], batch.edge_weight[1:]),
    ):
        with pytest.raises(ValueError, match="sample's own degrees"):
            layer(batch.x, *normalised)


def test_a_transform_that_drops_a_node_does_not_pass_for_pooling():
    batch = first_batch(graph(), transform=T.RemoveIsolatedNodes())  # the seed 59 is one
    with pytest.raises(ValueError, match="rewritten after sampling"):
        nn.GCNConv(3, 2).double()(batch.x, batch.edge_index)


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE])
@pytest.mark.parametrize("route", ["argument", "closure", "rebuilt"])
def test_function_transforms(kind, route):
    data, model = graph(), convert(kind(3, 4, 2).double())
    batch, full = first_batch(data), model(data.x.requires_grad_(), data.edge_index)

    def loss(x, index):
        index = {"argument": index, "closure": batch.edge_index, "rebuilt": index.flip(1)}[route]
        return model(x, index)[:4].square().sum()

    expected = torch.autograd.grad(full[SEEDS].square().sum(), data.x)[0][batch.n_id]
    assert_close(torch.func.grad(loss)(batch.x, batch.edge_index), expected)


def test_what_is_looked_up_by_the_edges_is_saved_as_a_plain_tensor(tmp_path):
    batch = first_batch(graph())
    torch.save(sources := batch.n_id[batch.edge_index[0]], tmp_path / "sources.pt")
    assert torch.load(tmp_path / "sources.pt").tolist() == sources.tolist()


def test_reversed_edges_are_refused_only_on_a_directed_graph():
    layer, batch = nn.SAGEConv(3, 2).double(), first_batch(graph(symmetric=False))
    with pytest.raises(ValueError, match="reversed after sampling"):
        layer(batch.x, utils.to_undirected(batch.edge_index))
    batch = first_batch(data := graph())
    out = layer(batch.x, utils.to_undirected(batch.edge_index))
    assert_close(out[:4], layer(data.x, data.edge_index)[SEEDS])


def test_dropping_the_loops_does_not_rescale_the_other_edges():
    data, layer = T.AddSelfLoops()(graph()), nn.GCNConv(3, 2).double()
    batch = first_batch(data, 1)
    out = layer(batch.x, utils.remove_self_loops(batch.edge_index)[0])
    assert_close(out[:4], layer(data.x, data.edge_index)[SEEDS], 1e-6)


def by_clusters(batch):
    clusters = utils.scatter(batch.edge_index[1], batch.edge_index[0], reduce="min") // 2
    pooled = pyg.avg_pool(clusters, Data(batch.x, batch.edge_index))
    return pooled.x, pooled.edge_index


@pytest.mark.parametrize(
    "pool",
    [
        lambda b: pyg.TopKPooling(3).double()(b.x, b.edge_index)[:2],
        lambda b: pyg.SAGPooling(3, 1).double()(b.x, b.edge_index)[:2],
        lambda b: (b.x[:9], b.subgraph(torch.arange(9)).edge_index),
        by_clusters,
    ],
)
def test_a_pooled_graph_keeps_its_own_degrees(pool):
    batch, layer = first_batch(graph()), nn.GCNConv(3, 2).double()
    x, index = pool(batch)
    assert_close(layer(x, index), layer(x, torch.tensor(index.tolist()).long()))


def test_graph_unet_runs_on_a_batch():
    batch, model = first_batch(graph()), convert(pyg.GraphUNet(3, 4, 2, depth=2))
    model(batch.x.float(), batch.edge_index).sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_a_transform_that_leaves_torch():
    def through_numpy(batch):
        batch.edge_index = torch.from_numpy(batch.edge_index.numpy().copy())
        return batch

    data, layer = graph(), nn.GCNConv(3, 2).double()
    batch = first_batch(data, transform=through_numpy)
    assert_close(layer(batch.x, batch.edge_index)[:4], layer(data.x, data.edge_index)[SEEDS])


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCNConv(3, 2, improved=True),
        lambda: pyg.ChebConv(3, 2, 3, "rw"),
        lambda: pyg.ChebConv(3, 2, 3),
        lambda: pyg.APPNP(2, 0.1),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_converted_layer_gives_pygs_result_on_the_full_graph(make, weighted, symmetric):
    index, weight, _ = sample = messy(60, 90, weighted, symmetric)
    data, layer = Data(sample.features(), index, edge_weight=weight), make().double()
    full, batch = layer(data.x, index, weight), first_batch(data)
    assert_close(convert(layer)(batch.x, batch.edge_index, batch.edge_weight)[:4], full[SEEDS])


class Rebuilding(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.conv, self.rows = nn.GCNConv(3, 2).double(), rows

    def forward(self, x, edge_index, edge_weight):
        return self.conv(x, torch.stack([edge_index[row] for row in self.rows]), edge_weight)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_edges_that_are_rebuilt_in_compiled_code(backend):
    torch.compiler.reset()
    data, model = graph(weighted=True), Rebuilding((0, 1))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    full = model(data.x, data.edge_index, data.edge_weight)
    for number, batch in enumerate(convert(NeighborLoader(data, [-1], batch_size=20))):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            out = compiled(batch.x, batch.edge_index, batch.edge_weight)
        assert_close(out[:20], full[batch.input_id])
    out.sum().backward()
    model.rows = 1, 0
    with pytest.raises(ValueError, match="rewritten after sampling"):
        compiled(batch.x, batch.edge_index, batch.edge_weight)


def test_a_compiled_sum_still_checks_the_sample():
    torch.compiler.reset()
    layer, batch = nn.SAGEConv(3, 2).double(), first_batch(graph(symmetric=False))
    with pytest.raises(ValueError, match="reversed after sampling"):
        torch.compile(layer, fullgraph=True)(batch.x, batch.edge_index.flip(0))


def test_a_loader_that_is_built_anew_from_its_attributes():
    """As Lightning does for prediction and for several processes."""
    data, layer = Data(torch.tensor([[1.0], [2.0], [3.0]]), PATH), nn.GCNConv(1, 1, bias=False)
    layer.lin.weight.data.fill_(1)
    loader = convert(NodeLoader(data, NeighborSampler(data, [-1])))
    names = inspect.signature(NodeLoader).parameters
    anew = NodeLoader(**{name: value for name, value in vars(loader).items() if name in names})
    out = torch.cat([layer(batch.x, batch.edge_index)[0] for batch in anew])
    assert_close(out, torch.tensor([1.317, 2.3, 2.317]), 3e-4)


def test_revert_and_convert_again():
    loader = NeighborLoader(graph(), [2], transform=(transform := T.Compose([])))
    assert revert(convert(convert(loader))) is loader
    assert loader.transform is transform and loader.transform_sampler_output is None
    assert vars(loader.node_sampler).keys() == vars(NeighborSampler(graph(), [2])).keys()


@pytest.mark.parametrize("names", [(None, None), ("v", ("v", "to", "v"))])
def test_a_feature_store_and_a_graph_store(names):
    data, model, (features, edges) = (
        graph(),
        pyg.GCN(3, 4, 2).double(),
        (MyFeatureStore(), MyGraphStore()),
    )
    features.put_tensor(data.x, group_name=names[0], attr_name="x", index=None)
    edges.put_edge_index(tuple(data.edge_index), edge_type=names[1], layout="coo", size=(60, 60))
    seeds = SEEDS if names[0] is None else (names[0], SEEDS)
    full = model(data.x, data.edge_index)
    (batch,) = convert(
        NeighborLoader((features, edges), [-1, -1], seeds, batch_size=4), model=convert(model)
    )
    nodes, links = (batch if name is None else batch[name] for name in names)
    assert_close(model(nodes.x, links.edge_index)[:4], full[SEEDS])


def shop():
    data = HeteroData()
    data["user"].x, data["item"].x = torch.randn(9, 3), torch.randn(7, 3)
    data["user", "buys", "item"].edge_index = utils.coalesce(torch.randint(7, (2, 20)))
    data["user", "knows", "user"].edge_index = utils.coalesce(torch.randint(9, (2, 20)))
    return T.ToUndirected()(data)


def hetero_conv(relations):
    return convert(pyg.HeteroConv({relation: pyg.SAGEConv(3, 3) for relation in relations}))


def test_a_fan_out_of_zero_on_a_relation_that_is_used():
    data = shop()
    buys, knows, bought = data.edge_types
    sage = convert(pyg.to_hetero(pyg.GraphSAGE(3, 3, 2), data.metadata()))

    def loader(**fan_outs):
        counts = {key: fan_outs.get(key[1], [-1, -1]) for key in data.edge_types}
        return NeighborLoader(data, counts, "user", batch_size=9)

    for model, fan_outs in [(sage, [-1, 0]), (hetero_conv(data.edge_types), [0, 0])]:
        with pytest.raises(ValueError, match="num_neighbors is 0 for .*knows"):
            convert(loader(knows=fan_outs), model=model)
    (batch,) = convert(loader(knows=[0, 0]), model=(model := hetero_conv([buys, bought])))
    sampled, full = (model(d.x_dict, d.edge_index_dict)["user"] for d in (batch, data))
    assert_close(sampled, full, 1e-6)
    with pytest.raises(ValueError, match="num_neighbors is 0"):
        sage(batch.x_dict, batch.edge_index_dict)
    (batch,) = convert(loader(buys=[0, -1]), model=sage)  # no item is a seed
    assert_close(*(sage(d.x_dict, d.edge_index_dict)["user"] for d in (batch, data)), 1e-6)


def test_bidirectional_sampling_needs_an_undirected_graph():
    model, both = convert(pyg.GraphSAGE(3, 4, 2).double()), {"subgraph_type": "bidirectional"}
    with pytest.raises(ValueError, match="subgraph_type"):
        convert(NeighborLoader(graph(symmetric=False), [-1, -1], **both), model=model)
    batch = first_batch(graph(symmetric=False), **both)
    with pytest.raises(ValueError, match="subgraph_type"):
        model(batch.x, batch.edge_index)
    batch = first_batch(data := graph(), **both)
    assert_close(model(batch.x, batch.edge_index)[:4], model(data.x, data.edge_index)[SEEDS])

    model = hetero_conv((data := shop()).edge_types)
    convert(NeighborLoader(data, [-1], "user", **both), model=model)
    data["rev_buys"].edge_index = data["rev_buys"].edge_index[:, 1:]
    with pytest.raises(ValueError, match="subgraph_type"):
        convert(NeighborLoader(data, [-1], "user", **both), model=model)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fan_out", [1, 3])
def test_every_neighbour_has_the_same_chance(fan_out, replace):
    data, draws = Data(edge_index=star(5), num_nodes=6), 6000
    loader = NeighborLoader(
        data, [fan_out], torch.zeros(draws).long(), batch_size=draws, replace=replace
    )
    (batch,) = convert(loader)
    counts = batch.n_id[batch.edge_index[0]].bincount()[1:]
    assert (
        counts.sum() == fan_out * draws and (counts / (fan_out * draws / 5) - 1).abs().max() < 0.1
    )
    if not replace:
        subsets = Counter(map(frozenset, batch.e_id.view(draws, fan_out).tolist()))
        assert {len(subset) for subset in subsets} == {fan_out}
        assert max(subsets.values()) < 1.35 * min(subsets.values())


def test_a_seed_repeats_the_draws_and_workers_differ():
    data = Data(edge_index=star(500), num_nodes=501)
    loader = convert(NeighborLoader(data, [5], torch.zeros(2).long(), num_workers=2))
    runs = [(torch.manual_seed(3), [batch.n_id.tolist() for batch in loader])[1] for _ in range(2)]
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


@needs_torch_sparse
@pytest.mark.parametrize("subgraph_type", ["directional", "induced", "bidirectional"])
@pytest.mark.parametrize("links", [False, True])
def test_with_all_neighbours_the_batches_are_torch_sparses(subgraph_type, links):
    data, options = graph(True), {"subgraph_type": subgraph_type, "batch_size": 5}
    loader = (LinkNeighborLoader if links else NeighborLoader)(data, [-1, 99], **options)
    theirs = next(iter(loader))
    ours = next(iter(convert(loader)))
    torch.testing.assert_close(
        *({k: v.tolist() for k, v in b if torch.is_tensor(v)} for b in (ours, theirs))
    )


def test_other_code_sees_an_ordinary_tensor():
    index = first_batch(graph()).edge_index
    plain = torch.tensor(index.tolist())
    for use in (
        lambda t: t.clone().t_().unsqueeze_(0).add_(1),
        lambda t: torch.unique(t, return_counts=True)[1],
        lambda t: t[0].sort().values,
        lambda t: torch.as_tensor(t.numpy()),
        lambda t: utils.to_dense_adj(t).sum(),
        lambda t: utils.k_hop_subgraph(0, 1, t, relabel_nodes=True)[1],
        lambda t: torch.tensor(utils.to_scipy_sparse_matrix(t).nnz),
        lambda t: copy.copy(t).share_memory_(),
    ):
        assert use(index).tolist() == use(plain).tolist()
