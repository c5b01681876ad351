"""`apply`: the one evaluator. It describes a call to `plan`, and then follows that plan."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_spectral._torch.devices import as_type, working_dtype
from pyg_spectral._torch.modes import Mode
from pyg_spectral._torch.tensors import is_view
from pyg_spectral.evaluate import polynomials
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.evaluate.linear import multiply, plain_parameters, transform
from pyg_spectral.evaluate.plan import Maps, Order, plan, remembered_plan
from pyg_spectral.operators.base import Operator
from pyg_spectral.products.dense import is_addend

Weight: TypeAlias = Linear | list[Linear] | Tensor | None


def apply(
    operator: Operator,
    expansion: Expansion,
    x: Tensor,
    weight: Weight = None,
    bias: Tensor | None = None,
    editable: bool = False,
) -> Tensor:
    """`Σ c_k P_k(L) x W + bias`, in the type and layout of `x`.

    `weight` is one linear map or its matrix, which comes before per-channel coefficients. Or it
    has one for each term: a list, or their matrices as `[terms, outputs, inputs]`. A map that is
    hooked or replaced is called in PyG's order.
    `editable` says that the caller may edit `x`, so a plain matrix's backward must not keep it.
    """
    mode, dtype, (recurrence, numbers, scale, shift) = operator.mode, x.dtype, expansion[:4]
    if isinstance(scale, Tensor) or scale != 1 or shift:
        operator = operator.affine(scale, shift)
    maps, weights = _read_maps(weight, x, mode)
    if numbers is not None or maps is Maps.MATRICES or maps is Maps.MODULES:
        _check_counts(expansion, weight, mode)

    # Under a tracer nothing is reorderable, and sizes are tensors, which cannot steer the plan.
    has_widths = isinstance(weights, Tensor) and operator.reorderable
    outputs, inputs = weights.shape[-2:] if has_widths else (0, 0)
    trains = has_widths and mode.grad and weights.requires_grad
    order, bias_in_step, copies_input = (plan if mode.recording else remembered_plan)(
        maps=maps,
        inputs=inputs,
        outputs=outputs,
        terms=len(recurrence) + 1,
        coefficient_axes=0 if numbers is None else numbers.dim(),
        reorderable=operator.reorderable,
        holds_all_nodes=operator.holds_all_nodes,
        is_2d=x.dim() == 2,
        is_plain=x.layout == torch.strided and not (maps is Maps.MATRICES and weights.is_complex()),
        bipartite_preference=_bipartite_preference(operator, inputs, outputs)
        if has_widths and operator.matrix.sizes
        else 0,
        backward_needs_only_weights=trains
        and not x.requires_grad
        and _is_constant(operator, numbers, dtype),
        editable=editable and trains,
    )

    if order is Order.MAP_THEN_FILTER:
        out = multiply(weights, x.clone() if copies_input else x, dtype, mode)
        if bias_in_step and (
            bias is None
            or is_addend(bias, out, -1 if bias.dim() == 1 else operator.matrix.shape[0], outputs)
        ):
            out, bias = polynomials.last_term(operator, recurrence, out, bias), None
        else:
            out = polynomials.with_numbers(operator, expansion, out)
    elif order is Order.FILTER_THEN_MAP:
        out = polynomials.with_numbers(operator, expansion, x)
        out, bias = multiply(weights, out, dtype, mode, bias), None
    elif order is Order.FILTER_ONLY:
        out = polynomials.with_numbers(operator, expansion, x)
    elif order is Order.CALL_THEN_FILTER:
        out = polynomials.with_numbers(operator, expansion, transform(weight, x, dtype, mode))
        return finish(out, bias, dtype)  # A hook may have kept what the map returned.
    elif order is Order.MAP_WITHIN_SERIES:
        out = polynomials.map_within_series(operator, expansion, x, weights)
    elif order is Order.MAP_ALL_THEN_SUM:
        out = polynomials.map_all_then_sum(operator, expansion, x, weights)
    else:
        return finish(polynomials.term_by_term(operator, expansion, x, weight), bias, dtype)

    if bias is None and out.dtype == dtype:
        return out.contiguous()
    # Adding in place is safe unless a hook, a compiler or a checkpoint may hold the result.
    if bias is not None and bias.dim() == 1 and operator.reorderable and not mode.watched:
        out, bias = (out, bias) if out is x or is_view(out) else (out.add_(bias), None)
    return finish(out, bias, dtype)


def apply_then_map(
    operator: Operator,
    expansion: Expansion,
    x: Tensor,
    lin: Linear,
    root: tuple[Linear, Tensor] | None = None,
) -> Tensor:
    """`lin(apply(operator, expansion, x))`, plus what a `root` map makes of its own input.

    In that order autograd does not keep `x` for `lin`, so the caller may edit it in place.
    """
    mode, dtype = operator.mode, x.dtype
    plain = plain_parameters(lin, x, mode) if operator.reorderable else None
    if plain is None:
        out = transform(lin, apply(operator, expansion, x), dtype, mode)
        return finish(out, None if root is None else transform(*root, root[1].dtype, mode), dtype)
    matrix, bias = plain
    if root is not None:
        other, y = plain_parameters(*root, mode), root[1]
        if other is not None and other[1] is None:
            bias = multiply(other[0], y, y.dtype, mode, bias)
        else:
            bias = finish(transform(*root, y.dtype, mode), bias, working_dtype(dtype))
    return apply(operator, expansion, x, matrix, bias, root is None or root[1] is not x)


def finish(out: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Add the bias, and return to the features' type."""
    out = out if bias is None else out + bias
    return (out if out.dtype == dtype else as_type(out, dtype)).contiguous()


