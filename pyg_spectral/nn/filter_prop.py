"""Any filter, by recurrence, without a weight matrix."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.filters import Filter, Monomial
from pyg_spectral.filters.base import bank_size
from pyg_spectral.filters.expansion import Expansion, dual_frame
from pyg_spectral.fused import fused_series
from pyg_spectral.graph.checks import check_options
from pyg_spectral.graph.formats import densified
from pyg_spectral.graph.normalization import Recipe, working_dtype
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.features import read_features
from pyg_spectral.nn.filter_checks import check_channels, polynomial_degree
from pyg_spectral.nn.polynomial_layer import Hop, PolynomialLayer
from pyg_spectral.polynomial import adjoint_series, series

# Options of PyG's GCNConv and APPNP that users bring along.
_INSTEAD = {
    "cached": "Leave it out: a graph is always prepared once.",
    "add_self_loops": "Pass self_loops=1 to add them, or self_loops=0 not to.",
    "normalize": "Pass normalization='sym' or 'rw', or None for the Laplacian D - A.",
}


class FilterLayer(PolynomialLayer):
    def __init__(
        self,
        filter: Filter,
        *,
        degree: int | None = None,
        normalization: str | None = "sym",
        self_loops: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        for name, fix in _INSTEAD.items():
            if name in kwargs:
                raise TypeError(f"A filter layer has no option {name!r}. {fix}")
        super().__init__(**kwargs)
        polynomial_degree(filter, degree)
        check_options(normalization, self_loops)
        self.filter, self.degree = filter, degree
        self.normalization, self.self_loops = normalization, self_loops

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.filter.reset_parameters()

    @property
    def num_hops(self) -> int:
        return polynomial_degree(self.filter, self.degree)

    # PyG's containers use this name: `to_hetero` reads it, and `DirGNNConv` sets it.
    @property
    def add_self_loops(self) -> bool:
        return bool(self.self_loops)

    @add_self_loops.setter
    def add_self_loops(self, add: bool) -> None:
        self.self_loops = float(add)

    def _expansion(self, x: Tensor) -> Expansion:
        return self.filter._expand(self.num_hops, x.device)

    def _recipe(self, expansion: Expansion) -> Recipe:
        check_options(self.normalization, self.self_loops)
        return Recipe(
            self.normalization,
            None if self.self_loops is None else float(self.self_loops),
            scale=expansion.scale,
            shift=expansion.shift,
            symmetric=self.filter.degree is None,
            bounded=not isinstance(self.filter, Monomial),
            lambda_max=self.filter.lambda_max,
        )

    def _filter(self, expansion: Expansion, hop: Hop, x: Tensor) -> Tensor:
        x = densified(x).to(working_dtype(x.dtype))
        coefficients = expansion.as_bank().to(x)
        if hop.operator is None:
            bank = series(hop.step, expansion.recurrence, coefficients, x)
        else:
            bank = fused_series(hop.operator, expansion.recurrence, coefficients, x)
        return bank.squeeze(0) if bank.size(0) == 1 else torch.cat(bank.unbind(0), dim=-1)

    def _describe(self) -> str:
        degree = "" if self.degree is None else f", degree={self.degree}"
        options = f"normalization={self.normalization}, self_loops={self.self_loops}"
        return f"{self.filter}{degree}, {options}"


class FilterProp(FilterLayer):
    r"""A filter without weights, as `APPNP` is: $X' = g(L) X$.

    It costs `degree` sparse products, in memory that does not depend on the degree.

    Args:
        filter: The response. The layer uses this object, and makes no copy.
        degree: The degree at which to approximate a filter that is no polynomial.
        normalization: `"sym"`, `"rw"` or `None`, as in `normalize`.
        self_loops: As in `normalize`.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]`
        give `[..., nodes, bank · channels]`.
    """

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = read_features(x, self.node_dim)
        check_channels(self.filter, x.size(-1))
        expansion = self._expansion(x)
        convolve = partial(self._filter, expansion)
        return self._run(convolve, x, edge_index, edge_weight, self._recipe(expansion))

    def synthesize(self, y: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        r"""Restore `x` from `y = layer(x, ...)`, to rounding error, whatever the degree.

        With $p_b$ the polynomials that the layer evaluates, this is
        $\sum_b p_b(L) y_b / \sum_b p_b(L)^2$. It needs an undirected graph, and responses that
        do not all vanish at one λ, such as `Wavelets`.
        """
        y, members = read_features(y, self.node_dim).to_dense(), bank_size(self.filter)
        if y.size(-1) % members:
            raise ValueError(
                f"'y' has {y.size(-1)} columns, which is no output of {members} filters."
            )
        check_channels(self.filter, y.size(-1) // members)
        dtype = working_dtype(y.dtype)
        dual = dual_frame(self._expansion(y), self.filter._end, torch.finfo(dtype).eps)

        def restore(hop: Hop, y: Tensor) -> Tensor:
            parts = y.to(dtype).unflatten(-1, (members, -1)).movedim(-2, 0)
            return adjoint_series(hop.step, dual.recurrence, dual.coefficients.to(parts), parts)

        recipe = self._recipe(dual)._replace(symmetric=True, bounded=True)
        return self._run(restore, y, edge_index, edge_weight, recipe)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()})"
