"""ARMA: parallel stacks of recursive filters."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.devices import as_type
from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.linear import check_weight, multiply
from pyg_spectral.graph.features import densified, read_features, require_real
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.kernels.update import Update
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, as_autocast
from pyg_spectral.operators.base import Operator


class ARMAConv(AdjacencyLayer, pyg.ARMAConv):
    r"""The ARMA convolution of Bianchi et al., 2021. It takes PyG's arguments.

    $$X^{(t+1)} = \sigma\big(D^{-1/2} A D^{-1/2} X^{(t)} W_t + X^{(0)} V_t + b_t\big)$$

    The result is the mean of the last $X^{(t)}$ over the stacks.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight`
        `[edges]` give `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import ARMAConv
        >>> data = KarateClub()[0]
        >>> conv = ARMAConv(34, 16, num_stacks=2, num_layers=2)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    @property
    def num_hops(self) -> int:
        return self.num_layers

    def forward(self, x: Tensor, edge_index: GraphLike, edge_weight: OptTensor = None) -> Tensor:
        x = densified(read_features(x, self.node_dim))
        if isinstance(self.act, torch.nn.ReLU):
            require_real(x, "ReLU is not defined there", ", or give the layer another 'act'")
        if x.dim() > 2 and self.num_stacks > 1:  # PyG then keeps a copy, and `x` may be edited
            x = x.clone()
        adjacency, dtype = self.adjacency(x, edge_index, edge_weight), x.dtype
        check_weight(self.init_weight[0].t(), x, mode := adjacency.mode)
        # The stacks lie along PyG's axis, or else along one that leaves `node_dim` valid.
        axis = -3 if self.node_dim == -2 else -2 if self.node_dim >= 0 else 0
        out, stacks = x, [x] * self.num_stacks
        for t in range(self.num_layers):
            own = 0 if self.shared_weights else t
            weights = self.init_weight if t == 0 else self.weight[max(own - 1, 0)]
            biases = [None] * len(stacks) if self.bias is None else self.bias[own, :, 0].unbind()
            thinned = (
                x * F.dropout(torch.ones_like(x.real), self.dropout, self.training)
                if x.is_complex()
                else F.dropout(x, self.dropout, self.training)
            )
            sent = [
                multiply(w.t(), h, dtype, mode)
                for w, h in zip(weights.unbind(), stacks, strict=True)
            ]
            pairs = zip(self.root_weight[own].unbind(), biases, strict=True)
            roots = [multiply(v.t(), thinned, dtype, mode, bias) for v, bias in pairs]
            out = _hop(adjacency, sent, roots, axis)
            out = out if self.act is None else self.act(as_type(out, dtype))
            stacks = [out.squeeze(axis)] if len(stacks) == 1 else list(out.unbind(axis))
        out = finish(stacks[0] if len(stacks) == 1 else out.mean(axis), None, dtype)
        return as_autocast(out, mode, x, self.bias)


def _hop(adjacency: Operator, sent: list[Tensor], roots: list[Tensor], axis: int) -> Tensor:
    """`M sent + root` for each stack. Single messages carry all stacks at once, as PyG's do."""
    if not adjacency.reorderable:
        return adjacency.step(torch.stack(sent, axis), Update(term=torch.stack(roots, axis)))
    outs = [adjacency.step(h, Update(term=root)) for h, root in zip(sent, roots, strict=True)]
    return outs[0].unsqueeze(axis) if len(outs) == 1 else torch.stack(outs, axis)
