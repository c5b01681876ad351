"""Kipf and Welling's GCN."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.fused_matrices import matrix_series, suits
from pyg_spectral.graph.formats import is_rectangular
from pyg_spectral.graph.normalization import (
    Recipe,
    keeps_edges,
    normalized_entries,
    with_diagonal,
    working_dtype,
)
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.layout import Update
from pyg_spectral.nn.base import finish
from pyg_spectral.nn.features import (
    as_operator,
    check_linear,
    checked_entries,
    is_plain,
    read_features,
    transform,
    widens,
)
from pyg_spectral.nn.polynomial_layer import Hop, PolynomialLayer
from pyg_spectral.polynomial import powers


class GCNConv(PolynomialLayer):
    r"""The graph convolution of Kipf and Welling, 2017. A drop-in for PyG's `GCNConv`.

    $$X' = \tilde D^{-1/2} \tilde A \tilde D^{-1/2} X W, \qquad \tilde A = A + I$$

    Args:
        in_channels: The size of each input, or -1 to infer it.
        out_channels: The size of each output.
        improved: Gives the added loops the weight 2.
        cached: Changes nothing: a graph is always prepared once, and never stale.
        add_self_loops: Whether to add loops. By default, as `normalize`.
        normalize: `False` uses the edges and weights as they are.
        bias: Whether to add a learned bias.
        normalization: `"sym"`, or `"rw"` for the neighbourhood mean $\tilde D^{-1} \tilde A X W$.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.
    """

    num_hops = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        normalization: str = "sym",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError(
                "'GCNConv' does not support adding self-loops with normalize=False. "
                "Add them to the graph beforehand."
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached = improved, cached
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize, self.normalization = normalize, normalization
        self._recipe()
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self._set_bias(out_channels, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        zeros(self.bias)

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._scripted(x, edge_index, edge_weight)
        else:
            x = read_features(x, self.node_dim)
            check_linear(self.lin, x)
            if not self.normalize and edge_weight is None and is_rectangular(edge_index):
                return self._onto_rows(x, edge_index)
            return self._run(self._convolve, x, edge_index, edge_weight, self._recipe(), self.bias)

    def _recipe(self) -> Recipe:
        if self.normalization not in ["sym", "rw"]:
            raise ValueError(
                f"'normalization' must be 'sym' or 'rw', but is {self.normalization}. "
                "For none at all, pass normalize=False."
            )
        reverse = self.flow == "target_to_source"
        if not self.normalize:
            return Recipe(None, 0.0, False, reverse)
        loops = (2.0 if self.improved else 1.0) if self.add_self_loops else 0.0
        return Recipe(self.normalization, loops, False, reverse)

    def _convolve(self, hop: Hop, x: Tensor) -> Tensor:
        if (
            hop.operator is not None
            and is_plain(self.lin)
            and suits(hop.operator, x, self.lin.weight)
        ):
            return matrix_series(hop.operator, powers(1), self.lin.weight[None], x)
        if hop.operator is not None and widens(self.lin, x):
            return transform(self.lin, hop.step(x.to(working_dtype(x.dtype)), Update()), x.dtype)
        return hop.step(transform(self.lin, x, x.dtype), Update())

    def _onto_rows(self, x: Tensor, adj_t: Adj) -> Tensor:
        """As in PyG, an adjacency that is already normalised may have rows for some nodes only."""
        if adj_t.size(1) != x.size(self.node_dim) or self.flow != "source_to_target":
            raise ValueError(
                f"The sparse adjacency has {adj_t.size(1)} columns. It needs one for each of the "
                f"{x.size(self.node_dim)} nodes of 'x', and the default flow."
            )
        h = transform(self.lin, x, x.dtype)
        name = "The sparse adjacency"
        if self._fuses():
            operator = as_operator(adj_t, h.dtype, name)
            out = self._fused(partial(self._nodes_first, operator.__matmul__), h)
        else:
            row, col, weight = checked_entries(adj_t, h.dtype, name)
            index, size = torch.stack([col, row]).long(), (adj_t.size(1), adj_t.size(0))
            out = self.propagate(index, x=h, edge_weight=weight, size=size)
        return finish(out, self.bias, x.dtype)

    def _scripted(self, x: Tensor, graph: GraphLike, edge_weight: OptTensor) -> Tensor:
        index, edge_weight = self._scripted_edges(x, graph, edge_weight)
        recipe, dtype = self._recipe(), working_dtype(x.dtype)
        entries = normalized_entries(index, edge_weight, x.size(self.node_dim), dtype, recipe)
        weight = entries.edges
        if not keeps_edges(recipe):
            index, weight = with_diagonal(index, entries)
        return finish(self._scripted_hop(self.lin(x).to(dtype), index, weight), self.bias, x.dtype)
