"""The response that a filter or layer really has, over the range where its spectrum lies."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.modes import read_mode
from pyg_spectral.filters import Filter, Free
from pyg_spectral.filters.projection import chebyshev_expansion
from pyg_spectral.fourier.basis import Eigenbasis
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike, checked_edges
from pyg_spectral.nn.base.drop_in import AdjacencyLayer
from pyg_spectral.nn.base.filter_layer import FilterLayer
from pyg_spectral.nn.base.layer import SpectralLayer
from pyg_spectral.nn.conv.cheb_conv import ChebConv
from pyg_spectral.nn.conv.term_prop import TermProp
from pyg_spectral.nn.polynomial_layer import PolynomialLayer
from pyg_spectral.operators.sparse import SparseOperator

_PASS_GRAPH = "Pass its graph as edge_index=, with any edge_weight=."


def response_of(
    part: Any,
    basis: Eigenbasis | None = None,
    lambda_max: float | None = None,
    edge_index: GraphLike | None = None,
    edge_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Eigenvalues, and a column of the response at them for each member and channel."""
    name = type(part).__name__
    if isinstance(part, SpectralLayer) and not part._is_linear():
        raise ValueError(f"A {name} with aggr={part.aggr!r} is no filter, and has no response.")
    if isinstance(part, AdjacencyLayer) and not part.normalize:
        raise ValueError(
            f"{name}(normalize=False) multiplies by the matrix that it is given, which need not "
            f"be a function of any Laplacian. If that is GCN's own, draw a default {name}."
        )
    filter = part if isinstance(part, Filter) else getattr(part, "filter", None)
    spec: Any = part.spec() if isinstance(part, PolynomialLayer) else None
    if isinstance(part, AdjacencyLayer):
        spec = Laplacian(spec.normalization, spec.self_loops)
    matrix = None
    if edge_index is not None and spec is not None:
        reverse = part.flow == "target_to_source"
        matrix = GraphMatrix(checked_edges(edge_index, edge_weight, None, reverse), spec, reverse)

    own = getattr(filter, "lambda_max", None)
    limit = 2.0 if isinstance(part, TermProp) else math.inf if spec is None else spec.limit()
    limit = limit if matrix is None else spectrum.limit(matrix)
    end = lambda_max or min(own or (2.0 if spec is None else math.inf), limit)
    if basis is not None:
        points = basis.values
    else:
        start = 0.0
        if matrix is not None and lambda_max is None:
            start, high = map(float, spectrum.bounds(matrix)[:2])
            end = min(high, own or math.inf) or 1.0
        if end == math.inf:
            raise ValueError(f"The spectrum of this {name} depends on the graph. {_PASS_GRAPH}")
        points = torch.linspace(start, end, 400, dtype=torch.float64)
    return points, _at(part, filter, points, basis, lambda_max, matrix).reshape(len(points), -1)


def _at(
    part: Any,
    filter: Filter | None,
    points: Tensor,
    basis: Eigenbasis | None,
    lambda_max: float | None,
    matrix: GraphMatrix | None,
) -> Tensor:
    if isinstance(part, AdjacencyLayer):
        return part.expansion(points).response(1 - points)
    if isinstance(part, ChebConv):
        if part.normalization is None and lambda_max is None:
            if matrix is None:
                raise ValueError(f"This ChebConv's scale depends on the graph. {_PASS_GRAPH}")
            lambda_max = 2 * float(spectrum.bounds(matrix).diagonal)
        weights = torch.stack([lin.weight for lin in part.lins]).to(points.device)
        expansion = chebyshev_expansion(weights, lambda_max or 2.0)
        return torch.stack([expansion.response(point).norm(dim=-1) for point in points])
    assert filter is not None
    if isinstance(filter, Free):
        if basis is None:
            raise ValueError("Free has a value for each mode. Pass basis= to place them.")
        return filter.gains(basis.rank, basis.space)
    if matrix is not None and isinstance(part, FilterLayer):
        return part.expansion(SparseOperator(matrix, 0, read_mode()), points).response(points)

    def to_float64() -> Tensor:
        return filter._sampled(points, None) if basis is None else filter._checked(points)

    if not isinstance(part, FilterLayer | TermProp) or filter.degree is not None:
        return to_float64()
    if (end := part._fixed_end()) is not None:
        return part._expansion(end, points, read_mode()).response(points)
    if part.degree is not None:
        raise ValueError(f"At a given degree this polynomial depends on the graph. {_PASS_GRAPH}")
    return to_float64()  # which the layer meets, whatever the graph
