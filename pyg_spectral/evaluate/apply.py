"""`apply`: the one evaluator."""

from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_spectral._compat import is_view
from pyg_spectral.evaluate.coefficients import Coefficients, Matrices, Numbers
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import as_type, multiply, plain_weight, transform
from pyg_spectral.evaluate.precision import at_precision, narrowed, precision
from pyg_spectral.evaluate.recurrence import clenshaw, stepwise
from pyg_spectral.evaluate.series import series
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import densified
from pyg_spectral.kernels.devices import placed
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.dense import is_addend
from pyg_spectral.operators.modes import is_autocast, is_readable, is_watched, needs_plain_ops
from pyg_spectral.operators.sharded import ShardedOperator

Weight: TypeAlias = Linear | list[Linear] | Tensor | None
_NARROW = 32  # one pass over so many columns takes about as long as two over very few


def apply(
    operator: Operator,
    expansion: Expansion,
    x: Tensor,
    weight: Weight = None,
    bias: Tensor | None = None,
) -> Tensor:
    """`Σ c_k P_k(L) x W + bias`, in the type and layout of `x`.

    `weight` is one linear map, which comes before per-channel coefficients, or one for each
    term: a list, or their matrices as `[terms, outputs, inputs]`. A map that is hooked or replaced
    is called in PyG's order, on PyG's layout.
    """
    _check_counts(expansion, weight)
    operator, dtype = operator.affine(expansion.scale, expansion.shift), x.dtype
    if weight is None:
        return _biased(operator, _with_numbers(operator, expansion, x), bias, x)
    if isinstance(weight, (list, Tensor)):
        if operator.linear and (matrices := _stacked(weight, x)) is not None:
            return _biased(operator, _with_matrices(operator, expansion, x, matrices), bias, x)
        return finish(_term_by_term(operator, expansion, x, list(weight)), bias, dtype)
    matrix = _movable(weight, x)
    if operator.linear and matrix is not None:
        return _with_matrix(operator, expansion, x, matrix, bias)
    return finish(_with_numbers(operator, expansion, transform(weight, x, dtype)), bias, dtype)


def apply_then(
    operator: Operator,
    expansion: Expansion,
    x: Tensor,
    lin: Linear,
    root: tuple[Linear, Tensor] | None = None,
) -> Tensor:
    """`lin(apply(operator, expansion, x))`, plus a `root` map of other features.

    In that order autograd does not keep `x` for `lin`, so the caller may edit it in place.
    """
    dtype, matrix = x.dtype, plain_weight(lin, x) if operator.linear else None
    if matrix is None:
        out = transform(lin, apply(operator, expansion, x), dtype)
        return finish(out, None if root is None else transform(*root, root[1].dtype), dtype)
    bias = lin.bias
    if root is not None:
        other, y = _movable(*root), root[1]
        if other is not None:
            bias = multiply(other, y, y.dtype, bias)
        else:
            bias = finish(transform(*root, y.dtype), bias, working_dtype(dtype))
    operator = operator.affine(expansion.scale, expansion.shift)
    return _with_matrix(operator, expansion, x, matrix, bias, root is None or root[1] is not x)


