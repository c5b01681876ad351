"""Which specs the CPU's compiled pass can build, and with which options."""

from collections.abc import Callable
from typing import Any

import torch

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.laplacians.neighbours import Neighbours
from pyg_spectral.graph.laplacians.sender import PeakScaledLaplacian, SenderLaplacian
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.kernels.cpu.layout import CpuLayout
from pyg_spectral.kernels.cpu.recipe import Recipe, RecipeMatrix
from pyg_spectral.kernels.degree_table import LAST_LOOP
from pyg_spectral.kernels.matrix import Pattern

# The first fields of a `Recipe`, by exact class, since a subclass may have other entries.
_OPTIONS: dict[type, Callable[[Any], tuple[str | None, float | None, str, bool, bool]]] = {
    Adjacency: lambda spec: (spec.normalization, spec.self_loops, spec.given_loops, False, False),
    Laplacian: lambda spec: (spec.normalization, spec.self_loops, "summed", True, False),
    SenderLaplacian: lambda spec: (spec.normalization, spec.self_loops, "summed", True, True),
    Neighbours: lambda spec: ("mean" if spec.mean else None, 0.0, "summed", False, False),
}


def compiled_matrix(
    spec: Spec,
    edges: Edges,
    pattern: Pattern,
    dtype: torch.dtype,
    reverse: bool = False,
    scale: float = 1.0,
    shift: float = 0.0,
) -> RecipeMatrix | None:
    """`scale·M + shift·I` on the pattern of these edges, or `None` if torch has to build it."""
    if type(spec) is PeakScaledLaplacian and spec.normalization and not edges.has_negative_weight():
        spec = spec.unscaled()  # whose largest entry is 1
    if pattern.kind is not CpuLayout or type(spec) not in _OPTIONS:
        return None
    options, (index, weight, _, table, mass) = _OPTIONS[type(spec)](spec), edges
    if table is not None and reverse:
        return None  # torch's route says why a sample cannot be reversed.
    table = None if type(spec) is Neighbours else table  # which never makes up for missing edges
    if table is not None:
        lacks_columns = table.dim() == 1 or (options[2] == "last" and table.size(1) <= LAST_LOOP)
        if lacks_columns:
            return None
        table = table.to(dtype).contiguous()
    weight = None if weight is None else weight.to(dtype).contiguous()
    mass = None if mass is None else mass.to(dtype).contiguous()
    as_given = not shift and spec.needs_no_diagonal(edges)
    recipe = Recipe(*options, weight, table, mass, reverse, as_given, scale, shift)
    matrix = RecipeMatrix(pattern, index.size(1), dtype, recipe)
    return matrix if matrix.has_valid_weights() else None
