"""A matrix that one compiled pass checks, normalises and sorts, straight from a graph's edges."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import launch
from pyg_spectral.kernels.cpu.layout import Csr
from pyg_spectral.kernels.layout import Side
from pyg_spectral.kernels.matrix import Matrix, Pattern

NORMALIZATIONS = None, "sym", "rw", "mean"
GIVEN_LOOPS = "summed", "last", "added to", "replaced"


class Recipe(NamedTuple):
    """`scale·M + shift·I`. The tensors are contiguous, and of the matrix's type."""

    normalization: str | None  # "mean" divides by the number of edges into a node
    self_loops: float | None
    given_loops: str
    laplacian: bool  # or else the adjacency
    by_sender: bool  # degrees are summed at the edges' sources
    weight: Tensor | None
    table: Tensor | None  # of the full graph's degrees, if the edges are a sample
    mass: Tensor | None
    reverse: bool  # the edges run from their second row to their first
    as_given: bool  # the edges are the whole matrix, which has no diagonal besides
    scale: float
    shift: float


class RecipeMatrix(Matrix):
    """Its transpose takes one more pass, so no values are kept in the order of the edges."""

    __slots__ = ("_recipe",)

    def __init__(self, pattern: Pattern, edges: int, dtype: torch.dtype, recipe: Recipe) -> None:
        """The first `edges` entries of the pattern are the graph's edges."""
        self.pattern, self.count, self.dtype = pattern, edges, dtype
        self._recipe, self._sides = recipe, [None, None]

    def has_valid_weights(self) -> bool:
        """If not, torch's operations have to build the matrix, or to name the fault."""
        reverse = self._recipe.reverse
        self._sides[reverse] = self._arrange(reverse)
        return self._sides[reverse] is not None

    def _arrange(self, transposed: bool) -> Side | None:
        recipe, index, count = self._recipe, self.pattern.index, self.count
        rows, columns = self.pattern.shape[::-1] if transposed else self.pattern.shape
        csr = Csr(
            rows, columns, count if recipe.as_given else count + rows, self.dtype, index.dtype
        )
        first = index.data_ptr()
        second = first + index.stride(0) * index.dtype.itemsize
        job = jobs.BuildMatrix(
            tasks=1,
            source=second if recipe.reverse else first,
            target=first if recipe.reverse else second,
            weight=0 if recipe.weight is None else recipe.weight.data_ptr(),
            count=count,
            nodes=max(rows, columns),
            starts=csr.starts,
            sorted_col=csr.col,
            sorted_values=csr.values,
            rows=rows,
            transposed=transposed != recipe.reverse,
            normalization=NORMALIZATIONS.index(recipe.normalization),
            self_loops=-1.0 if recipe.self_loops is None else recipe.self_loops,
            given_loops=GIVEN_LOOPS.index(recipe.given_loops),
            laplacian=recipe.laplacian,
            by_sender=recipe.by_sender,
            as_given=recipe.as_given,
            scale=recipe.scale,
            shift=recipe.shift,
            largest=torch.finfo(self.dtype).max,
        )
        if recipe.mass is not None:
            job.mass = recipe.mass.data_ptr()
        if recipe.table is not None:
            job.table, job.table_columns = recipe.table.data_ptr(), recipe.table.size(1)
        longest = launch(job, self.dtype, index.dtype)
        return None if longest < 0 else csr.filled(longest)