def finish(out: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Add the bias, and return to the features' type."""
    return as_type(out if bias is None else out + bias, dtype).contiguous()


def _biased(operator: Operator, out: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """`finish` for a result of `x`, in place unless a hook, compiler or checkpoint may keep it."""
    owned = operator.linear and not (out is x or is_watched() or is_view(out))
    if bias is not None and bias.dim() == 1 and owned:
        out, bias = out.add_(bias), None
    return finish(out, bias, x.dtype)


def _movable(lin: Linear, x: Tensor) -> Tensor | None:
    """The matrix of a map that commutes with the operator."""
    matrix = plain_weight(lin, x)
    return None if matrix is None or lin.bias is not None else matrix


def _stacked(lins: list[Linear] | Tensor, x: Tensor) -> Tensor | None:
    if isinstance(lins, Tensor):
        return lins
    matrices = [m for m in [_movable(lin, x) for lin in lins] if m is not None]
    return torch.stack(matrices) if len(matrices) == len(lins) else None


def _check_counts(expansion: Expansion, weight: Weight) -> None:
    given = [] if expansion.coefficients is None else [expansion.coefficients.shape[0]]
    given += [len(weight)] if isinstance(weight, (list, Tensor)) else []
    count = len(expansion.recurrence) + 1
    if given and given != [count] and not torch.jit.is_tracing():
        raise ValueError(f"Give {count} coefficients or {count} linear maps, not {given}.")


def _with_matrix(
    operator: Operator,
    expansion: Expansion,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    editable: bool = False,
) -> Tensor:
    """Filter before or after the matrix, whichever is less work. Keep no `editable` `x`."""
    (outputs, inputs), (rows, columns), dtype = matrix.shape, operator.source.shape, x.dtype
    numbers = expansion.coefficients
    smaller = inputs < outputs or (rows < columns and inputs * rows < outputs * columns)
    similar = inputs <= 1.5 * outputs or (inputs <= _NARROW and x.dim() == 2)
    if similar and not smaller and rows <= columns:
        smaller = _spares_backward(operator, numbers, x, matrix)
    needs_copy = editable and matrix.requires_grad and torch.is_grad_enabled()
    smaller = smaller or (needs_copy and inputs == outputs and rows == columns)
    if smaller and (numbers is None or numbers.dim() == 1) and x.layout == torch.strided:
        filtered = _with_numbers(operator, expansion, x)
        return finish(multiply(matrix, filtered, dtype, bias), None, dtype)
    mapped = multiply(matrix, x.clone() if needs_copy and x.layout == torch.strided else x, dtype)
    fits = bias is not None and x.dim() == 2 and is_addend(bias, mapped, rows, outputs)
    if (
        fits
        and numbers is None
        and expansion.recurrence
        and not isinstance(operator, ShardedOperator)
    ):
        return finish(_last_term(operator, expansion, mapped, bias), None, dtype)
    return _biased(operator, _with_numbers(operator, expansion, mapped), bias, x)


def _spares_backward(operator: Operator, numbers: Tensor | None, x: Tensor, matrix: Tensor) -> bool:
    """Whether filtering first safely keeps the recurrence out of the backward pass."""
    if x.requires_grad or not (matrix.requires_grad and torch.is_grad_enabled()):
        return False
    halves = x.dtype == torch.float16 or is_autocast(x)  # in which a hub's sum may overflow
    learned = numbers is not None and numbers.requires_grad
    return not (halves or learned) and operator.fixed(working_dtype(x.dtype)) is not None


def _with_numbers(operator: Operator, expansion: Expansion, x: Tensor) -> Tensor:
    x = as_type(densified(x), working_dtype(x.dtype))
    if isinstance(operator, ShardedOperator):
        return _on_shards(operator, expansion, x)
    if expansion.coefficients is None:
        return _last_term(operator, expansion, x, None)
    mixer = Numbers(placed(expansion.as_bank(), x.device), expansion.merges)
    return _mixed(operator, expansion, mixer, x)


def _on_shards(operator: ShardedOperator, expansion: Expansion, x: Tensor) -> Tensor:
    """`_with_numbers`, between two exchanges."""
    members = 1
    if expansion.coefficients is not None:
        _, members, channels = (numbers := expansion.as_bank()).shape
        own = numbers if channels == 1 else operator.shards.own_columns(numbers)
        expansion = expansion._replace(coefficients=own)
    run = partial(_with_numbers, operator.inner, expansion)
    return operator.by_columns(run, x, *((members, 1) if expansion.merges else (1, members)))


def _last_term(operator: Operator, expansion: Expansion, x: Tensor, bias: Tensor | None) -> Tensor:
    """The last step adds the bias as it goes."""
    previous, last = None, len(expansion.recurrence) - 1
    for k, (a, b, c) in enumerate(expansion.recurrence):
        previous, x = x, operator.step(x, Update(a, b, c, previous, bias if k == last else None))
    return x


def _with_matrices(operator: Operator, expansion: Expansion, x: Tensor, matrices: Tensor) -> Tensor:
    dtype, terms = working_dtype(x.dtype), len(expansion.recurrence) + 1
    # Where all the results together are narrow, one pass over `x` beats one for each term.
    is_wide = terms * matrices.size(1) > x.size(-1)
    plain = x.layout == torch.strided and not matrices.is_complex()
    if is_wide and plain and not isinstance(operator, ShardedOperator):
        return _mixed(operator, expansion, Matrices(matrices), as_type(x, dtype))
    wide, together = (
        _precision(operator, expansion, x),
        multiply(matrices.flatten(0, 1), x, x.dtype),
    )

    def summed(operator: Operator, columns: Tensor) -> Tensor:
        parts = torch.unflatten(
            as_type(columns, wide), -1, (terms, columns.size(-1) // terms)
        ).unbind(-2)
        return narrowed(
            clenshaw(operator.step, expansion.recurrence, lambda k: (parts[k], None)), dtype
        )

    if isinstance(operator, ShardedOperator):
        return operator.by_columns(partial(summed, operator.inner), together, terms)
    return summed(operator, together)


def _term_by_term(
    operator: Operator, expansion: Expansion, x: Tensor, maps: list[Linear | Tensor]
) -> Tensor:
    dtype, run = working_dtype(x.dtype), multiply if isinstance(maps[0], Tensor) else transform
    out = stepwise(
        operator.step,
        expansion.recurrence,
        lambda k, term: run(maps[k], narrowed(term, dtype), x.dtype),
        as_type(densified(x), _precision(operator, expansion, x)),
    )
    return narrowed(out, dtype)


def _mixed(operator: Operator, expansion: Expansion, mixer: Coefficients, x: Tensor) -> Tensor:
    """`Σ P_k mix(k, x)`: as one node of autograd where the operator allows, or step by step."""
    whole = len(expansion.recurrence) > 0
    late = whole and torch.compiler.is_compiling() and operator.source.is_fixed()
    wide = x if late else as_type(x, _precision(operator, expansion, x))
    fixed = operator.fixed(working_dtype(wide.dtype)) if whole else None
    if fixed is None:
        mixer = mixer._replace(values=mixer.values.to(wide.dtype))
        narrows = mixer.width(x.size(-1)) < x.size(-1)
        out = stepwise(
            operator.step,
            expansion.recurrence,
            lambda k, term: as_type(mixer.mix(k, term), wide.dtype),  # whatever autocast made
            wide,
            narrows,
        )
        return narrowed(out, x.dtype)
    product, on_kernel = fixed
    product = at_precision(product, expansion, working_dtype(x.dtype)) if late else product
    return narrowed(on_kernel(partial(series, product, expansion.recurrence, mixer), wide), x.dtype)


def _precision(operator: Operator, expansion: Expansion, x: Tensor) -> torch.dtype:
    known = is_readable(x) and not needs_plain_ops()
    return precision(operator.source, expansion, working_dtype(x.dtype), known, x.device)
