"""Kipf and Welling's GCN."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.recurrence import powers
from pyg_spectral.graph.entries import normalized_entries, with_diagonal, working_dtype
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.formats import checked_entries, is_rectangular
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.graph.specs import Adjacency, Spec
from pyg_spectral.nn.polynomial_layer import PolynomialLayer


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
        self._options()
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
            if not self.normalize and edge_weight is None and is_rectangular(edge_index):
                return self._onto_rows(x, edge_index)
            adjacency = self.operator(x, edge_index, edge_weight)
            return self.convolve(adjacency, Expansion(powers(1)), x, self.lin, self.bias)

    def spec(self) -> Spec:
        return Adjacency(*self._options())

    def _options(self) -> tuple[str | None, float]:
        if self.normalization not in ["sym", "rw"]:
            raise ValueError(
                f"'normalization' must be 'sym' or 'rw', but is {self.normalization}. "
                "For none at all, pass normalize=False."
            )
        if not self.normalize:
            return None, 0.0
        return self.normalization, (2.0 if self.improved else 1.0) if self.add_self_loops else 0.0

    def _onto_rows(self, x: Tensor, adj_t: Adj) -> Tensor:
        """As in PyG, an adjacency that is already normalised may have rows for some nodes only."""
        rows, nodes = adj_t.size(0), x.size(self.node_dim)
        if adj_t.size(1) != nodes or self.flow != "source_to_target":
            raise ValueError(
                f"The sparse adjacency has {adj_t.size(1)} columns. It needs one for each of the "
                f"{nodes} nodes of 'x', and the default flow."
            )
        row, col, weight = checked_entries(adj_t, working_dtype(x.dtype), "The sparse adjacency")
        if rows > nodes:
            x = F.pad(densified(x).movedim(self.node_dim, -1), (0, rows - nodes))
            x = x.movedim(-1, self.node_dim)
        square = self.operator(x, torch.stack([col, row]), weight)
        out = self.convolve(square, Expansion(powers(1)), x, self.lin, self.bias)
        return out.narrow(self.node_dim, 0, rows).clone(memory_format=torch.contiguous_format)

    def _scripted(self, x: Tensor, graph: GraphLike, edge_weight: OptTensor) -> Tensor:
        index, edge_weight = self._scripted_edges(x, graph, edge_weight)
        (normalization, loops), dtype = self._options(), working_dtype(x.dtype)
        summed = index if self.flow == "source_to_target" else index.flip(0)
        nodes = x.size(self.node_dim)
        entries = normalized_entries(summed, edge_weight, nodes, dtype, normalization, loops, False)
        weight = entries.edges
        if loops != 0:
            index, weight = with_diagonal(index, entries)
        return finish(self._scripted_hop(self.lin(x).to(dtype), index, weight), self.bias, x.dtype)
