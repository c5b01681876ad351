"""ARMA: parallel stacks of recursive filters."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.linear import as_type, check_weight, multiply
from pyg_spectral.graph.features import densified, read_features
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn.drop_in import AdjacencyLayer


class ARMAConv(AdjacencyLayer, pyg.ARMAConv):
    r"""The ARMA convolution of Bianchi et al., 2021. It takes PyG's arguments.

    $$X^{(t+1)} = \sigma\big(D^{-1/2} A D^{-1/2} X^{(t)} W_t + X^{(0)} V_t + b_t\big)$$

    The result is the mean of the last $X^{(t)}$ over the stacks.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.
    """

    @property
    def num_hops(self) -> int:
        return self.num_layers

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = densified(read_features(x, self.node_dim))
        check_weight(self.init_weight[0].t(), x)
        adjacency, dtype = self.adjacency(x, edge_index, edge_weight), x.dtype
        # The stacks lie along PyG's axis, or else along one that leaves `node_dim` valid.
        axis = -3 if self.node_dim == -2 else -2 if self.node_dim >= 0 else 0
        out = x.unsqueeze(axis)
        for t in range(self.num_layers):
            own = 0 if self.shared_weights else t
            weight = self.init_weight if t == 0 else self.weight[max(own - 1, 0)]
            mapped = _each_stack([x] if t == 0 else _split(out, axis), weight, None, axis, dtype)
            bias = None if self.bias is None else self.bias[own, :, 0]
            thinned = F.dropout(x, self.dropout, self.training)
            root = _each_stack([thinned], self.root_weight[own], bias, axis, dtype)
            out = adjacency.step(mapped, Update(term=root))
            out = out if self.act is None else self.act(as_type(out, dtype))
        return finish(out.squeeze(axis) if out.size(axis) == 1 else out.mean(axis), None, dtype)


def _split(stacks: Tensor, axis: int) -> list[Tensor]:
    return [stacks.squeeze(axis)] if stacks.size(axis) == 1 else list(stacks.unbind(axis))


def _each_stack(
    inputs: list[Tensor], weights: Tensor, bias: OptTensor, axis: int, dtype: torch.dtype
) -> Tensor:
    """A linear map for each stack, of its own input or of one that they share."""
    outs = [
        multiply(weight.t(), inputs[k % len(inputs)], dtype, None if bias is None else bias[k])
        for k, weight in enumerate(weights.unbind())
    ]
    return outs[0].unsqueeze(axis) if len(outs) == 1 else torch.stack(outs, axis)
