"""`apply`: the one evaluator."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_spectral._compat import is_view
from pyg_spectral.evaluate.coefficients import Coefficients, Matrices, Numbers
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import as_type, check_linear, multiply, transform
from pyg_spectral.evaluate.precision import at_precision, narrowed, precision
from pyg_spectral.evaluate.recurrence import clenshaw, stepwise
from pyg_spectral.evaluate.series import series
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.features import densified
from pyg_spectral.kernels.dense import is_tall
from pyg_spectral.kernels.update import Update
from pyg_spectral.operators.base import Operator
from pyg_spectral.operators.modes import is_readable, is_watched, needs_plain_ops

Weight: TypeAlias = Linear | list[Linear] | None
# malloc takes a tensor of more elements from the system each time, one small page after another.
_FRESH = 1 << 23


def apply(
    operator: Operator,
    expansion: Expansion,
    x: Tensor,
    weight: Weight = None,
    bias: Tensor | None = None,
) -> Tensor:
    """`Σ c_k P_k(L) x W + bias`, in the type and layout of `x`.

    `weight` is one linear map, which comes before per-channel coefficients, or a list with one
    for each term. A map that is hooked or replaced is called in PyG's order, on PyG's layout.
    """
    operator, dtype = operator.affine(expansion.scale, expansion.shift), x.dtype
    lins: list[Linear] = [] if weight is None else weight if isinstance(weight, list) else [weight]
    _check_counts(expansion, weight)
    free = sum(check_linear(lin, x) for lin in lins) == len(lins) and operator.linear
    if isinstance(weight, list):
        out = _with_matrices(operator, expansion, x, lins, free)
    elif weight is None or not free:
        out = _with_numbers(
            operator, expansion, x if weight is None else transform(weight, x, dtype)
        )
    elif _is_shared(expansion) and x.layout == torch.strided and x.size(-1) < weight.weight.size(0):
        filtered = _with_numbers(operator, expansion, x)
        return finish(_mapped(operator, weight, filtered, dtype, bias), None, dtype)
    else:
        mapped = _mapped(operator, weight, x, dtype)
        if expansion.coefficients is None and expansion.recurrence and _is_row(bias, mapped):
            return finish(_last_term(operator, expansion, mapped, bias), None, dtype)
        out = _with_numbers(operator, expansion, mapped)
    # A hook, a compiler or a checkpoint may have kept the tensor.
    owned = bias is not None and free and not (out is x or is_watched() or is_view(out))
    return finish(out, bias, dtype, owned)


def finish(out: Tensor, bias: Tensor | None, dtype: torch.dtype, owned: bool = False) -> Tensor:
    """Add the bias, and return to the features' type. An `owned` tensor is reused."""
    if bias is not None:
        out = out.add_(bias) if owned else out + bias
    return as_type(out, dtype).contiguous()


def _check_counts(expansion: Expansion, weight: Weight) -> None:
    count = len(expansion.recurrence) + 1
    given = [] if expansion.coefficients is None else [expansion.coefficients.shape[0]]
    given += [len(weight)] if isinstance(weight, list) else []
    if given and given != [count] and not torch.jit.is_tracing():
        raise ValueError(f"Give {count} coefficients or {count} linear maps, not {given}.")


def _is_row(bias: Tensor | None, x: Tensor) -> bool:
    """Whether a kernel may add the bias, which it would neither broadcast nor check."""
    return (
        bias is not None
        and (bias.shape, bias.dtype, bias.device) == (x.shape[1:], x.dtype, x.device)
        and x.dim() == 2
    )


def _is_shared(expansion: Expansion) -> bool:
    return expansion.coefficients is None or expansion.coefficients.dim() == 1


