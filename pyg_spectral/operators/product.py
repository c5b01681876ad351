"""The sparse product under autograd, to any derivative."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.handles import Handle, blank_handle, from_handle, opaque


class Product(NamedTuple):
    """A matrix on a kernel, which multiplies tensors of shape `[nodes, ...]`."""

    handle: Handle  # of a Matrix, or of anything else with its `matrix` and `pattern`
    shape: tuple[int, int]  # as applied, so after any transposition
    transposed: bool = False
    values: Tensor | None = None  # only where they need a gradient

    @staticmethod
    def of(row: Tensor, col: Tensor, values: Tensor, shape: tuple[int, int]) -> "Product":
        """The matrix with these entries, whose indices the caller has checked."""
        handle = _gather(row, col, values.detach(), *shape)
        return Product(handle, shape, values=values if values.requires_grad else None)

    @staticmethod
    def bind(
        owner: Handle, values: Tensor, shape: tuple[int, int], transposed: bool = False
    ) -> "Product":
        """Put values on the `pattern` of `owner`."""
        handle = _bind(owner, values.detach())
        return Product(handle, shape, transposed, values if values.requires_grad else None)

    def t(self) -> "Product":
        shape = self.shape[1], self.shape[0]
        return Product(self.handle, shape, not self.transposed, self.values)

    def __matmul__(self, x: Tensor) -> Tensor:
        return self.step(x, Update())

    def gradient(self, grad: Tensor, x: Tensor) -> Tensor:
        """Of `⟨grad, self @ x⟩` in `values`."""
        assert self.values is not None
        left, right = (x, grad) if self.transposed else (grad, x)
        return _EntryProducts.apply(self.handle, left, right, self.values.size(0))

    def step(self, x: Tensor, update: Update) -> Tensor:
        a, b, c, previous, term, coefficient = update[:6]
        if term is not None and coefficient is not None:
            term = term * coefficient
        flat, previous = x if x.dim() == 2 else x.flatten(1), None if c == 0 else previous
        if x.dim() != 2:
            previous, term = (t if t is None else t.flatten(1) for t in (previous, term))
        rest = previous, term, a, b, c, self.transposed, self.shape[0]
        if torch.is_grad_enabled():
            out = _Step.apply(self.handle, self.values, flat, *rest)
        else:
            out = _step(self.handle, flat, *rest)
        return out if x.dim() == 2 else torch.unflatten(out, 1, x.shape[1:])


@torch.compiler.allow_in_graph
class _Step(torch.autograd.Function):
    """The matrix has its own copy of `values`, which is here only to receive a gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        handle: Handle,
        values: Tensor | None,
        x: Tensor,
        previous: Tensor | None,
        term: Tensor | None,
        *numbers: Any,
    ) -> Tensor:
        # Handles stay out of save_for_backward, whose hooks may copy what it holds.
        ctx.handle, ctx.numbers, ctx.columns = handle, numbers, x.size(0)
        ctx.save_for_backward(values, None if values is None else x)
        return _step(handle, x, previous, term, *numbers)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (values, x), (a, b, c, transposed, rows) = ctx.saved_tensors, ctx.numbers
        _, for_values, for_x, for_previous, for_term = ctx.needs_input_grad[:5]
        grad_values = grad_x = None
        product = Product(ctx.handle, (rows, ctx.columns), transposed, values)
        if for_values:
            grad_values = a * product.gradient(grad, x)
        if for_x:
            grad_x = product.t().step(grad, Update(a, b))
        grad_previous = c * grad if for_previous else None
        return None, grad_values, grad_x, grad_previous, grad if for_term else None, *[None] * 5


@torch.compiler.allow_in_graph
class _EntryProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, handle: Handle, left: Tensor, right: Tensor, count: int) -> Tensor:
        ctx.handle = handle
        ctx.save_for_backward(left, right)
        return _entry_products(handle, left, right, count)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        product = Product.bind(ctx.handle, grad, (left.size(0), right.size(0)))
        return None, product @ right, product.t() @ left, None


# The transpose is sorted only in the backward pass, so these two keep copies.
@opaque(blank_handle)
def _gather(row: Tensor, col: Tensor, values: Tensor, rows: int, columns: int) -> Tensor:
    index = row.new_empty(2, len(row), dtype=index_dtype(max(len(row), rows, columns) + 1))
    index[0], index[1] = col, row
    kernel = None if index.is_cpu else "portable"  # which is built without waiting for the device
    matrix: Handle = Matrix(Pattern(index, (rows, columns), kernel), values.clone())
    return matrix


@opaque(blank_handle)
def _bind(handle: Tensor, values: Tensor) -> Tensor:
    matrix: Handle = Matrix(from_handle(handle).pattern, values.clone())
    return matrix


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
    previous = previous if previous is None else previous.contiguous()
    term = term if term is None else term.contiguous()
    matrix = from_handle(handle).matrix(x.dtype)
    return matrix.step(x.contiguous(), Update(a, b, c, previous, term), transposed)


@opaque(lambda handle, left, right, count: left.new_empty(count))
def _entry_products(handle: Tensor, left: Tensor, right: Tensor, count: int) -> Tensor:
    if count == 0 or left.size(1) == 0:
        return left.new_zeros(count)
    layout = from_handle(handle).pattern.layout(False, count)
    return layout.entry_products(left.contiguous(), right.contiguous())
