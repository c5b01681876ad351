"""The sparse product under autograd, to any derivative."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral._torch.handles import Handle, blank_handle, from_handle, opaque
from pyg_spectral._torch.modes import Mode, are_plain, read_mode
from pyg_spectral._torch.tensors import direct_apply
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update


class Product(NamedTuple):
    """A matrix on a kernel, which multiplies tensors of shape `[nodes, ...]`."""

    handle: Handle  # of a Matrix, or of any object that has its `matrix(dtype)` and its `pattern`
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

    def step(self, x: Tensor, update: Update, mode: Mode | None = None) -> Tensor:
        """The first six fields of the update, for `x` of any number of axes."""
        a, b, c, previous, term, coefficient = update[:6]
        mode, values, given = mode or read_mode(), self.values, x
        if x.dim() != 2 or coefficient is not None:
            term = term if term is None or coefficient is None else term * coefficient
            previous, term = (
                t if t is None or t.dim() < 3 else t.flatten(1) for t in (previous, term)
            )
            x = x.flatten(1)
            update = Update(a, b, c, previous, term)
        previous = None if c == 0 else previous
        watched = mode.watched or not are_plain(x, previous, term)
        arguments = x, previous, term, a, b, c, self.transposed, self.shape[0]
        if mode.grad and (
            x.requires_grad
            or values is not None
            or (term is not None and term.requires_grad)
            or (previous is not None and previous.requires_grad)
        ):
            out = (_Step.apply if watched else _apply_step)(
                self.handle, values, *arguments, watched
            )
        elif watched or not isinstance(self.handle, Matrix):
            out = _step_operator(self.handle, *arguments, watched=watched)
        else:
            out = self.handle.step(x, update, self.transposed)
        return out if given.dim() == 2 else torch.unflatten(out, 1, given.shape[1:])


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
        *ctx.numbers, watched = numbers
        # Handles stay out of save_for_backward, whose hooks may copy what it holds.
        ctx.handle, ctx.columns = handle, x.size(0)
        if values is not None:
            ctx.save_for_backward(values, x)
        return (_step_operator if watched else _step)(handle, x, previous, term, *ctx.numbers)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (values, x), (a, b, c, transposed, rows) = ctx.saved_tensors or (None, None), ctx.numbers
        _, for_values, for_x, for_previous, for_term = ctx.needs_input_grad[:5]
        grad_values = grad_x = None
        transpose = Product(ctx.handle, (ctx.columns, rows), not transposed, values)
        if for_values and x is not None:
            grad_values = a * transpose.gradient(x, grad)
        if for_x:
            grad_x = transpose.step(grad, Update(a, b))
        grad_previous = c * grad if for_previous else None
        return None, grad_values, grad_x, grad_previous, grad if for_term else None, *[None] * 6


_apply_step = direct_apply(_Step)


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


# These two keep copies, since the caller may edit its tensors before the backward pass sorts them.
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
    matrix = handle if isinstance(handle, Matrix) else from_handle(handle).matrix(x.dtype)
    return matrix.step(x, Update(a, b, c, previous, term), transposed)


_step_operator = opaque(lambda handle, x, *rest: x.new_empty(rest[-1], x.size(1)))(_step)


@opaque(lambda handle, left, right, count: left.new_empty(count))
def _entry_products(handle: Tensor, left: Tensor, right: Tensor, count: int) -> Tensor:
    if count == 0 or left.size(1) == 0:
        return left.new_zeros(count)
    layout = from_handle(handle).pattern.layout(False, count)
    return layout.entry_products(left.contiguous(), right.contiguous())
