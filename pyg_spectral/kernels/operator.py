"""The sparse product under autograd and `torch.compile`, to any derivative."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.handles import blank_handle, from_handle, opaque, to_handle
from pyg_spectral.kernels.layout import Update
from pyg_spectral.kernels.matrix import Matrix, Pattern


def as_matrix(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.flatten(1)


class Operator(NamedTuple):
    """A matrix that multiplies tensors of shape `[nodes, ...]`."""

    handle: Tensor  # owns a Matrix
    shape: tuple[int, int]  # as applied, so after any transposition
    transposed: bool = False
    values: Tensor | None = None  # only where they need a gradient

    @staticmethod
    def of(row: Tensor, col: Tensor, values: Tensor, shape: tuple[int, int]) -> "Operator":
        """The matrix with these entries. The caller has checked the indices and gives them up."""
        handle = to_handle(Matrix(Pattern(row, col, shape), values))
        return Operator(handle, shape, values=values if values.requires_grad else None)

    @staticmethod
    def bind(
        owner: Tensor, values: Tensor, shape: tuple[int, int], transposed: bool = False
    ) -> "Operator":
        """Put values on the `pattern` of the object that the handle `owner` holds."""
        handle = _bind(owner, values.detach())
        return Operator(handle, shape, transposed, values if values.requires_grad else None)

    def t(self) -> "Operator":
        shape = self.shape[1], self.shape[0]
        return Operator(self.handle, shape, not self.transposed, self.values)

    def __matmul__(self, x: Tensor) -> Tensor:
        return self.step(x, Update())

    def step(self, x: Tensor, update: Update) -> Tensor:
        a, b, c, previous, term, coefficient = update
        if term is not None and coefficient is not None:
            term = term * coefficient
        out = _Step.apply(
            self.handle,
            self.values,
            as_matrix(x),
            None if previous is None or c == 0 else as_matrix(previous),
            None if term is None else as_matrix(term),
            a,
            b,
            c,
            self.transposed,
            self.shape[0],
        )
        return out if x.dim() == 2 else out.unflatten(1, x.shape[1:])


@torch.compiler.allow_in_graph
class _Step(torch.autograd.Function):
    """The matrix has its own copy of `values`, which is here only to receive a gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        handle: Tensor,
        values: Tensor | None,
        x: Tensor,
        previous: Tensor | None,
        term: Tensor | None,
        a: float,
        b: float,
        c: float,
        transposed: bool,
        rows: int,
    ) -> Tensor:
        # Handles stay out of save_for_backward, whose hooks may copy what it holds.
        ctx.handle, ctx.numbers, ctx.transposed, ctx.columns = (
            handle,
            (a, b, c),
            transposed,
            x.size(0),
        )
        ctx.save_for_backward(values, None if values is None else x)
        return _step(handle, x, previous, term, a, b, c, transposed, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (values, x), (a, b, c) = ctx.saved_tensors, ctx.numbers
        _, for_values, for_x, for_previous, for_term = ctx.needs_input_grad[:5]
        grad_values = grad_x = None
        if for_values:
            left, right = (x, grad) if ctx.transposed else (grad, x)
            grad_values = a * _EntryProducts.apply(ctx.handle, left, right, values.size(0))
        if for_x:
            adjoint = Operator(ctx.handle, (ctx.columns, grad.size(0)), not ctx.transposed, values)
            grad_x = adjoint.step(grad, Update(a, b))
        grad_previous = c * grad if for_previous else None
        return None, grad_values, grad_x, grad_previous, grad if for_term else None, *[None] * 5


@torch.compiler.allow_in_graph
class _EntryProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, handle: Tensor, left: Tensor, right: Tensor, count: int) -> Tensor:
        ctx.handle = handle
        ctx.save_for_backward(left, right)
        return _entry_products(handle, left, right, count)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        operator = Operator.bind(ctx.handle, grad, (left.size(0), right.size(0)))
        return None, operator @ right, operator.t() @ left, None


@opaque(blank_handle)
def _bind(handle: Tensor, values: Tensor) -> Tensor:
    # A compiler may reuse the memory of `values` once this call returns.
    return to_handle(Matrix(from_handle(handle).pattern, values.clone()))


@opaque(lambda handle, x, *rest: x.new_empty(rest[-1], x.size(1)))
def _step(
    handle: Tensor,
    x: Tensor,
    previous: Tensor | None,
    term: Tensor | None,
    a: float,
    b: float,
    c: float,
    transposed: bool,
    rows: int,
) -> Tensor:
    previous, term = (t if t is None else t.contiguous() for t in (previous, term))
    return from_handle(handle).step(x.contiguous(), Update(a, b, c, previous, term), transposed)


@opaque(lambda handle, left, right, count: left.new_empty(count))
def _entry_products(handle: Tensor, left: Tensor, right: Tensor, count: int) -> Tensor:
    if count == 0 or left.size(1) == 0:
        return left.new_zeros(count)
    layout = from_handle(handle).pattern.layout(False)
    return layout.entry_products(left.contiguous(), right.contiguous())
