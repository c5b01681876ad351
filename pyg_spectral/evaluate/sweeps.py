"""A whole recurrence on a kernel, in a few reused buffers and unseen by autograd.

Tensors here are contiguous, with their nodes first.
"""

from itertools import count
from typing import Protocol

import torch
from torch import Tensor

from pyg_spectral.evaluate.coefficients import Coefficients, Numbers
from pyg_spectral.evaluate.recurrence import Recurrence, Step, clenshaw, terms
from pyg_spectral.kernels.buffers import empty
from pyg_spectral.kernels.matrix import Matrix
from pyg_spectral.kernels.update import Update


class Stepping(Protocol):
    """A `Matrix`, or anything else that takes an update as it does."""

    def step(self, x: Tensor, update: Update, transposed: bool, out: Tensor | None) -> Tensor: ...


def recycling_step(matrix: Stepping, transposed: bool, keep: Tensor | None = None) -> Step:
    """A step that overwrites the term before last, unless that is `keep`."""

    def step(x: Tensor, update: Update) -> Tensor:
        out = None if update.previous is keep else update.previous
        return matrix.step(x, update, transposed, out)

    return step


def total(
    matrix: Matrix, transposed: bool, recurrence: Recurrence, mixer: Coefficients, x: Tensor
) -> Tensor:
    """`Σ P_k mix(k, x)`, with the recurrence at the narrower of the two widths."""
    width, flat = mixer.width(x.size(-1)), x.flatten(1)
    if (rows := _fused_rows(mixer, x)) is not None:
        first = torch.mul(flat, rows[-1], out=empty(x, *flat.shape))
        step, last = recycling_step(matrix, transposed), len(recurrence)
        out = clenshaw(step, recurrence, lambda k: (flat, rows[k]) if k < last else (first, None))
        return out if x.dim() == 2 else out.view(x.shape)
    if width >= x.size(-1):
        return sweep(matrix, transposed, recurrence, mixer, x, None, True)[0]
    first, scratch = (empty(x, *x.shape[:-1], width) for _ in range(2))

    def summand(k: int) -> tuple[Tensor, None]:
        out = first if k == len(recurrence) else scratch
        mixer.mix_into(out.flatten(0, -2), k, x.flatten(0, -2), False)
        return out.flatten(1), None

    out = clenshaw(recycling_step(matrix, transposed), recurrence, summand)
    return out if x.dim() == 2 else out.view(first.shape)


def sweep(
    matrix: Matrix,
    transposed: bool,
    recurrence: Recurrence,
    mixer: Coefficients,
    x: Tensor,
    other: Tensor | None,
    for_total: bool,
) -> tuple[Tensor, Tensor]:
    """`Σ mix(k, P_k x)`, and the gradient of its product with `other` in the coefficients."""
    flat = x.flatten(1)
    out = empty(x, *x.shape[:-1], mixer.width(x.size(-1))) if for_total else x.new_empty(0)
    step, gradients = recycling_step(matrix, transposed, flat), torch.empty_like(mixer.values)
    if (rows := _fused_rows(mixer, x)) is None:
        for k, term in enumerate(terms(step, recurrence, flat)):
            term = term.view(x.shape).flatten(0, -2)
            if for_total:
                mixer.mix_into(out.flatten(0, -2), k, term, k > 0)
            if other is not None:
                gradients[k] = mixer.gradient(term, other.flatten(0, -2))
        return out, gradients

    dots, degrees = x.new_empty(len(rows), rows[0].numel()), count(1)
    summed = out.flatten(1) if for_total else None
    against, dot = None if other is None else other.flatten(1), dots.unbind()

    def accumulating(term: Tensor, update: Update) -> Tensor:
        k = next(degrees)
        return step(term, Update(*update[:6], summed, rows[k], against, dot[k]))

    if summed is not None:
        torch.mul(flat, rows[0], out=summed)
    Update(other=against, dot=dot[0]).accumulate(flat)
    for _ in terms(accumulating, recurrence, flat):
        pass
    return out, dots.view(len(rows), -1, gradients.size(2)).sum(1, keepdim=True)


def _fused_rows(mixer: Coefficients, x: Tensor) -> tuple[Tensor, ...] | None:
    """Each term's factors, one or one for each flat column, if a kernel can apply them."""
    if not isinstance(mixer, Numbers) or mixer.values.size(1) > 1 or x.numel() == 0:
        return None
    rows = mixer.values[:, 0]
    if rows.size(1) > 1 and x.dim() > 2:
        rows = rows.repeat(1, x[0].numel() // rows.size(1))
    return rows.contiguous().unbind()
