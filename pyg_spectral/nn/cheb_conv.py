"""v3: ChebNet."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import OptTensor

from pyg_spectral.fused_matrices import matrix_series, suits
from pyg_spectral.graph.checks import check_count, check_options
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.formats import densified
from pyg_spectral.graph.normalization import (
    Entries,
    Recipe,
    normalized_entries,
    with_diagonal,
    working_dtype,
)
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.graph.spectrum import onto_unit_interval
from pyg_spectral.kernels.handles import needs_plain_ops
from pyg_spectral.nn.base import finish
from pyg_spectral.nn.features import check_linear, is_plain, read_features, transform, transform_all
from pyg_spectral.nn.polynomial_layer import Hop, PolynomialLayer
from pyg_spectral.polynomial import chebyshev, clenshaw, terms


class ChebConv(PolynomialLayer):
    r"""ChebNet, by Defferrard, Bresson and Vandergheynst, 2016. A drop-in for PyG's `ChebConv`.

    $$X' = \sum_{k < K} T_k(2 L / \lambda_{max} - I)\, X W_k$$

    Loops are removed from the graph. `lambda_max` defaults to 2, or with
    `normalization=None` to twice the largest entry of each graph's $L$; there, pass `batch`
    or `lambda_max` to get the same result in a batch as alone.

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
        super().__init__(**kwargs)
        check_count("K", K, 1)
        check_options(normalization)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalization = normalization
        self.num_hops = K - 1
        self.lins: Any = torch.nn.ModuleList(
            Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
            for _ in range(K)
        )
        self._set_bias(out_channels, bias)
        self.reset_parameters()

    _weight_argument = "norm"  # as in PyG, for hooks and subclasses

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in self.lins:
            lin.reset_parameters()
        zeros(self.bias)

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
            return self._eager(x, edge_index, edge_weight, batch, lambda_max)

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return self._along_nodes(norm, x_j) * x_j

    def _recipe(self) -> Recipe:
        out_degree = str(self.normalization) != "rw"  # TorchScript cannot compare None with text
        reverse = self.flow == "target_to_source"
        return Recipe(self.normalization, None, True, reverse, out_degree)

    def _eager(
        self,
        x: Tensor,
        graph: GraphLike,
        edge_weight: OptTensor,
        batch: OptTensor,
        lambda_max: Tensor | float | None,
    ) -> Tensor:
        x = read_features(x, self.node_dim)
        check_options(self.normalization)
        for lin in self.lins:
            check_linear(lin, x)
        if lambda_max is None and self.normalization is not None:
            lambda_max = 2.0
        if isinstance(lambda_max, Tensor) and _is_constant_number(lambda_max):
            lambda_max = lambda_max.item()
        recipe, adjust = self._recipe(), None
        if isinstance(lambda_max, int | float) and 0 < lambda_max < float("inf"):
            recipe = recipe._replace(scale=2 / lambda_max, shift=-1.0)
        else:
            given = None if lambda_max is None else torch.as_tensor(lambda_max)
            adjust = partial(_rescale, batch, given)
        return self._run(self._convolve, x, graph, edge_weight, recipe, self.bias, adjust)

    def _convolve(self, hop: Hop, x: Tensor) -> Tensor:
        recurrence, dtype, lins = chebyshev(len(self.lins) - 1), x.dtype, list(self.lins)
        operator = hop.operator
        reorders = operator is not None and all(is_plain(lin) for lin in lins)
        if reorders and (x.layout != torch.strided or lins[0].weight.size(0) < x.size(-1)):
            projected = transform_all(lins, x, dtype)
            return clenshaw(hop.step, recurrence, lambda k: (projected[k], None))
        if operator is not None and reorders and suits(operator, x, lins[0].weight):
            return matrix_series(operator, recurrence, torch.stack([lin.weight for lin in lins]), x)
        each = terms(hop.step, recurrence, densified(x).to(working_dtype(dtype)))
        out = transform(lins[0], next(each), dtype)
        out = out if reorders else out.clone()  # a hook may have kept that tensor
        for lin, term in zip(lins[1:], each, strict=True):
            part = transform(lin, term, dtype)
            out = out.add_(part) if reorders else out + part
        return out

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
        elif self.normalization is not None:
            given = torch.tensor(2.0)
        entries = normalized_entries(
            index, edge_weight, x.size(self.node_dim), dtype, self._recipe()
        )
        index, weight = with_diagonal(index, onto_unit_interval(index, entries, batch, given))
        previous = term = out = x.to(dtype)
        for k, lin in enumerate(self.lins):
            if k > 0:
                product = self._scripted_hop(term, index, weight)
                previous, term = term, product if k == 1 else 2 * product - previous
            part = lin(term.to(x.dtype)).to(dtype)
            out = part if k == 0 else out + part
        return finish(out, self.bias, x.dtype)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, "
            f"K={len(self.lins)}, normalization={self.normalization})"
        )


def _is_constant_number(value: Tensor) -> bool:
    """Whether a tensor can be read as a float at no cost, and without losing anything."""
    return not (torch.compiler.is_compiling() or needs_plain_ops()) and (
        value.numel() == 1 and value.is_cpu and not value.requires_grad
    )


def _rescale(batch: OptTensor, lambda_max: OptTensor, edges: Edges, entries: Entries) -> Entries:
    if lambda_max is None and edges.full_degree is not None:
        raise ValueError(
            "With normalization=None, a sample does not show the full graph's largest degree. "
            "Pass that graph's 'lambda_max', such as twice that degree."
        )
    return onto_unit_interval(edges.edge_index, entries, batch, lambda_max)
