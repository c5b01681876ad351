"""The ways to evaluate `Σ c_k P_k(L) x`, among which `apply` chooses.

Each returns its result in the type that sums are taken in, which is at least float32.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type, placed, working_dtype
from pyg_spectral._torch.modes import is_readable
from pyg_spectral.evaluate.coefficients import Coefficients, Matrices, Numbers
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import multiply, transform
from pyg_spectral.evaluate.precision import at_precision, is_safe, narrowed, precision
from pyg_spectral.evaluate.recurrence import Recurrence, clenshaw, stepwise
from pyg_spectral.evaluate.series import series
from pyg_spectral.graph.features import densified
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Operator


def last_term(
    operator: Operator, recurrence: Recurrence, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`P_K(L) x + bias`, where the last step adds the bias as it goes."""
    previous, last = None, len(recurrence) - 1
    for k, (a, b, c) in enumerate(recurrence):
        previous, x = x, operator.step(x, Update(a, b, c, previous, bias if k == last else None))
    return x


def with_numbers(operator: Operator, expansion: Expansion, x: Tensor) -> Tensor:
    """The expansion with its own coefficients, or without any, its last term."""
    if x.layout != torch.strided or x.dtype not in (torch.float32, torch.float64):
        x = as_type(densified(x), working_dtype(x.dtype))
    if expansion.coefficients is None:
        return operator.by_columns(
            lambda whole, y: last_term(whole, expansion.recurrence, y), x, 1, 1
        )
    numbers = placed(operator.own_channels(expansion.as_bank()), x.device)
    own = expansion if operator.holds_all_nodes else expansion._replace(coefficients=numbers)
    run = partial(_series_or_steps, own, Numbers(numbers, expansion.merges))
    members = numbers.size(1)
    return operator.by_columns(run, x, *((members, 1) if expansion.merges else (1, members)))


def map_within_series(
    operator: Operator, expansion: Expansion, x: Tensor, matrices: Tensor
) -> Tensor:
    """`Σ P_k(L) x W_k`, without storing any term."""
    x = as_type(x, working_dtype(x.dtype))
    return _series_or_steps(expansion, Matrices(matrices), operator, x)


def map_all_then_sum(
    operator: Operator, expansion: Expansion, x: Tensor, matrices: Tensor
) -> Tensor:
    """`Σ P_k(L) (x W_k)` by Clenshaw's sum, after one product of `x` with all the matrices."""
    dtype, terms = working_dtype(x.dtype), len(expansion.recurrence) + 1
    wide = _precision(operator, expansion, x)

    def summed(whole: Operator, columns: Tensor) -> Tensor:
        shape = terms, columns.size(-1) // terms
        parts = torch.unflatten(as_type(columns, wide), -1, shape).unbind(-2)
        return narrowed(
            clenshaw(whole.step, expansion.recurrence, lambda k: (parts[k], None)), dtype
        )

    together = multiply(matrices.flatten(0, 1), x, x.dtype, operator.mode)
    return operator.by_columns(summed, together, terms, 1)


def term_by_term(operator: Operator, expansion: Expansion, x: Tensor, maps: Any) -> Tensor:
    """`Σ maps[k](P_k(L) x)`, for a list of modules or a tensor of matrices."""
    dtype, run = working_dtype(x.dtype), multiply if isinstance(maps, Tensor) else transform
    out = stepwise(
        operator.step,
        expansion.recurrence,
        lambda k, term: run(maps[k], narrowed(term, dtype), x.dtype, operator.mode),
        as_type(densified(x), _precision(operator, expansion, x)),
    )
    return narrowed(out, dtype)


def _series_or_steps(
    expansion: Expansion, mixer: Coefficients, operator: Operator, x: Tensor
) -> Tensor:
    """`Σ P_k mix(k, x)`: as one node of autograd where the operator allows, or step by step."""
    recurrence, mode = expansion.recurrence, operator.mode
    # Compiled code cannot read a constant graph yet, so it chooses the precision when it runs.
    chooses_later = mode.compiling and len(recurrence) > 0 and operator.matrix.is_fixed()
    wide = x if chooses_later else as_type(x, _precision(operator, expansion, x))
    on_kernel = operator.on_kernel(working_dtype(wide.dtype)) if recurrence else None
    if on_kernel is None:
        mixer = mixer._replace(values=mixer.values.to(wide.dtype))
        out = stepwise(
            operator.step,
            recurrence,
            lambda k, term: as_type(mixer.mix(k, term), wide.dtype),  # whatever autocast has made
            wide,
            mix_first=mixer.width(x.size(-1)) < x.size(-1),
        )
        return narrowed(out, x.dtype)
    product, with_features = on_kernel
    if chooses_later:
        product = at_precision(product, expansion, working_dtype(x.dtype))
    return narrowed(with_features(partial(series, product, recurrence, mixer, mode), wide), x.dtype)


def _precision(operator: Operator, expansion: Expansion, x: Tensor) -> torch.dtype:
    dtype, mode = working_dtype(x.dtype), operator.mode
    if is_safe(expansion, dtype):
        return dtype
    known = is_readable(x, mode) and not mode.plain_ops
    return precision(operator.matrix, expansion, dtype, known, x.device)
