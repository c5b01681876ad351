"""The two paths that every layer has, and the one place that chooses between them."""

from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import spmm

from pyg_spectral.kernels.handles import needs_plain_ops

OptInt = Optional[int]  # noqa: UP045 (PyG's inspector cannot read `int | None`)
_STAGES = "propagate", "message", "aggregate", "update", "message_and_aggregate"


class SpectralLayer(MessagePassing):
    node_dim: int

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(**kwargs)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's generic `propagate`: a generated one loses a subclass's override."""

    def _fuses(self) -> bool:
        """Whether nothing needs to see single messages, or changes what they are."""
        hooks = (
            self._propagate_forward_pre_hooks,
            self._propagate_forward_hooks,
            self._message_forward_pre_hooks,
            self._message_forward_hooks,
            self._aggregate_forward_pre_hooks,
            self._aggregate_forward_hooks,
        )
        return (
            self.fuse
            and type(self.aggr_module) is SumAggregation
            and self.aggr in ("add", "sum")
            and not (self.aggr_module._forward_hooks or self.aggr_module._forward_pre_hooks)
            and not (self.explain or self.decomposed_layers > 1 or any(hooks))
            and not any(self._overrides(stage) for stage in _STAGES)
            and not needs_plain_ops()
        )

    def _overrides(self, name: str) -> bool:
        if name in self.__dict__:
            return True
        for owner in type(self).__mro__:
            if name in owner.__dict__:
                return not (owner is MessagePassing or owner.__module__.startswith("pyg_spectral."))
        return False

    def _fused(self, operator: Any, x: Tensor) -> Tensor:
        """Call `message_and_aggregate` as `propagate` would, had it known the operator."""
        kwargs = {"x": x}
        for hook in self._message_and_aggregate_forward_pre_hooks.values():
            operator, kwargs = hook(self, (operator, kwargs)) or (operator, kwargs)
        out = self.message_and_aggregate(operator, **kwargs)
        for hook in self._message_and_aggregate_forward_hooks.values():
            result = hook(self, (operator, kwargs), out)
            out = out if result is None else result
        return out

    def message_and_aggregate(self, adj_t: Adj | Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The whole filter, on the kernels. With a sparse matrix it is one hop, as in PyG."""
        return adj_t(x) if callable(adj_t) else spmm(adj_t, x, reduce=self.aggr)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else self._along_nodes(edge_weight, x_j) * x_j

    def _along_nodes(self, values: Tensor, like: Tensor) -> Tensor:
        shape = [1] * like.dim()
        shape[self.node_dim] = values.size(0)
        return values.view(shape)

    def _set_bias(self, size: int, bias: bool) -> None:
        self.register_parameter("bias", torch.nn.Parameter(torch.zeros(size)) if bias else None)


def finish(out: Tensor, bias: Tensor | None, dtype: torch.dtype, owned: bool = False) -> Tensor:
    """Add the bias, and return to the features' type. An `owned` tensor is reused."""
    if bias is not None:
        out = out.add_(bias) if owned else out + bias
    return out.to(dtype).contiguous()
