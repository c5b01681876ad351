"""The one three-term recurrence, run forwards or as Clenshaw's sum."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from pyg_spectral.kernels.layout import Update

# Row k holds (a, b, c) of P_{k+1}(t) = (a·t + b)·P_k(t) + c·P_{k-1}(t), where P_0 = 1.
Recurrence = Sequence[tuple[float, float, float]]
Step = Callable[[Tensor, Update], Tensor]


def chebyshev(degree: int) -> Recurrence:
    return [(2.0, 0.0, -1.0) if k else (1.0, 0.0, 0.0) for k in range(degree)]


def powers(degree: int) -> Recurrence:
    return [(1.0, 0.0, 0.0)] * degree


def stepper(multiply: Callable[[Tensor], Tensor]) -> Step:
    """A step of plain tensor arithmetic, around any way to multiply by `t`."""

    def step(x: Tensor, update: Update) -> Tensor:
        a, b, c, previous, term, coefficient = update
        out = multiply(x) if a == 1 else a * multiply(x)
        if b != 0:
            out = out + b * x
        if previous is not None and c != 0:
            out = out + c * previous
        if term is not None:
            out = out + (term if coefficient is None else coefficient * term)
        return out

    return step


def terms(step: Step, recurrence: Recurrence, x: Tensor) -> Iterator[Tensor]:
    """`P_k x` for each k in turn."""
    previous = None
    yield x
    for a, b, c in recurrence:
        previous, x = x, step(x, Update(a, b, c, previous))
        yield x


def clenshaw(
    step: Step, recurrence: Recurrence, summand: Callable[[int], tuple[Tensor, Tensor | None]]
) -> Tensor:
    """`Σ P_k (coefficient_k · term_k)`, where `summand(k)` gives the term and coefficient."""
    out, coefficient = summand(len(recurrence))
    out = out if coefficient is None else coefficient * out
    previous, later_c = None, 0.0
    for k in reversed(range(len(recurrence))):
        a, b, c = recurrence[k]
        previous, out = out, step(out, Update(a, b, later_c, previous, *summand(k)))
        later_c = c
    return out


def series(step: Step, recurrence: Recurrence, coefficients: Tensor, x: Tensor) -> Tensor:
    """`Σ coefficients[k] · P_k x` for a bank, in operations that autograd follows.

    `coefficients` is `[terms, bank, channels or 1]`, and the result `[bank, *x.shape]`.
    """
    shape = [coefficients.size(1), *[1] * (x.dim() - 1), coefficients.size(2)]
    out = coefficients[0].view(shape) * x
    for k, term in enumerate(terms(step, recurrence, x)):
        if k > 0:
            out = out + coefficients[k].view(shape) * term
    return out


def adjoint_series(step: Step, recurrence: Recurrence, coefficients: Tensor, y: Tensor) -> Tensor:
    """`Σ_k P_k Σ_b coefficients[k, b] · y[b]`: a bank's outputs, filtered and summed."""
    shape = [coefficients.size(1), *[1] * (y.dim() - 2), coefficients.size(2)]
    return clenshaw(step, recurrence, lambda k: ((coefficients[k].view(shape) * y).sum(0), None))
