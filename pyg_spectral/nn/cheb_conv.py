"""v3: ChebNet."""

from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import as_type
from pyg_spectral.evaluate.recurrence import chebyshev
from pyg_spectral.graph.checks import check_count, check_options
from pyg_spectral.graph.entries import normalized_entries, with_diagonal, working_dtype
from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.graph import Graph
from pyg_spectral.graph.prepare import GraphLike, has_weights
from pyg_spectral.graph.specs import Laplacian, PeakScaledLaplacian, SenderLaplacian, Spec
from pyg_spectral.nn.cheb_scale import as_number, onto_unit_interval, rescale
from pyg_spectral.nn.drop_in import as_autocast
from pyg_spectral.nn.scripting import Scriptable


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
        if torch.jit.is_scripting():
            return self._scripted(x, edge_index, edge_weight, batch, lambda_max)
        else:
            x, lins = read_features(x, self.node_dim), list(self.lins)
            has_mass = isinstance(edge_index, Graph) and edge_index._mass is not None
            spec = self.spec()
            if self._strict and not has_mass:
                spec = self._pygs_spec(lambda_max is None, has_weights(edge_index, edge_weight))
            if lambda_max is None and (self.normalization or isinstance(spec, PeakScaledLaplacian)):
                if has_mass:
                    raise ValueError(
                        "Under a mass the spectrum does not end at 2. Pass 'lambda_max', which "
                        "transforms.LambdaMax computes."
                    )
                lambda_max = 2.0
            terms, end, adjust = Expansion(chebyshev(len(lins) - 1)), as_number(lambda_max), None
            # A given lambda_max may fall short of the spectrum's usual bound, by half at most.
            if end is not None:
                reach = max(1.0, 4 / end - 1) if self.normalization and not has_mass else 1.0
                terms = terms._replace(scale=2 / end, shift=-1.0, reach=reach)
            else:
                terms = terms._replace(reach=1.0 if lambda_max is None else 3.0)
                adjust = partial(rescale, batch, lambda_max)
            laplacian = self.operator(x, edge_index, edge_weight, adjust, spec)
            return as_autocast(self.convolve(laplacian, terms, x, lins, self.bias), self.bias)

    def spec(self) -> Spec:
        check_options(self.normalization)
        by_sender = self.flow == "source_to_target" and self.normalization != "rw"
        return (SenderLaplacian if by_sender else Laplacian)(self.normalization, None)

    def _pygs_spec(self, by_default: bool, weighted: bool) -> Spec:
        """PyG's matrix, `by_default` at the scale that its default `lambda_max` gives it."""
        spec = PeakScaledLaplacian(self.normalization, None, self.flow == "source_to_target")
        # Without weights, the largest entry of a normalised Laplacian is 1.
        return spec if by_default and (weighted or not self.normalization) else spec.unscaled()

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return self._along_nodes(norm, x_j) * x_j

    def _scripted_message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return self.message(x_j=x_j, norm=weight)

    def _scripted(
        self,
        x: Tensor,
        graph: GraphLike,
        edge_weight: OptTensor,
        batch: OptTensor,
        lambda_max: Tensor | float | None,
    ) -> Tensor:
        index, edge_weight = self._scripted_edges(x, graph, edge_weight)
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
