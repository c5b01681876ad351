"""The manual's table of recipes, against each paper's formula."""

import math
import re
from pathlib import Path

import pytest
import scipy.special
import torch
import torch_geometric.nn as pyg

from pyg_spectral import filters, nn

import oracle
from cases import assert_close
from graphs import SIX_NODES

PAGE = (Path(__file__).parents[2] / "docs/filters.md").read_text()
RECIPES = dict(re.findall(r"(?m)^\| ([\w-]+) \| [\w ]+ \| `(FilterProp.*)` \|$", PAGE))
NAMES = {"filters": filters, "FilterProp": nn.FilterProp}
exec(re.search(r"(?s)```python\n(K, C.*?)```", PAGE)[1], NAMES)
K, EYE = NAMES["K"], torch.eye(6).double()
EDGES = torch.cat([SIX_NODES, torch.zeros(2, 1).long()], dim=1)  # with one loop
ADDED, REMOVED, GIVEN = (EYE - oracle.laplacian(EDGES, None, 6, "sym", s) for s in (1, None, 0))


def powers(theta, x):
    return sum(weight * ADDED.matrix_power(k) @ x for k, weight in enumerate(theta))


def bernnet(theta, x):
    return sum(
        (weight.relu() * math.comb(K, k) / 2**K)
        * ((EYE + REMOVED).matrix_power(K - k) @ (EYE - REMOVED).matrix_power(k) @ x)
        for k, weight in enumerate(theta)
    )


def chebnet2(gamma, x):
    angles = (K + 0.5 - torch.arange(K + 1).double()) * math.pi / (K + 1)
    return sum(
        (2 if k else 1) / (K + 1) * (gamma.relu() @ (k * angles).cos()) * term @ x
        for k, term in enumerate(oracle.chebyshev_terms(-REMOVED, K + 1))
    )


def jacobiconv(theta, x):
    values, vectors = torch.linalg.eigh(GIVEN)
    basis = scipy.special.eval_jacobi(range(K + 1), 1, 1, values[:, None].numpy())
    return vectors @ (torch.from_numpy(basis) @ theta * (vectors.T @ x))


FORMULAS = {
    "APPNP": lambda _, x: pyg.APPNP(K, NAMES["alpha"])(x, EDGES),
    "SGC": lambda _, x: ADDED.matrix_power(K) @ x,
    "GPR-GNN": powers,
    "BernNet": bernnet,
    "ChebNetII": chebnet2,
    "JacobiConv": jacobiconv,
}


@pytest.mark.parametrize("name", FORMULAS | RECIPES)
def test_a_recipe_is_its_papers_formula(name):
    layer, x = eval(RECIPES[name], NAMES).double(), torch.randn(6, NAMES["C"]).double()
    parameters = list(layer.parameters())
    assert bool(parameters) == (name not in ("APPNP", "SGC"))
    for parameter in parameters:
        parameter.data.normal_()
    assert_close(layer(x, EDGES), FORMULAS[name](layer.filter.coefficients.detach(), x), 1e-6)