def _read_maps(weight: Weight, x: Tensor, mode: Mode) -> tuple[Maps, Any]:
    """Their form, and their matrices if they are no more than that."""
    if weight is None:
        return Maps.NONE, None
    if isinstance(weight, Tensor):
        return Maps.MATRIX if weight.dim() == 2 else Maps.MATRICES, weight
    if not isinstance(weight, list):
        plain = plain_parameters(weight, x, mode)
        return (
            (Maps.MODULE, None)
            if plain is None or plain[1] is not None
            else (Maps.MATRIX, plain[0])
        )
    found = [plain_parameters(lin, x, mode) for lin in weight]
    matrices = [plain[0] for plain in found if plain is not None and plain[1] is None]
    if len(matrices) < len(weight) or mode.plain_ops:
        return Maps.MODULES, None
    return Maps.MATRICES, torch.stack(matrices)


def _check_counts(expansion: Expansion, weight: Weight, mode: Mode) -> None:
    given = [] if expansion.coefficients is None else [expansion.coefficients.shape[0]]
    if isinstance(weight, list) or (isinstance(weight, Tensor) and weight.dim() == 3):
        given.append(len(weight))
    count = len(expansion.recurrence) + 1
    if not mode.tracing and given != [count]:
        raise ValueError(f"Give {count} coefficients or {count} linear maps, not {given}.")


def _bipartite_preference(operator: Operator, inputs: int, outputs: int) -> int:
    """1 if mapping first is cheaper on a bipartite graph, -1 if filtering first is, or else 0."""
    rows, columns = operator.matrix.shape
    return 1 if rows > columns else -1 if inputs * rows < outputs * columns else 0


def _is_constant(operator: Operator, numbers: Tensor | None, dtype: torch.dtype) -> bool:
    """Whether the filter needs no gradient, and its result may be rounded to `dtype` safely."""
    may_overflow = dtype == torch.float16 or operator.mode.autocast  # in a sum over many edges
    if may_overflow or (numbers is not None and numbers.requires_grad):
        return False
    return operator.on_kernel(working_dtype(dtype)) is not None
