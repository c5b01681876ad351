import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_spectral import Eigenbasis, Graph, dirichlet_energy, normalize, rayleigh_quotient

import oracle
from cases import assert_close
from graphs import PATH, SIX_NODES, index_formats, matrix_formats, messy, samples


@settings(max_examples=200)
@given(
    samples(),
    st.sampled_from(["sym", "rw", None]),
    st.sampled_from([1.0, 2.5, 0, None]),
    st.booleans(),
    st.sampled_from(["source_to_target", "target_to_source"]),
)
def test_against_the_dense_formula(sample, normalization, self_loops, laplacian, flow):
    options = {"normalization": normalization, "self_loops": self_loops, "laplacian": laplacian}
    index, weight = normalize(*sample, **options, flow=flow, dtype=torch.float64)
    expected = oracle.normalized(
        oracle.adjacency(*sample, self_loops, flow), normalization, laplacian
    )
    assert_close(oracle.adjacency(index, weight, sample.n, flow=flow), expected)
    given_edges = sample.edge_index[:, sample.edge_index[0] != sample.edge_index[1]]
    assert torch.equal(index, torch.cat([given_edges, torch.arange(sample.n).repeat(2, 1)], 1))


def test_formats_and_gradients():
    sample = messy(symmetric=False)
    for graph in matrix_formats(sample).values():
        assert_close(oracle.adjacency(*normalize(*graph), sample.n), oracle.laplacian(*sample))
    assert len(normalize(*index_formats(sample)["EdgeIndex"])[1]) == len(normalize(*sample)[1])
    weight = sample.edge_weight.requires_grad_()
    assert torch.autograd.gradcheck(lambda w: normalize(sample.edge_index, w)[1], weight)


def test_result_types():
    assert normalize(PATH.int())[0].dtype == torch.int64
    assert normalize(PATH, torch.ones(4).long())[1].dtype == torch.float32
    assert normalize(PATH, torch.ones(4).half())[1].dtype == torch.float16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: normalize(PATH, normalization="left"), "'sym', 'rw' or None"),
        (lambda: normalize(PATH, self_loops=-1), "'self_loops' is -1"),
        (lambda: normalize(PATH, flow="up"), "'flow'"),
        (lambda: normalize(PATH, dtype=torch.int64), "floating-point"),
        (lambda: normalize(PATH, torch.full((4,), 3e38)), "overflows"),
        (lambda: Graph(PATH, num_nodes=2), "2 nodes"),
        (lambda: Graph(PATH, torch.ones(4) / 0), "infinite"),
        (lambda: Graph(PATH, torch.ones(4, requires_grad=True)), r"conv\(x, graph, edge_weight\)"),
        (lambda: Graph(PATH, kernel="fast"), "'kernel'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_graph_describes_itself():
    graph = Graph(PATH, num_nodes=5)
    assert repr(graph) == "Graph(num_nodes=5, num_edges=4)" and graph.to("cpu") is graph


def test_the_rayleigh_quotient_of_an_eigenvector_is_its_eigenvalue():
    basis = Eigenbasis.from_graph(SIX_NODES, dtype=torch.float64)
    assert_close(rayleigh_quotient(3 * basis.vectors, SIX_NODES), basis.values)
    assert rayleigh_quotient(torch.zeros(6), SIX_NODES) == 0


def test_dirichlet_energy():
    x, (source, target) = torch.randn(6, dtype=torch.float64), SIX_NODES
    differences = (x[source] - x[target]).square().sum() / 2
    assert_close(dirichlet_energy(x, SIX_NODES, normalization=None), differences)
    sample = messy()
    x, index = sample.features(2), torch.cat([sample.edge_index, sample.edge_index + sample.n], 1)
    expected = (x * (oracle.laplacian(*sample) @ x)).sum(-2)
    assert_close(dirichlet_energy(x, *sample[:2]), expected)
    batch = torch.arange(2).repeat_interleave(sample.n)
    assert_close(
        dirichlet_energy(x.flatten(0, 1), index, sample.edge_weight.repeat(2), batch=batch),
        expected,
    )


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e4), (torch.float64, 1e12)])
def test_an_offset_does_not_change_the_energy(dtype, offset):
    x = (offset + torch.tensor([0, 0.25, 0.5], dtype=dtype)).requires_grad_()
    energy = dirichlet_energy(x, PATH, torch.full((4,), 0.3), normalization=None)
    assert energy.dtype == dtype and float(energy.detach()) == pytest.approx(0.0375)
    assert torch.autograd.grad(energy, x)[0].tolist() == pytest.approx([-0.15, 0, 0.15], abs=1e-3)


@given(samples(symmetric=True), st.sampled_from(["sym", None]), st.sampled_from([1.0, 0, None]))
@settings(max_examples=60)
def test_the_energy_of_the_smoothest_signal_is_not_negative(sample, normalization, self_loops):
    weight = None if sample.edge_weight is None else sample.edge_weight * 0.3
    degree = oracle.adjacency(sample.edge_index, weight, sample.n, self_loops).sum(1)
    x = 1234.5 * degree ** (0.5 if normalization else 0)
    options = {"normalization": normalization, "self_loops": self_loops}
    assert 0 <= dirichlet_energy(x, sample.edge_index, weight, **options) < 1e-15


@given(samples(), st.sampled_from(["sym", "rw", None]), st.sampled_from([1.0, 0, None]))
@settings(max_examples=60)
def test_both_ways_to_the_energy_give_the_formula(sample, normalization, self_loops):
    x = sample.features()
    x[:, 0] = 1  # a column that cancels sends all along the edges

    expected = (x * (oracle.laplacian(*sample, normalization, self_loops) @ x)).sum(0)
    options = {"normalization": normalization, "self_loops": self_loops}
    assert_close(dirichlet_energy(x, *sample[:2], **options), expected)
    assert_close(dirichlet_energy(x[:, 1:], *sample[:2], **options), expected[1:])


def test_energies_of_integers_and_of_extreme_scales():
    assert dirichlet_energy(10**8 + torch.arange(3), PATH, normalization=None) == 2
    x = torch.tensor([1.0, 2, 3])
    for scale in (1e-25, 1e20):
        assert_close(rayleigh_quotient(scale * x, PATH), rayleigh_quotient(x, PATH), 1e-6)
