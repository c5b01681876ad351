"""A graph's checked tensors, and the matrix that a recipe makes of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.graph.normalization import Entries, Recipe, keeps_edges, normalized_entries
from pyg_spectral.graph.spectrum import check_interval, check_symmetric


class Edges(NamedTuple):
    edge_index: Tensor
    edge_weight: Tensor | None
    num_nodes: int
    full_degree: Tensor | None = None  # set when the edges are a sample of a larger graph

    def entries(self, recipe: Recipe, dtype: torch.dtype) -> Entries:
        """`scale·M + shift·I`, once `M` has met the recipe's assumptions."""
        edge_index, edge_weight, num_nodes, full_degree = self
        if full_degree is not None and recipe.reverse:
            raise ValueError(
                "A sampled graph holds the edges into its nodes, which flow='target_to_source' "
                "would not follow. Use the default flow: the full graph is undirected."
            )
        entries = normalized_entries(edge_index, edge_weight, num_nodes, dtype, recipe, full_degree)
        if recipe.symmetric and full_degree is None:
            check_symmetric(edge_index, edge_weight, num_nodes, "An approximated filter")
        if recipe.bounded:
            check_interval(edge_index, entries, recipe)
        if recipe.scale != 1:
            entries = Entries(recipe.scale * entries.edges, recipe.scale * entries.diagonal)
        return (
            entries._replace(diagonal=entries.diagonal + recipe.shift) if recipe.shift else entries
        )

    def as_given(self, recipe: Recipe) -> bool:
        """Whether the edges alone hold the matrix. A diagonal of zeros would spread NaNs."""
        return keeps_edges(recipe) and self.full_degree is None

    def pattern_values(self, entries: Entries, recipe: Recipe) -> Tensor:
        """Values for the kernels' pattern: every edge as given, then any diagonal."""
        if self.as_given(recipe):
            return entries.edges
        is_loop = self.edge_index[0] == self.edge_index[1]
        values = torch.cat(entries)
        values[: is_loop.size(0)].masked_fill_(is_loop, 0.0)
        return values
