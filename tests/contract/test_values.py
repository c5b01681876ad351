"""One graph, one answer: the dense formula's, in any format, order, path or batch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_spectral import Eigenbasis
from pyg_spectral.nn import ChebConv
from pyg_spectral.transforms import AddEigenbasis

import oracle
from cases import (
    assert_close,
    both_paths,
    every_case,
    every_edge_case,
    every_edge_layer,
    every_layer,
)
from graphs import index_formats, matrix_formats, messy, samples


@every_case
@given(data=st.data())
def test_both_paths_give_the_formula(case, data):
    sample = data.draw(samples(case.undirected))
    widths = data.draw(st.sampled_from([(3, 2), (2, 2), (2, 5)]))
    layer, x, graph = case.layer(*widths), sample.features(channels=widths[0]), case.graph(sample)
    fused = layer(x.requires_grad_(), *graph)
    assert_close(fused, oracle.output(layer, x, *sample[:2]), case.error)
    layer.fuse = False
    assert_close(layer(x, *graph), fused)


@every_edge_case
@given(data=st.data())
def test_formats_agree_and_stay_untouched(case, data):
    sample = data.draw(samples(case.undirected, None if case.takes_weights else False))
    layer, x = case.layer(), sample.features()
    layer.fuse = data.draw(st.booleans())
    before = x.clone(), sample.edge_index.clone()
    expected = layer(x, *sample[:2])
    formats = index_formats(sample)
    if sample.edge_weight is not None and case.matrices_are_weighted_edges:
        formats |= matrix_formats(sample)
    for graph in formats.values():
        assert_close(layer(x, *graph), expected)
    assert torch.equal(x, before[0]) and torch.equal(sample.edge_index, before[1])


@every_edge_case
@both_paths
def test_reverse_flow(case, fuse):
    sample, layer = case.sample(), case.layer(flow="target_to_source")
    layer.fuse, x = fuse, sample.features()
    for graph in index_formats(sample).values():
        assert_close(layer(x, *graph), oracle.output(layer, x, *sample[:2]), case.error)
    with pytest.raises(ValueError, match="transpose"):
        layer(x, *matrix_formats(messy())["CSR"])


@every_case
@given(data=st.data())
def test_permuting_nodes_and_edges(case, data):
    sample = data.draw(samples(case.undirected))
    layer, x = case.layer(), sample.features()
    nodes, edges = torch.randperm(sample.n), torch.randperm(sample.edge_index.size(1))
    weight = None if sample.edge_weight is None else sample.edge_weight[edges]
    moved = sample._replace(
        edge_index=nodes.argsort()[sample.edge_index[:, edges]], edge_weight=weight
    )
    assert_close(layer(x[nodes], *case.graph(moved)), layer(x, *case.graph(sample))[nodes])


@every_case
@given(data=st.data())
def test_a_batch_equals_its_graphs(case, data):
    drawn = data.draw(
        st.lists(samples(case.undirected, data.draw(st.booleans())), min_size=1, max_size=3)
    )
    graphs = [Data(s.features(), s.edge_index, edge_weight=s.edge_weight) for s in drawn]
    layer = case.layer()
    alone = [layer(g.x, *case.graph(s)) for g, s in zip(graphs, drawn, strict=True)]
    if case.takes_basis:
        batch = Batch.from_data_list([AddEigenbasis()(graph) for graph in graphs])
        together = layer(batch.x, Eigenbasis.from_data(batch))
    else:
        batch = Batch.from_data_list(graphs)
        extra = [batch.batch] if isinstance(layer, ChebConv) else []
        together = layer(batch.x, batch.edge_index, batch.edge_weight, *extra)
    assert_close(together, torch.cat(alone))


@every_case
@both_paths
def test_leading_axes_and_node_dim(case, fuse):
    sample, layer = case.sample(), case.layer()
    layer.fuse, graph, x = fuse, case.graph(sample), sample.features(2, 4)
    expected = oracle.output(layer, x, *sample[:2])
    for node_dim in (-2, 0, 1, -4):
        layer.node_dim = node_dim
        out = layer(x.movedim(2, node_dim), *graph)
        assert out.is_contiguous()
        assert_close(out.movedim(node_dim, 2), expected, case.error)


@every_layer
@both_paths
def test_strided_and_empty_features(case, fuse):
    sample, layer = case.sample(), case.layer()
    layer.fuse, graph = fuse, case.graph(sample)
    x = sample.features(channels=6)[:, ::2]
    assert_close(layer(x, *graph), layer(x.contiguous(), *graph))
    empty = sample.features(0).requires_grad_()
    out = layer(empty, *graph)
    out.sum().backward()
    assert out.shape[:2] == (0, sample.n) and empty.grad.shape == empty.shape


@every_layer
@both_paths
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "SparseTensor"])
def test_sparse_features(case, fuse, layout):
    if layout == "SparseTensor" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    sample, layer = case.sample(), case.layer(3, 5)
    layer.fuse, graph, x = fuse, case.graph(sample), sample.features().relu()
    if layout == "SparseTensor":
        sparse = SparseTensor.from_dense(x)
    else:
        sparse = x.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    outputs = layer(sparse, *graph), layer(x, *graph)
    assert_close(*outputs)
    if inputs := list(layer.parameters()):
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), inputs) for y in outputs)
        )


@every_case
@both_paths
@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_low_precision(case, fuse, dtype, error):
    sample, layer = case.sample(), case.layer(dtype=dtype)
    layer.fuse, x = fuse, sample.features(dtype=dtype).requires_grad_()
    out = layer(x, *case.graph(sample))
    out.sum().backward()
    assert out.dtype == x.grad.dtype == dtype
    assert_close(out, oracle.output(layer.double(), x, *sample[:2]), error + case.error)


@every_case
@both_paths
def test_autocast_leaves_no_trace(case, fuse):
    sample, layer = case.sample(), case.layer(dtype=torch.float32)
    layer.fuse, x, graph = fuse, sample.features(dtype=torch.float32), case.graph(sample)
    with torch.autocast(x.device.type):
        mixed = layer(x.requires_grad_(), *graph)
    mixed.sum().backward()
    full = layer(x, *graph)
    expected = oracle.output(layer.double(), x, *sample[:2])
    assert_close(mixed, expected, 3e-2 + case.error)
    assert_close(full, expected, 1e-5 + case.error)


@every_edge_layer
@both_paths
def test_half_precision_sums_in_float32(case, fuse):
    leaves = torch.arange(1, 3001)
    edge_index = torch.stack([leaves, torch.zeros_like(leaves)])
    edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
    layer, x = case.layer(dtype=torch.bfloat16), torch.ones(3001, 3, dtype=torch.bfloat16)
    layer.fuse = fuse
    assert_close(layer(x, edge_index), layer.double()(x.double(), edge_index), 2e-2)
