"""The two paths that every layer has, and the one place that chooses between them."""

from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import spmm

from pyg_spectral._compat import GenericMessagePassing, fused_hooks, has_hooks, has_message_hooks
from pyg_spectral.operators.modes import needs_plain_ops

OptInt = Optional[int]  # noqa: UP045 (PyG's inspector cannot read `int | None`)
STAGES = "propagate", "message", "aggregate", "update", "message_and_aggregate"


def _stages_of(kind: Any) -> tuple[Any, ...]:
    return kind.propagate, kind.message, kind.aggregate, kind.update, kind.message_and_aggregate


class SpectralLayer(GenericMessagePassing):
    node_dim: int
    _strict: bool | None = None  # set by convert: whether to follow PyG rather than the formula

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("pyg_spectral."):
            cls._own_stages = _stages_of(cls)

    def _fuses(self) -> bool:
        """Whether nothing needs to see single messages, or changes what they are."""
        return (
            self.fuse
            and self._is_linear()
            and not (self.explain or self.decomposed_layers > 1)
            and not (has_message_hooks(self) or has_hooks(self.aggr_module))
            and not self._replaced_stages()
            and not needs_plain_ops()
        )

    def _replaced_stages(self) -> list[str]:
        """The methods of message passing that a subclass overrides, or the instance replaces."""
        stages = zip(STAGES, _stages_of(type(self)), self._own_stages)  # noqa: B905
        return [name for name, now, own in stages if now is not own or name in self.__dict__]

    def _propagate_in_parts(self, edge_index: Tensor, x: Tensor, arguments: Any) -> Tensor:
        """`propagate`, which by itself fails if `x` splits into fewer than `decomposed_layers`."""
        parts, width = self.decomposed_layers, x.size(-1)
        if parts == 1 or len(x.chunk(parts, -1)) == parts:
            return self.propagate(edge_index, x=x, **arguments)
        padded = torch.nn.functional.pad(x, (0, -width % parts))
        return self.propagate(edge_index, x=padded, **arguments)[..., :width]

    def _is_linear(self) -> bool:
        return type(self.aggr_module) is SumAggregation and self.aggr in ("add", "sum")

    def _fused(self, convolve: Any, x: Tensor) -> Tensor:
        """Run the hooks of `message_and_aggregate` around work on the kernels."""
        kwargs, (before, after) = {"x": x}, fused_hooks(self)
        for hook in before:
            convolve, kwargs = hook(self, (convolve, kwargs)) or (convolve, kwargs)
        out = convolve(kwargs["x"])
        for hook in after:
            result = hook(self, (convolve, kwargs), out)
            out = out if result is None else result
        return out

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        """One hop, for a subclass that calls `propagate` itself."""
        return spmm(adj_t, x, reduce=self.aggr)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else self._along_nodes(edge_weight, x_j) * x_j

    def _along_nodes(self, values: Tensor, like: Tensor) -> Tensor:
        shape = [1] * like.dim()
        shape[self.node_dim] = values.size(0)
        return values.view(shape)

    def _set_bias(self, size: int, bias: bool) -> None:
        self.register_parameter("bias", torch.nn.Parameter(torch.zeros(size)) if bias else None)
