"""`ChebConv`'s `lambda_max`, with PyG's meaning: one for each graph, or a default."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.devices import to_tensor
from pyg_spectral._torch.modes import Mode, remembered
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import chebyshev
from pyg_spectral.graph.checks import check_options, constant_number, violated
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import Entries
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.laplacians.sender import UNKNOWN_PEAK, PeakScaledLaplacian
from pyg_spectral.graph.matrix import Adjust


@remembered
def chebyshev_spec(normalization: str | None, by_sender: bool, peak_scaled: bool) -> Laplacian:
    check_options(normalization)
    spec = PeakScaledLaplacian(normalization, None, by_sender)
    return spec if peak_scaled else spec.unscaled()


def chebyshev_terms(
    count: int,
    spec: Any,
    has_mass: bool,
    batch: Tensor | None,
    lambda_max: Tensor | float | None,
    mode: Mode,
) -> tuple[Expansion, Adjust | None]:
    """The terms `T_k(2L/λ_max − I)`. Unless λ_max is one plain number, an `adjust` scales L."""
    if lambda_max is None and (spec.normalization or isinstance(spec, PeakScaledLaplacian)):
        if has_mass:
            raise ValueError(
                "Under a mass the spectrum does not end at 2. Pass 'lambda_max', which "
                "transforms.LambdaMax computes."
            )
        lambda_max = 2.0
    end = constant_number(lambda_max, mode) if isinstance(lambda_max, Tensor) else lambda_max
    recurrence = chebyshev(count - 1)
    # A given lambda_max may fall short of the spectrum's usual bound, by half at most.
    if end is not None and 0 < end < math.inf:
        reach = max(1.0, 4 / float(end) - 1) if spec.normalization and not has_mass else 1.0
        return Expansion(recurrence, None, 2 / float(end), -1.0, reach), None
    terms = Expansion(recurrence, reach=1.0 if lambda_max is None else 3.0)
    return terms, partial(rescale, batch, lambda_max)


def rescale(
    batch: Tensor | None, lambda_max: Tensor | float | None, edges: Edges, entries: Entries
) -> Entries:
    if lambda_max is None and edges.full_degree is not None:
        raise ValueError(UNKNOWN_PEAK)
    given = None if lambda_max is None else to_tensor(lambda_max)
    return onto_unit_interval(edges.edge_index, entries, batch, given)


def onto_unit_interval(
    edge_index: Tensor, entries: Entries, batch: Tensor | None, lambda_max: Tensor | None
) -> Entries:
    """`2L/λ_max − I`. By default each graph's `λ_max` is twice the largest entry of its `L`."""
    edges, diagonal = entries
    if batch is not None and not torch.jit.is_tracing() and batch.shape != diagonal.shape:
        raise ValueError(
            f"'batch' must name the graph of each of the {diagonal.size(0)} nodes, but has "
            f"shape {list(batch.shape)}."
        )
    graph = torch.zeros_like(diagonal, dtype=torch.int64) if batch is None else batch.long()
    if lambda_max is None:
        sizes = torch.cat([edges.masked_fill(edge_index[0] == edge_index[1], 0.0), diagonal])
        # Number the graphs without gaps, so that a slot for each node is enough.
        ordered, order = graph.sort()
        graph = graph.scatter(0, order, (ordered > ordered.roll(1, 0)).long().cumsum(0))
        owner = torch.cat([graph.index_select(0, edge_index[0]), graph])
        largest = torch.zeros_like(diagonal).scatter_reduce(0, owner, sizes, "amax")
        lambda_max = 2 * largest.index_select(0, graph)
    else:
        lambda_max = lambda_max.to(diagonal).flatten()
        message = "'lambda_max' must be finite and not negative"
        if violated(~lambda_max.isfinite() | (lambda_max < 0), message):
            raise ValueError(message + ". transforms.LambdaMax computes it.")
        if lambda_max.size(0) == 1:
            graph = torch.zeros_like(graph)
        elif batch is None:
            raise ValueError("'lambda_max' has a value for each graph, so pass 'batch' too.")
        message = "'batch' names a graph for which 'lambda_max' has no value"
        if violated((graph < 0) | (graph >= lambda_max.size(0)), message):
            raise ValueError(message + ". Pass one value for each graph of this batch.")
        lambda_max = lambda_max.index_select(0, graph)
    # Only L = 0, a graph without edges, has λ_max = 0.
    scale = (2 / lambda_max.masked_fill(lambda_max == 0, 1.0)).masked_fill(lambda_max == 0, 0.0)
    return Entries(edges * scale.index_select(0, edge_index[0]), diagonal * scale - 1)
