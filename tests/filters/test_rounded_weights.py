"""Weights that rounding made unequal count as undirected, and no others do."""

import pytest
import torch
from torch_geometric.data import Data

from pyg_spectral import Eigenbasis, filters, interpolate
from pyg_spectral.nn import FilterProp, TermProp
from pyg_spectral.transforms import (
    AddChebyshevTerms,
    AddFullDegree,
    AddLaplacianEigenvectorPE,
    LambdaMax,
)

import oracle
from cases import assert_close
from graphs import path


def as_data(a):
    index = a.T.nonzero().T
    return Data(torch.randn(len(a), 2), index, edge_weight=a[index[1], index[0]])


def by_cdist():
    points = 20 + 3 * torch.randn(100, 2)
    return torch.exp(-(torch.cdist(points, points) ** 2))


def by_noise():
    """As uneven as `cdist` can be, whichever way this processor rounds it."""
    points = 2 * torch.randn(100, 2)
    return torch.exp(-(points[:, None] - points).square().sum(2) + 2e-4 * torch.rand(100, 100))


@pytest.mark.parametrize("make", [by_cdist, by_noise])
@pytest.mark.parametrize("seed", range(3))
def test_a_gaussian_kernel_gives_the_result_of_its_symmetric_part(make, seed):
    torch.manual_seed(seed)
    data = as_data(a := make())
    a, x, graph = (a.double() + a.double().T) / 2, data.x, (data.edge_index, data.edge_weight)
    lap, heat = oracle.normalized(a, "sym"), filters.Heat(2.0)
    for normalization in ("sym", "rw", None):
        expected = torch.matrix_exp(-2 * oracle.normalized(a, normalization)) @ x.double()
        assert_close(FilterProp(heat, normalization=normalization)(x, *graph), expected, 2e-4)
    terms = AddChebyshevTerms(12)(data).terms
    assert_close(TermProp(heat)(terms), torch.matrix_exp(-2 * lap) @ x.double(), 2e-4)
    basis = Eigenbasis.from_graph(*graph, dtype=torch.float64)
    assert_close(basis.values, torch.linalg.eigvalsh(lap))
    assert AddFullDegree()(data).full_degree.size(1) == 4

    free, stiffness = torch.arange(100) % 4 == 0, oracle.normalized(a.fill_diagonal_(0), None)
    expected = stiffness[free][:, free].inverse() @ a[free][:, ~free] @ x[~free].double()
    assert_close(interpolate(x.double(), ~free, *graph)[free], expected)

    found = AddLaplacianEigenvectorPE(4)(data).laplacian_eigenvector_pe.double()
    lap = oracle.normalized(a, "sym")
    assert_close(found.T @ lap @ found, torch.linalg.eigvalsh(lap)[1:5].diag(), 1e-6)
    radius = torch.linalg.eigvals(oracle.laplacian(*graph, 100, None)).abs().max()
    assert radius <= LambdaMax(None)(data).lambda_max <= radius * (1 + 4e-4)


def test_lambda_max_allows_for_degrees_that_all_err_one_way():
    a = torch.zeros(50, 50)
    a[0, 1:], a[1:, 0] = 1, 1 + 4e-4
    assert LambdaMax(None)(as_data(a)).lambda_max >= 49 * (1 + 4e-4) + 1


def test_a_long_path_whose_weights_all_lean_one_way():
    index, line = path(1000), torch.linspace(0, 1, 1000, dtype=torch.float64)
    weight, known = 1 + 4e-4 * (index[0] < index[1]), torch.arange(1000) % 999 == 0
    assert_close(interpolate(line * known, known, index, weight), line, 1e-7)


def test_a_far_point_whose_weights_have_lost_their_digits():
    a = torch.tensor([[1, 1, 0], [1, 1, 3e-45], [0, 4e-45, 1]])
    assert Eigenbasis.from_graph(as_data(a).edge_index, as_data(a).edge_weight).num_modes == 3


def faulty(fault):
    """Two cliques with uneven weights, the second very light, and one real fault."""
    a = torch.block_diag(torch.ones(300, 300), torch.full((20, 20), 1e-20))
    a *= 1 + 1e-5 * torch.rand_like(a)
    match fault:
        case "one edge of hundreds is one-way":
            a[3, 4] = 0
        case "every weight is a little off":
            a *= 1 + 3e-3 * torch.rand_like(a)
        case "a light edge differs":
            a[305, 306] *= 1.01
        case "a light bridge is one-way":
            a[0, 310] = 1e-22
    return as_data(a)


@pytest.mark.parametrize(
    "fault",
    [
        "one edge of hundreds is one-way",
        "every weight is a little off",
        "a light edge differs",
        "a light bridge is one-way",
    ],
)
def test_a_real_difference_is_refused(fault):
    data = faulty(fault)
    graph = data.edge_index, data.edge_weight
    for call in (
        lambda: FilterProp(filters.Heat(1.0))(data.x, *graph),
        lambda: Eigenbasis.from_graph(*graph),
        lambda: AddChebyshevTerms(2)(data),
        lambda: interpolate(data.x, torch.arange(320) % 2 == 0, *graph),
    ):
        with pytest.raises(ValueError, match="ToUndirected"):
            call()


def test_exported_code_draws_the_same_line():
    data, layer = as_data(by_noise()), FilterProp(filters.Heat(1.0))
    inputs = data.x, data.edge_index, data.edge_weight
    exported = torch.export.export(layer, inputs).module()
    assert_close(exported(*inputs), layer(*inputs), 1e-5)
    with pytest.raises(RuntimeError, match="symmetric adjacency"):
        exported(*inputs[:2], data.edge_weight * (1 + 3e-3 * torch.rand(data.num_edges)))
