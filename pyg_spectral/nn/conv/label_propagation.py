"""Label propagation."""

from collections.abc import Callable

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor, SparseTensor
from torch_geometric.utils import one_hot

from pyg_spectral._torch.devices import as_type
from pyg_spectral.evaluate.apply import finish
from pyg_spectral.graph.features import densified, read_features, require_real
from pyg_spectral.graph.formats import is_sparse_graph
from pyg_spectral.graph.laplacians.adjacency import ADJACENCIES
from pyg_spectral.graph.prepare import GraphLike, has_weights
from pyg_spectral.nn.base.drop_in import AdjacencyLayer, restart, widened


class LabelPropagation(AdjacencyLayer, pyg.LabelPropagation):
    r"""Label propagation, after Zhu and Ghahramani, 2002. It takes PyG's arguments.

    $$Y^{(k)} = \mathrm{post\_step}\big(\alpha D^{-1/2} A D^{-1/2} Y^{(k-1)}
    + (1 - \alpha) Y^{(0)}\big)$$

    As in PyG, weights are taken to be normalised already: an `edge_weight`, and the values of a
    `SparseTensor` or `Graph`, but not those of a torch sparse matrix. `post_step` clamps to
    [0, 1] by default. The result has no gradient.

    Shapes:
        `y`, as classes `[nodes]` or scores `[..., nodes, classes]`, and a `mask` of the known
        nodes give `[..., nodes, classes]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import LabelPropagation
        >>> data = KarateClub()[0]
        >>> spread = LabelPropagation(num_layers=3, alpha=0.9)
        >>> spread(data.y, data.edge_index, mask=data.train_mask).shape
        torch.Size([34, 4])
    """

    @property
    def num_hops(self) -> int:
        return self.num_layers

    @torch.no_grad()
    def forward(
        self,
        y: Tensor,
        edge_index: GraphLike,
        mask: OptTensor = None,
        edge_weight: OptTensor = None,
        post_step: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        if isinstance(y, Tensor) and not (y.is_floating_point() or y.is_complex()):
            is_class = y.dtype == torch.int64 and y.numel() == len(y)
            y = one_hot(y.flatten()) if is_class else y.to(torch.get_default_dtype())
        y = densified(read_features(y, self.node_dim))
        if post_step is None:
            require_real(y, "cannot be clamped to [0, 1]", ", or another 'post_step'")
        if mask is not None:
            known = y.new_zeros(y.shape)
            known.movedim(self.node_dim, 0)[mask] = y.movedim(self.node_dim, 0)[mask]
            y = known
        spec = ADJACENCIES[
            None if _is_normalized(edge_index, edge_weight) else "sym", 0.0, "summed"
        ]
        adjacency = self.adjacency(y, edge_index, edge_weight, spec)
        out = start = widened(y, self.node_dim)
        for _ in range(self.num_layers):
            out = restart(adjacency, out, start, 1 - self.alpha)
            if post_step is None:
                out = out.clamp_(0.0, 1.0)
            else:
                out = widened(post_step(as_type(out, y.dtype)), self.node_dim)
        return finish(out, None, y.dtype)


def _is_normalized(graph: GraphLike, edge_weight: OptTensor) -> bool:
    if isinstance(graph, SparseTensor):
        return graph.has_value()
    return edge_weight is not None if is_sparse_graph(graph) else has_weights(graph, edge_weight)
