"""What every layer has: a fused path, a path of single messages, and the choice between them."""

from enum import Enum, auto
from typing import Any, Optional, TypeVar

import torch
from torch import Tensor
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import spmm

from pyg_spectral._torch.modes import Mode, read_mode
from pyg_spectral._torch.pyg import GenericMessagePassing, fused_hooks, observers

OptInt = Optional[int]  # noqa: UP045 (PyG's inspector cannot read `int | None`)
STAGES = "propagate", "message", "aggregate", "update", "message_and_aggregate"
Layer = TypeVar("Layer", bound=type)


class Path(Enum):
    FUSED = auto()  # on the kernels
    HOOKED = auto()  # on the kernels, with hooks on `message_and_aggregate` around them
    MESSAGES = auto()  # through `propagate`, since something needs or changes single messages


def kernels_follow(kind: Layer) -> Layer:
    """Declare that the kernels compute what this class's stages of message passing do.

    A subclass that overrides a stage without this sends single messages, so that its code runs.
    """
    kind._followed_stages = tuple(getattr(kind, name) for name in STAGES)  # type: ignore[attr-defined]
    return kind


@kernels_follow
class SpectralLayer(GenericMessagePassing):
    node_dim: int
    _followed_stages: tuple[Any, ...]
    _strict: bool | None = None  # set by convert: whether to follow PyG rather than the formula
    _linear_aggregations = {"add": SumAggregation, "sum": SumAggregation}  # which kernels can take

    def _path(self, mode: Mode) -> Path:
        kind, state, aggr = type(self), self.__dict__, self.aggr
        stages = (
            kind.propagate,
            kind.message,
            kind.aggregate,
            kind.update,
            kind.message_and_aggregate,
        )
        aggregation, has_fused_hooks = observers(self)
        fuses = (
            self.fuse
            and not mode.plain_ops
            and stages == self._followed_stages
            and not ("propagate" in state or "message" in state or "aggregate" in state)
            and not ("update" in state or "message_and_aggregate" in state)
            and aggregation is not None
            and isinstance(aggr, str)
            and aggregation is self._linear_aggregations.get(aggr)
        )
        return Path.MESSAGES if not fuses else Path.HOOKED if has_fused_hooks else Path.FUSED

    def _fuses(self) -> bool:
        """Whether a call would now run on the kernels."""
        return self._path(read_mode()) is not Path.MESSAGES

    def _is_linear(self) -> bool:
        """Whether the aggregation is one that a matrix can stand for."""
        expected = self._linear_aggregations.get(self.aggr) if isinstance(self.aggr, str) else None
        return type(self.aggr_module) is expected

    def _replaced_stages(self) -> list[str]:
        """The methods of message passing that a subclass overrides, or the instance replaces."""
        stages = zip(STAGES, self._followed_stages)  # noqa: B905 (which torch 2.11 cannot compile)
        return [
            name
            for name, own in stages
            if getattr(type(self), name) is not own or name in self.__dict__
        ]

    def _propagate_in_parts(self, edge_index: Tensor, x: Tensor, arguments: Any) -> Tensor:
        """`propagate`, which by itself fails if `x` splits into fewer than `decomposed_layers`."""
        parts, width = self.decomposed_layers, x.size(-1)
        if parts == 1 or len(x.chunk(parts, -1)) == parts:
            return self.propagate(edge_index, x=x, **arguments)
        padded = torch.nn.functional.pad(x, (0, -width % parts))
        return self.propagate(edge_index, x=padded, **arguments)[..., :width]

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
