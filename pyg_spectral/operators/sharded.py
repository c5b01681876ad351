"""Features whose nodes are sharded over ranks, each of which holds the whole graph.

A filter treats columns independently. So the ranks trade their rows for a share of the columns,
filter those, and trade back.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Operator


class Shards(NamedTuple):
    group: Any
    rank: int
    rows: list[int]  # of each rank

    def widths(self, width: int) -> list[int]:
        ranks = len(self.rows)
        return [width // ranks + (rank < width % ranks) for rank in range(ranks)]

    def own_columns(self, values: Tensor) -> Tensor:
        return values.split(self.widths(values.size(-1)), dim=-1)[self.rank]

    def to_columns(self, x: Tensor) -> Tensor:
        """From `[own nodes, ..., columns]` to `[nodes, ..., own columns]`."""
        parts = x.split(self.widths(x.size(-1)), dim=-1)
        shape = parts[self.rank].shape[1:]
        sent, received = [part.numel() for part in parts], [n * shape.numel() for n in self.rows]
        flat = _Exchange.apply(
            torch.cat([part.flatten() for part in parts]), sent, received, self.group
        )
        return flat.view(sum(self.rows), *shape)

    def to_rows(self, x: Tensor, width: int) -> Tensor:
        """From `[nodes, ..., own columns]` to `[own nodes, ..., width]`."""
        shapes = [(self.rows[self.rank], *x.shape[1:-1], own) for own in self.widths(width)]
        sent, received = [n * x.shape[1:].numel() for n in self.rows], list(map(math.prod, shapes))
        parts = _Exchange.apply(x.flatten(), sent, received, self.group).split(received)
        return torch.cat([part.view(shape) for part, shape in zip(parts, shapes, strict=True)], -1)


class _Exchange(torch.autograd.Function):
    """An all-to-all exchange under autograd. On gloo, `DTensor.redistribute` gathers everything."""

    @staticmethod
    def forward(ctx: Any, flat: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.back, out = (received, sent, group), flat.new_empty(sum(received))
        dist.all_to_all_single(out, flat.contiguous(), received, sent, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Exchange.apply(grad.resolve_conj(), *ctx.back), None, None, None


class ShardedOperator(Operator):
    """It wraps an operator on all nodes, for features that are one rank's rows."""

    holds_all_nodes = False

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner.matrix, inner.node_dim, inner.mode)
        self.inner, self.reorderable, self.shards = inner, inner.reorderable, inner.mode.shards

    def step(self, x: Tensor, update: Update) -> Tensor:
        product = self.by_columns(lambda inner, own: inner.step(own, Update()), x, 1, 1)
        return update.finish(product, x)

    def affine(self, scale: Number, shift: float) -> "ShardedOperator":
        return ShardedOperator(self.inner.affine(scale, shift))

    def by_columns(
        self,
        run: Callable[[Operator, Tensor], Tensor],
        x: Tensor,
        input_groups: int,
        output_groups: int,
    ) -> Tensor:
        dim, width = self.node_dim, x.size(-1) // input_groups
        x = self.shards.to_columns(x.movedim(dim, 0).unflatten(-1, (input_groups, width)))
        out = run(self.inner, x.flatten(-2).movedim(0, dim))
        out = out.movedim(dim, 0).unflatten(-1, (output_groups, x.size(-1)))
        return self.shards.to_rows(out.resolve_conj(), width).flatten(-2).movedim(0, dim)

    def own_channels(self, values: Tensor) -> Tensor:
        return values if values.size(-1) == 1 else self.shards.own_columns(values)
