"""The step that every kernel takes, and its definition in plain tensor operations."""

from typing import NamedTuple

import torch
from torch import Tensor


class Update(NamedTuple):
    """`out = a·Mx + b·x + c·previous + coefficient·term`, and what to do with `out` meanwhile.

    `total += share·out`, and `dot` is filled with `⟨out, other⟩`. These two are for raw
    kernels only. `coefficient`, `share` and `dot` have one entry, or one for each column,
    and no `coefficient` means 1. All other tensors are shaped like `out`, but `term` may
    be a single row. On the CPU kernel, `other` may be `out` itself.
    """

    a: float = 1.0
    b: float = 0.0
    c: float = 0.0
    previous: Tensor | None = None
    term: Tensor | None = None
    coefficient: Tensor | None = None
    total: Tensor | None = None
    share: Tensor | None = None
    other: Tensor | None = None
    dot: Tensor | None = None

    def finish(self, product: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
        """The result, given `Mx`. Without `out` it is differentiable."""
        if self.a != 1:
            product = torch.mul(product, self.a, out=None if out is None else product)
        for factor, part in ((self.c, self.previous), (self.b, x)):
            if part is not None and factor != 0:
                product = torch.add(product, part, alpha=factor, out=out)
        if self.term is not None and self.coefficient is not None:
            product = torch.addcmul(product, self.term, self.coefficient, out=out)
        elif self.term is not None:
            product = torch.add(product, self.term, out=out)
        return product if out is None or product is out else out.copy_(product)

    def accumulate(self, out: Tensor) -> Tensor:
        """Accumulate and take the dot product, for a kernel that does not do so as it goes."""
        if self.total is not None and self.share is not None:
            self.total.addcmul_(out, self.share)
        if self.other is not None and self.dot is not None:
            if self.dot.numel() == 1:
                torch.dot(out.flatten(), self.other.flatten(), out=self.dot[0])
            else:
                torch.sum(out * self.other, 0, out=self.dot)
        return out
