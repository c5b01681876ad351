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

from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Number, Operator, Wrapper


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
        """The way back."""
        shapes = [(self.rows[self.rank], *x.shape[1:-1], own) for own in self.widths(width)]
        sent, received = [n * x.shape[1:].numel() for n in self.rows], list(map(math.prod, shapes))
        parts = _Exchange.apply(x.flatten(), sent, received, self.group).split(received)
        return torch.cat([part.view(shape) for part, shape in zip(parts, shapes, strict=True)], -1)


class _Exchange(torch.autograd.Function):
    """`DTensor.redistribute` would gather everything on gloo."""

    @staticmethod
    def forward(ctx: Any, flat: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.back, out = (received, sent, group), flat.new_empty(sum(received))
        dist.all_to_all_single(out, flat.contiguous(), received, sent, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Exchange.apply(grad.resolve_conj(), *ctx.back), None, None, None


class ShardedOperator(Wrapper):
    """Another operator, on one rank's rows."""

    def __init__(self, inner: Operator, shards: Shards) -> None:
        super().__init__(inner)
        self.shards = shards

    def step(self, x: Tensor, update: Update) -> Tensor:
        return update.finish(self.by_columns(lambda own: self.inner.step(own, Update()), x), x)

    def affine(self, scale: Number, shift: float) -> "ShardedOperator":
        return ShardedOperator(self.inner.affine(scale, shift), self.shards)

    def fixed(self, dtype: torch.dtype) -> None:
        return None

    def by_columns(
        self, run: Callable[[Tensor], Tensor], x: Tensor, inputs: int = 1, outputs: int = 1
    ) -> Tensor:
        """`run` on all nodes and this rank's channels, of each of so many inputs and outputs."""
        dim, width = self.node_dim, x.size(-1) // inputs
        x = self.shards.to_columns(x.movedim(dim, 0).unflatten(-1, (inputs, width)))
        out = (
            run(x.flatten(-2).movedim(0, dim)).movedim(dim, 0).unflatten(-1, (outputs, x.size(-1)))
        )
        return self.shards.to_rows(out.resolve_conj(), width).flatten(-2).movedim(0, dim)