def _mapped(
    operator: Operator, lin: Linear, x: Tensor, dtype: torch.dtype, bias: Tensor | None = None
) -> Tensor:
    """A plain linear map. A large one runs as a series of degree 0, on the series' own buffers.

    That is also how compiled code reaches the faster of torch's products.
    """
    weight = lin.weight
    if (
        x.is_cpu
        and x.layout == torch.strided
        and (
            x.numel() * max(weight.shape) > _FRESH * x.size(-1)
            or (torch.compiler.is_compiling() and is_tall(x, weight.size(0)))
        )
    ):
        exact = x.dtype == dtype == working_dtype(dtype) and not torch.is_autocast_enabled("cpu")
        product = operator.fixed(dtype) if exact else None
        if product is not None:
            out = series(product, [], Matrices(weight[None]), x)
            return finish(out, bias, dtype, not is_watched())
    return multiply(weight, x, dtype, bias)


def _with_numbers(operator: Operator, expansion: Expansion, x: Tensor) -> Tensor:
    x = as_type(densified(x), working_dtype(x.dtype))
    if expansion.coefficients is None:
        return _last_term(operator, expansion, x, None)
    mixer = Numbers(expansion.as_bank().to(x.device), expansion.merges)
    return _mixed(operator, expansion, mixer, x)


def _last_term(operator: Operator, expansion: Expansion, x: Tensor, bias: Tensor | None) -> Tensor:
    """The last step adds the bias as it goes."""
    previous, last = None, len(expansion.recurrence) - 1
    for k, (a, b, c) in enumerate(expansion.recurrence):
        previous, x = x, operator.step(x, Update(a, b, c, previous, bias if k == last else None))
    return x


def _with_matrices(
    operator: Operator, expansion: Expansion, x: Tensor, lins: Sequence[Linear], free: bool
) -> Tensor:
    given, dtype = x.dtype, working_dtype(x.dtype)
    # Where all the results together are narrow, one pass over `x` beats one for each term.
    if free and (x.layout != torch.strided or len(lins) * lins[0].weight.size(0) <= x.size(-1)):
        wide = _precision(operator, expansion, x)
        together = multiply(torch.cat([lin.weight for lin in lins]), x, given)
        parts = as_type(together, wide).chunk(len(lins), dim=-1)
        out = clenshaw(operator.step, expansion.recurrence, lambda k: (parts[k], None))
    elif free:
        weights = torch.stack([lin.weight for lin in lins])
        out = _mixed(operator, expansion, Matrices(weights), as_type(x, dtype))
    else:
        out = stepwise(
            operator.step,
            expansion.recurrence,
            lambda k, term: transform(lins[k], narrowed(term, dtype), given),
            densified(x).to(_precision(operator, expansion, x)),
        )
    return narrowed(out, dtype)


def _mixed(operator: Operator, expansion: Expansion, mixer: Coefficients, x: Tensor) -> Tensor:
    """`Σ P_k mix(k, x)`: as one node of autograd where the operator allows, or step by step."""
    whole = len(expansion.recurrence) > 0
    late = whole and torch.compiler.is_compiling() and operator.source.is_fixed()
    wide = x if late else as_type(x, _precision(operator, expansion, x))
    product = operator.fixed(wide.dtype) if whole else None
    if product is None:
        mixer = mixer._replace(values=mixer.values.to(wide.dtype))
        narrows = mixer.width(x.size(-1)) < x.size(-1)
        out = stepwise(
            operator.step,
            expansion.recurrence,
            lambda k, term: mixer.mix(k, term).to(wide.dtype),  # whatever autocast made of it
            wide,
            narrows,
        )
        return narrowed(out, x.dtype)
    product = at_precision(product, expansion, x.dtype) if late else product
    if x.dim() == 2:
        return narrowed(series(product, expansion.recurrence, mixer, wide), x.dtype)
    wide = wide.movedim(operator.node_dim, 0).contiguous()
    out = series(product, expansion.recurrence, mixer, wide)
    return narrowed(out.movedim(0, operator.node_dim), x.dtype)


def _precision(operator: Operator, expansion: Expansion, x: Tensor) -> torch.dtype:
    known = is_readable(x) and not needs_plain_ops()
    return precision(operator.source, expansion, working_dtype(x.dtype), known)
