"""v1: a filter in a precomputed eigenbasis."""

from functools import partial
from typing import Any

from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros

from pyg_spectral._torch.devices import as_type
from pyg_spectral._torch.modes import Mode, read_mode
from pyg_spectral.evaluate.apply import finish
from pyg_spectral.evaluate.linear import transform
from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import bank_shape, bank_size, check_channels, check_filter
from pyg_spectral.fourier.basis import Eigenbasis, ModeGraph
from pyg_spectral.graph.features import read_features
from pyg_spectral.nn.base.layer import OptInt, Path, SpectralLayer


class FourierConv(SpectralLayer):
    r"""The first generation, by Bruna et al., 2014: $X' = U g(\Lambda) U^T X W$.

    Messages pass from nodes to modes and back, weighted by the entries of $U$. The layer
    takes a basis in place of edges, so it ignores an explainer's edge mask.

    Args:
        in_channels: The size of each input, or -1 to infer it.
        out_channels: The size of each output, for each member of a bank.
        filter: The response, evaluated exactly. `filters.Free` is Bruna's.
        bias: Whether to add a learned bias.
        **kwargs: The arguments of `MessagePassing`.

    Shapes:
        `x` `[..., nodes, in_channels]` and an `Eigenbasis` give
        `[..., nodes, bank · out_channels]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import Eigenbasis, filters
        >>> from pyg_spectral.nn import FourierConv
        >>> data = KarateClub()[0]
        >>> basis = Eigenbasis.from_graph(data.edge_index)
        >>> FourierConv(34, 16, filters.Free.like(basis))(data.x, basis).shape
        torch.Size([34, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        filter: Filter,
        *,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_filter(filter)
        check_channels(filter, out_channels)
        self.in_channels, self.out_channels, self.filter = in_channels, out_channels, filter
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self._set_bias(bank_size(filter) * out_channels, bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.filter.reset_parameters()
        self.lin.reset_parameters()
        zeros(self.bias)

    @property
    def num_hops(self) -> None:
        return None

    def forward(self, x: Tensor, basis: Eigenbasis | ModeGraph) -> Tensor:
        x = read_features(x, self.node_dim)
        mode = read_mode(x)
        if isinstance(basis, Eigenbasis):
            if basis.num_nodes != x.size(self.node_dim):
                raise ValueError(
                    f"The basis has {basis.num_nodes} nodes, but 'x' has {x.size(self.node_dim)}. "
                    "Pass the basis of this graph, and give from_graph its num_nodes."
                )
            if self._path(mode) is not Path.MESSAGES:
                return finish(
                    self._fused(partial(self._by_products, basis, mode), x), self.bias, x.dtype
                )
            basis = basis.mode_graph()
        if not isinstance(basis, tuple):
            raise TypeError(
                f"FourierConv takes an Eigenbasis, not a {type(basis).__name__}. Pass "
                "Eigenbasis.from_data(data) or Eigenbasis.from_graph(edge_index)."
            )
        return finish(self._by_messages(ModeGraph(*basis), mode, x), self.bias, x.dtype)

    def _by_products(self, basis: Eigenbasis, mode: Mode, x: Tensor) -> Tensor:
        dim = self.node_dim
        spectrum = basis._transform(transform(self.lin, x, x.dtype, mode), dim, True, mode)
        return basis._transform(self._apply_gains(basis, spectrum), dim, False, mode)

    def _by_messages(self, basis: ModeGraph, mode: Mode, x: Tensor) -> Tensor:
        x = transform(self.lin, x, x.dtype, mode)
        index, weight = basis.edge_index, basis.edge_weight
        there, back = (weight, weight) if weight.dim() == 1 else weight.unbind()
        spectrum = self._apply_gains(basis, self._send(index, there, x, basis.values.size(0)))
        return self._send(index.flip(0), back, spectrum, x.size(self.node_dim))

    def _send(self, edge_index: Tensor, weight: Tensor, x: Tensor, receivers: int) -> Tensor:
        size = x.size(self.node_dim), receivers
        if self.flow == "target_to_source":
            edge_index, size = edge_index.flip(0), size[::-1]
        return self.propagate(edge_index, x=x, edge_weight=as_type(weight, x.dtype), size=size)

    def _apply_gains(self, basis: Eigenbasis | ModeGraph, spectrum: Tensor) -> Tensor:
        gains = as_type(self.filter._at_modes(basis), spectrum.dtype)
        if spectrum.dim() == 2 and gains.dim() < 3:
            return (gains if gains.dim() == 2 else gains.unsqueeze(1)) * spectrum
        shape = [*[1] * (spectrum.dim() - 1), *bank_shape(self.filter)]
        shape[self.node_dim % spectrum.dim()] = gains.size(0)
        return (gains.reshape(shape) * spectrum.unsqueeze(-2)).flatten(-2)

    def explain_message(self, inputs: Tensor, dim_size: OptInt) -> Tensor:
        return inputs

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, {self.filter})"
