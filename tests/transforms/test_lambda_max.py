import pytest
import torch
from torch_geometric.data import Batch, Data

from benchmarks.zoo import ZOO
from pyg_spectral import normalize
from pyg_spectral.nn import ChebConv
from pyg_spectral.transforms import LambdaMax

import oracle
from cases import assert_close
from graphs import PATH, messy, path, star


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("n", [7, 450])
def test_it_puts_the_layers_spectrum_at_one(normalization, symmetric, n):
    index, weight, _ = messy(n, 4 * n, symmetric=symmetric)
    data = LambdaMax(normalization)(Data(edge_index=index, edge_weight=weight, num_nodes=n))
    layer = ChebConv(n, n, 2, normalization, bias=False).double()
    layer.load_state_dict({"lins.0.weight": torch.eye(n), "lins.1.weight": torch.eye(n)})
    scaled = layer(torch.eye(n).double(), index, weight, lambda_max=data.lambda_max)
    assert float(torch.linalg.eigvals(scaled.detach()).abs().max()) == pytest.approx(2, rel=1e-4)


def test_in_a_batch_with_an_edgeless_graph():
    graphs = [
        LambdaMax(None)(Data(torch.randn(3, 2).double(), PATH[:, :count])) for count in (4, 0)
    ]
    batch, layer = Batch.from_data_list(graphs), ChebConv(2, 2, 3, None).double()
    assert batch.lambda_max.tolist() == pytest.approx([3, 0])
    out = layer(batch.x, batch.edge_index, None, batch.batch, batch.lambda_max)
    each = [oracle.output(layer, g.x, g.edge_index, lambda_max=g.lambda_max) for g in graphs]
    assert_close(out, torch.cat(each), 1e-6)  # a batch holds lambda_max in float32


@pytest.mark.parametrize(("edges", "expected"), [(450, 2), (449, 1)], ids=["cycle", "path"])
def test_directed_graphs_on_which_arpack_fails(edges, expected):
    index = torch.stack([torch.arange(edges), torch.arange(1, edges + 1) % 450])
    assert LambdaMax()(Data(edge_index=index, num_nodes=450)).lambda_max == pytest.approx(
        expected, rel=1e-5
    )


def check_upper_bound(graph, normalization):
    edges = graph.edge_index, graph.edge_weight, graph.num_nodes
    lap = normalize(
        *edges, normalization=normalization and "sym", self_loops=None, dtype=torch.float64
    )
    true = float(torch.linalg.eigvalsh(torch.sparse_coo_tensor(*lap).to_dense()).abs().max())
    stored = Batch.from_data_list([LambdaMax(normalization)(graph)]).lambda_max
    assert true * (1 - 1e-14) <= float(stored) <= true * (1 + 1e-4)


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize("nodes", [100, 1000])
def test_it_is_just_above_the_true_value_on_the_zoo(name, normalization, nodes):
    check_upper_bound(ZOO[name].make(nodes), normalization)


@pytest.mark.parametrize("index", [star(500), path(501)], ids=["star", "path"])
@pytest.mark.parametrize("scale", [1.0, -1.0, 1e-30, 1e30])
def test_few_distinct_eigenvalues_and_any_scale(index, scale):
    weight = torch.full((index.size(1),), scale).double()
    check_upper_bound(Data(edge_index=index, edge_weight=weight, num_nodes=501), None)


def test_a_long_path():
    found = LambdaMax(None)(Data(edge_index=path(10_000), num_nodes=10_000)).lambda_max
    assert 4 <= found <= 4.0004


def test_weights_that_rounding_made_unequal_or_that_overflow():
    index = star(100)
    data = Data(edge_index=index, edge_weight=1 + 4e-6 * (index[0] == 0).double(), num_nodes=101)
    assert 101.000405 <= LambdaMax(None)(data).lambda_max <= 101.01
    with pytest.raises(ValueError, match="overflow"):
        LambdaMax(None)(data.update({"edge_weight": 1e308 * data.edge_weight}))
