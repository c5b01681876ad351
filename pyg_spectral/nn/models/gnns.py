"""Two models that take any filter, with the arguments of PyG's `BasicGNN`."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import Identity, ModuleList
from torch_geometric.nn import Linear
from torch_geometric.nn.resolver import activation_resolver, normalization_resolver
from torch_geometric.typing import OptTensor

from pyg_spectral.filters.base import Filter, bank_size, reset_within
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn.conv.filter_conv import FilterConv
from pyg_spectral.nn.conv.filter_prop import FilterProp
from pyg_spectral.nn.models.parts import Activation, Dropout, Encoder, InputDropout, Merge


class FilterModel(torch.nn.Module):
    supports_edge_weight = True
    supports_edge_attr = False

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Callable | None = "relu",
        act_first: bool = False,
        act_kwargs: dict[str, Any] | None = None,
        norm: str | Callable | None = None,
        norm_kwargs: dict[str, Any] | None = None,
        jk: None = None,
        *,
        filter: Filter,
        input_dropout: float = 0.0,
        filter_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        check_count("num_layers", num_layers, 1)
        if jk is not None:
            raise ValueError(
                f"jk={jk!r} is not supported. Leave it out: a filter already weighs every hop, "
                "and ResidualGNN sums the outputs of all its layers."
            )
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.num_layers = num_layers
        self.input_dropout = InputDropout(input_dropout)
        self.dropout, self.filter_dropout = Dropout(dropout), Dropout(filter_dropout)
        nonlinearity = activation_resolver(act, **(act_kwargs or {}))
        norm = normalization_resolver(norm, hidden_channels, **(norm_kwargs or {}))
        self._build(Activation(nonlinearity, act_first, norm), filter, kwargs)

    def _build(self, activation: Activation, filter: Filter, options: dict[str, Any]) -> None:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        reset_within(self)

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}({self.in_channels}, {self.out_channels}, num_layers={self.num_layers})"


@torch.no_grad()
def _merge(filter: Filter, channels: int, options: dict[str, Any]) -> torch.nn.Module:
    is_complex = filter(torch.ones(1, device=filter._device())).is_complex()
    parts = bank_size(filter) * (2 if is_complex or options.get("q") is not None else 1)
    return Identity() if parts == 1 else Merge(parts * channels, channels, bias=False)


class DecoupledGNN(FilterModel):
    r"""An MLP, then one filter: the shape of APPNP, GPR-GNN, BernNet and ChebNetII.

    $$X' = g(L)\, \mathrm{MLP}(X)$$

    Args:
        in_channels: The size of each input, or -1 to infer it.
        hidden_channels: The size of each hidden layer.
        num_layers: The number of linear layers.
        out_channels: The size of each output. By default, `hidden_channels`.
        dropout: The dropout after each hidden layer.
        act: The nonlinearity, by name or as a callable.
        act_first: Whether it comes before the normalisation.
        act_kwargs: Its arguments.
        norm: The normalisation, by name or as a module.
        norm_kwargs: Its arguments.
        jk: `None` only.
        filter: The response. The model trains a copy, `model.prop.filter`. A bank's
            outputs are merged by a linear map, and so are the two parts of a complex output.
        input_dropout: The dropout on `x`, which may be sparse.
        filter_dropout: The dropout on each filter's input.
        **kwargs: The options of `FilterProp`.

    Shapes:
        `x` `[nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]` give
        `[nodes, out_channels]`. As in `BasicGNN`, `edge_attr`, `batch` and `batch_size` may
        follow. The first is ignored, and the others go to the normalisation.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import filters
        >>> from pyg_spectral.nn import DecoupledGNN
        >>> data = KarateClub()[0]
        >>> model = DecoupledGNN(34, 64, num_layers=2, out_channels=4, filter=filters.GPR(10))
        >>> model(data.x, data.edge_index).shape
        torch.Size([34, 4])
    """

    def _build(self, activation: Activation, filter: Filter, options: dict[str, Any]) -> None:
        sizes = [*[self.hidden_channels] * (self.num_layers - 1), self.out_channels]
        self.encoder = Encoder(self.in_channels, sizes[0])
        self.lins = ModuleList(Linear(self.hidden_channels, size) for size in sizes[1:])
        self.activations = ModuleList(deepcopy(activation) for _ in self.lins)
        self.prop = self.init_prop(deepcopy(filter), **options)
        self.merge = _merge(filter, self.out_channels, options)

    def init_prop(self, filter: Filter, **kwargs: Any) -> torch.nn.Module:
        """The propagation. Override this to compare with another."""
        return FilterProp(filter, **kwargs)

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: int | None = None,
    ) -> Tensor:
        x = self.encoder(self.input_dropout(x))
        for activation, lin in zip(self.activations, self.lins, strict=True):
            x = lin(self.dropout(activation(x, batch, batch_size)))
        return self.merge(self.prop(self.filter_dropout(x), edge_index, edge_weight))


class ResidualGNN(FilterModel):
    r"""A deep stack of filter layers, between a linear encoder and decoder.

    $$H \leftarrow H + \sigma(\mathrm{norm}(g_l(L) H W_l + H V_l))$$

    Each of the `num_layers` layers, `model.convs`, trains its own copy of the filter. The
    arguments are those of `DecoupledGNN`. Pass a `norm`, such as `"batch_norm"`, for more
    than a few layers.

    Shapes:
        `x` `[nodes, in_channels]`, `edge_index` `[2, edges]` and `edge_weight` `[edges]` give
        `[nodes, out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import filters
        >>> from pyg_spectral.nn import ResidualGNN
        >>> data = KarateClub()[0]
        >>> model = ResidualGNN(34, 32, 8, 4, norm="batch_norm", filter=filters.Chebyshev(2))
        >>> model(data.x, data.edge_index).shape
        torch.Size([34, 4])
    """

    def _build(self, activation: Activation, filter: Filter, options: dict[str, Any]) -> None:
        hidden, layers = self.hidden_channels, range(self.num_layers)
        self.encoder = Encoder(self.in_channels, hidden)
        self.convs = ModuleList(
            self.init_conv(hidden, hidden, deepcopy(filter), **options) for _ in layers
        )
        self.merges = ModuleList(_merge(filter, hidden, options) for _ in layers)
        self.lins = ModuleList(Linear(hidden, hidden, bias=False) for _ in layers)
        self.activations = ModuleList(deepcopy(activation) for _ in layers)
        self.decoder = Linear(hidden, self.out_channels)

    def init_conv(
        self, in_channels: int, out_channels: int, filter: Filter, **kwargs: Any
    ) -> torch.nn.Module:
        """One layer's convolution. Override this to compare with another."""
        return FilterConv(in_channels, out_channels, filter, **kwargs)

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: int | None = None,
    ) -> Tensor:
        x = self.encoder(self.input_dropout(x))
        layers = zip(self.convs, self.merges, self.lins, self.activations, strict=True)
        for conv, merge, lin, activation in layers:
            filtered = conv(self.filter_dropout(x), edge_index, edge_weight)
            x = x + self.dropout(activation(merge(filtered) + lin(x), batch, batch_size))
        return self.decoder(x)
