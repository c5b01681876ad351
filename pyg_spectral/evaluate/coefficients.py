"""What multiplies each term: a linear map of its last axis, by numbers or by a matrix."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.dense import linear
from pyg_spectral.products.dense import weight_gradient


class Numbers(NamedTuple):
    """`[terms, bank, channels or 1]`. It gives an output for each member; transposed, one sum."""

    values: Tensor
    transposed: bool = False

    def width(self, given: int) -> int:
        members = self.values.size(1)
        return given // members if self.transposed else given * members

    def mix(self, k: int, x: Tensor) -> Tensor:
        if self.transposed:
            return (self._members(x) * self.values[k]).sum(-2)
        return (x.unsqueeze(-2) * self.values[k]).flatten(-2)

    def mix_into(self, out: Tensor, k: int, x: Tensor, add: bool) -> None:
        if self.transposed:
            parts = zip(self._members(x).unbind(-2), self.values[k], strict=True)
        else:
            out, parts = self._members(out), zip([x.unsqueeze(-2)], [self.values[k]], strict=True)
        for part, factor in parts:
            out.addcmul_(part, factor) if add else torch.mul(part, factor, out=out)
            add = True

    def gradient(self, x: Tensor, grad: Tensor) -> Tensor:
        """Of `⟨mix(k, x), grad⟩` in `values[k]`, for matrices `x` and `grad`."""
        single, bank = (grad, x) if self.transposed else (x, grad)
        return (
            (self._members(bank) * single.unsqueeze(-2)).sum(0).sum_to_size(self.values.shape[1:])
        )

    def _members(self, x: Tensor) -> Tensor:
        members = self.values.size(1)
        return torch.unflatten(x, -1, (members, x.size(-1) // members))


class Matrices(NamedTuple):
    """`[terms, out, in]`."""

    values: Tensor
    transposed: bool = False

    def width(self, given: int) -> int:
        return self.values.size(2 if self.transposed else 1)

    def mix(self, k: int, x: Tensor) -> Tensor:
        return x @ self._right(k)

    def mix_into(self, out: Tensor, k: int, x: Tensor, add: bool) -> None:
        linear(x, self._right(k).T, out if add else None, out)

    def gradient(self, x: Tensor, grad: Tensor) -> Tensor:
        left, right = (x, grad) if self.transposed else (grad, x)
        return weight_gradient(left, right)

    def _right(self, k: int) -> Tensor:
        return self.values[k] if self.transposed else self.values[k].T


Coefficients = Numbers | Matrices
