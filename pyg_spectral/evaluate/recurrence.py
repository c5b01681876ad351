"""The one three-term recurrence, run forwards or as Clenshaw's sum."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from pyg_spectral.kernels.update import Update

# Row k holds (a, b, c) of P_{k+1}(t) = (a·t + b)·P_k(t) + c·P_{k-1}(t), where P_0 = 1.
Recurrence = Sequence[tuple[float, float, float]]
Step = Callable[[Tensor, Update], Tensor]


def chebyshev(degree: int) -> Recurrence:
    return powers(min(degree, 1)) + ((2.0, 0.0, -1.0),) * (degree - 1)


def powers(degree: int) -> tuple[tuple[float, float, float], ...]:
    return ((1.0, 0.0, 0.0),) * degree


def flatten(recurrence: Recurrence) -> list[float]:
    """A recurrence as a custom operator's argument. `triples` undoes this."""
    return [number for row in recurrence for number in row]


def triples(numbers: list[float]) -> Recurrence:
    return list(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))


def stepper(multiply: Callable[[Tensor], Tensor]) -> Step:
    """A step of plain tensor arithmetic, around any way to multiply by `t`."""
    return lambda x, update: update.finish(multiply(x), x)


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


def stepwise(
    step: Step,
    recurrence: Recurrence,
    mix: Callable[[int, Tensor], Tensor],
    x: Tensor,
    mix_first: bool = False,
) -> Tensor:
    """`Σ mix(k, P_k x)`, in operations that autograd follows."""
    if mix_first:
        return clenshaw(step, recurrence, lambda k: (mix(k, x), None))
    out = x
    for k, term in enumerate(terms(step, recurrence, x)):
        out = out + mix(k, term) if k else mix(k, term)
    return out
