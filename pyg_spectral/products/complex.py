"""Complex features and matrices, in the real form that kernels take."""

from collections.abc import Callable

import torch
from torch import Tensor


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
