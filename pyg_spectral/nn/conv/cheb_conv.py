"""v3: ChebNet."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral._torch.modes import read_mode
from pyg_spectral.evaluate.apply import finish
from pyg_spectral.graph.checks import check_count, check_options
from pyg_spectral.graph.entries import normalized_entries, with_diagonal
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.prepare import GraphLike, has_weights
from pyg_spectral.nn.base.cheb_scale import (
    chebyshev_spec,
    chebyshev_terms,
    onto_unit_interval,
)
from pyg_spectral.nn.base.drop_in import as_autocast
from pyg_spectral.nn.base.layer import kernels_follow
from pyg_spectral.nn.base.scripting import Scriptable


@kernels_follow
class ChebConv(Scriptable, pyg.ChebConv):
    r"""ChebNet, by Defferrard, Bresson and Vandergheynst, 2016. A drop-in for PyG's `ChebConv`.

    $$X' = \sum_{k < K} T_k(2 L / \lambda_{max} - I)\, X W_k$$

    Loops are removed from the graph. `lambda_max` defaults to 2, or with
    `normalization=None` to twice the largest entry of each graph's $L$; there, pass `batch`
    or `lambda_max` to get the same result in a batch as alone. A `Graph` with a mass needs one.

    Args:
        in_channels: The size of each input, or -1 to infer it.
        out_channels: The size of each output.
        K: The number of terms, which is the degree plus one.
        normalization: `"sym"`, `"rw"` or `None`, as in `normalize`.
        bias: Whether to add a learned bias.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, in_channels]`, `edge_index` `[2, edges]`, `edge_weight` `[edges]`,
        `batch` `[nodes]` and `lambda_max`, a number or `[graphs]`, give
        `[..., nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.nn import ChebConv
        >>> data = KarateClub()[0]
        >>> conv = ChebConv(34, 16, K=3)
        >>> conv(data.x, data.edge_index).shape
        torch.Size([34, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        check_count("K", K, 1)
        check_options(normalization)
        super().__init__(in_channels, out_channels, K, normalization, bias, **kwargs)
        self._set_bias(out_channels, bias)  # PyG's is on the CPU, whatever the default device

    _weight_argument = "norm"  # as in PyG, for hooks and subclasses

    @property
    def num_hops(self) -> int:
        return len(self.lins) - 1

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: OptTensor = None,
        batch: OptTensor = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        x, lins = read_features(x, self.node_dim), list(self.lins)
        mode, spec = read_mode(x), self.spec()
        has_mass = isinstance(edge_index, Graph) and edge_index._mass is not None
        if self._strict and not has_mass:
            spec = self._pygs_spec(lambda_max is None, has_weights(edge_index, edge_weight))
        terms, adjust = chebyshev_terms(len(lins), spec, has_mass, batch, lambda_max, mode)
        laplacian, bias = (
            self.operator(x, edge_index, edge_weight, adjust, spec, mode=mode),
            self.bias,
        )
        return as_autocast(self.convolve(laplacian, terms, x, lins, bias), mode, bias)

    def spec(self) -> Spec:
        by_sender = self.flow == "source_to_target" and self.normalization != "rw"
        return chebyshev_spec(self.normalization, by_sender, False)

    def _pygs_spec(self, by_default: bool, weighted: bool) -> Spec:
        """PyG's matrix, `by_default` at the scale that its default `lambda_max` gives it."""
        # Without weights, the largest entry of a normalised Laplacian is 1.
        scaled = by_default and (weighted or not self.normalization)
        return chebyshev_spec(self.normalization, self.flow == "source_to_target", scaled)

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return self._along_nodes(norm, x_j) * x_j

    def _scripted_message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return self.message(x_j=x_j, norm=weight)

    def scripted_forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: OptTensor = None,
        batch: OptTensor = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        index, edge_weight = self._scripted_edges(x, edge_index, edge_weight)
        dtype, given = working_dtype(x.dtype), torch.jit.annotate(OptTensor, None)
        if isinstance(lambda_max, Tensor):
            given = lambda_max
        elif isinstance(lambda_max, float):
            given = torch.tensor(lambda_max, dtype=dtype)
        elif self._follows_pyg():
            batch = None  # PyG takes the largest entry of the whole batch
        elif self.normalization is not None:
            given = torch.tensor(2.0)
        # TorchScript cannot compare None with text.
        as_given = str(self.normalization) == "rw" and self.flow == "source_to_target"
        as_given = as_given and not self._follows_pyg()
        summed, nodes = index if as_given else index.flip(0), x.size(self.node_dim)
        entries = normalized_entries(
            summed, edge_weight, nodes, dtype, self.normalization, None, True
        )
        index, weight = with_diagonal(index, onto_unit_interval(index, entries, batch, given))
        previous = term = out = as_type(x, dtype)
        for k, lin in enumerate(self.lins):
            if k > 0:
                product = self._scripted_hop(term, index, weight)
                previous, term = term, product if k == 1 else 2 * product - previous
            part = as_type(lin(term.to(x.dtype)), dtype)
            out = part if k == 0 else out + part
        return finish(out, self.bias, x.dtype)
