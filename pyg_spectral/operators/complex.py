"""Complex features and complex matrices, on real kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Fixed, Number, Operator, Wrapper


def split(x: Tensor, dim: int) -> Tensor:
    """The real and the imaginary part, along a new axis."""
    parts = (
        torch.view_as_real(x.resolve_conj()).unbind(-1)
        if x.is_complex()
        else (x, torch.zeros_like(x))
    )
    return torch.stack(parts, dim)


def as_columns(x: Tensor) -> Tensor:
    """Twice the columns, each real part beside its imaginary one."""
    return torch.view_as_real(x.resolve_conj()).flatten(-2)


def on_columns(run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A real map that treats all columns alike, of features that may be complex."""
    if not x.is_complex():
        return run(x)
    return torch.view_as_complex(
        torch.unflatten(run(as_columns(x)), -1, (x.size(-1), 2)).contiguous()
    )


def real_form(index: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A complex matrix as a real one, whose rows `2i` and `2i + 1` are the parts of node `i`."""
    source, target = 2 * index.long()
    real, imaginary = torch.view_as_real(values).unbind(-1)
    columns, rows = [source, source + 1] * 2, [target, target, target + 1, target + 1]
    index = torch.stack([torch.stack(ends, dim=1).flatten() for ends in (columns, rows)])
    return index, torch.stack([real, -imaginary, imaginary, real], dim=1).flatten()


class ComplexOperator(Wrapper):
    """Another operator, for when its matrix or the features are complex."""

    def step(self, x: Tensor, update: Update) -> Tensor:
        if not self.source.is_complex:
            product = on_columns(lambda columns: self.inner.step(columns, Update()), x)
        elif self.linear:
            product = self.on_kernel(lambda parts: self.source.product(parts.dtype) @ parts, x)
        else:
            product = self.inner.step(x, Update())
        return update.finish(product, x)

    def affine(self, scale: Number, shift: float) -> "ComplexOperator":
        return ComplexOperator(self.inner.affine(scale, shift))

    def fixed(self, dtype: torch.dtype) -> Fixed | None:
        inner = self.inner.fixed(dtype)
        return None if inner is None else Fixed(inner.product, self.on_kernel)

    def on_kernel(self, run: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        parts = split(x.movedim(self.node_dim, 0), 1)
        out = (
            torch.unflatten(run(parts.flatten(0, 1)), 0, parts.shape[:2])
            if self.source.is_complex
            else run(parts)
        )
        out = torch.complex(*out.unbind(1))
        # A view takes no bias in place.
        return out if out.dim() == 2 else out.movedim(0, self.node_dim)


def for_features(operator: Operator, x: Tensor) -> Operator:
    return ComplexOperator(operator) if x.is_complex() or operator.source.is_complex else operator
