"""Kipf and Welling's GCN."""

from typing import Any

import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.expansion import ONE_HOP
from pyg_spectral.graph.entries import normalized_entries, with_diagonal
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, as_autocast, pygs_loops
from pyg_spectral.nn.base.scripting import Scriptable


class GCNConv(Scriptable, AdjacencyLayer, pyg.GCNConv):
    r"""The graph convolution of Kipf and Welling, 2017. A drop-in for PyG's `GCNConv`.

    $$X' = \tilde D^{-1/2} \tilde A \tilde D^{-1/2} X W, \qquad \tilde A = A + I$$

    Args:
        in_channels: The size of each input, or -1 to infer it.
        out_channels: The size of each output.
        improved: Gives the added loops the weight 2.
        cached: Spares a GPU one wait. Either way, a graph is prepared once, and never stale.
        add_self_loops: Whether to add loops. By default, as `normalize`.
        normalize: `False` uses the edges and weights as they are.
        bias: Whether to add a learned bias.
        normalization: `"sym"`, or `"rw"` for the neighbourhood mean $\tilde D^{-1} \tilde A X W$.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import GCNConv
        >>> data = KarateClub()[0]
        >>> conv = GCNConv(34, 16)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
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
        options = improved, cached, add_self_loops, normalize, bias
        super().__init__(in_channels, out_channels, *options, **kwargs)
        self.normalization = normalization
        self._options()

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x, sizes = self.sources(x, edge_index)
        adjacency, bias = self.adjacency(x, edge_index, edge_weight, sizes=sizes), self.bias
        out = self.convolve(adjacency, ONE_HOP, x, self.lin, bias)
        return as_autocast(out, adjacency.mode, x, bias)

    def _options(self) -> tuple[str | None, float]:
        if self.normalization not in ["sym", "rw"]:
            raise ValueError(
                f"'normalization' must be 'sym' or 'rw', but is {self.normalization}. "
                "For none at all, pass normalize=False."
            )
        if not self.normalize:
            return None, 0.0
        return self.normalization, (2.0 if self.improved else 1.0) if self.add_self_loops else 0.0

    def scripted_forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None
    ) -> Tensor:
        index, edge_weight = self._scripted_edges(x, edge_index, edge_weight)
        (normalization, loops), dtype = self._options(), working_dtype(x.dtype)
        given_loops = "summed"
        if self._follows_pyg():
            loops, given_loops = pygs_loops(edge_index, edge_weight is not None, loops)
        summed = index if self.flow == "source_to_target" else index.flip(0)
        nodes = x.size(self.node_dim)
        entries = normalized_entries(
            summed, edge_weight, nodes, dtype, normalization, loops, False, None, given_loops
        )
        weight = entries.edges
        if loops != 0:
            index, weight = with_diagonal(index, entries)
        return finish(
            self._scripted_hop(as_type(self.lin(x), dtype), index, weight), self.bias, x.dtype
        )
