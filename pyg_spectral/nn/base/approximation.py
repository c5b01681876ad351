"""The degree at which a layer runs its filter: the filter's own, a given one, or one it picks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type
from pyg_spectral._torch.modes import Mode, has_shape_only, is_readable, read_mode, unobserved
from pyg_spectral._torch.modules import parameters_of
from pyg_spectral._torch.tensors import as_array
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.filters import Filter, Free
from pyg_spectral.filters.base import check_filter
from pyg_spectral.filters.degree import FIRST_SAMPLES, MOST_DEGREE, lowest_degree, samples_for
from pyg_spectral.filters.projection import (
    chebyshev_expansion,
    cosine_transform,
    nodes_and_ends,
    project,
)
from pyg_spectral.graph.checks import check_count, largest, violated
from pyg_spectral.graph.laplacians.bounds import Number

TOLERANCE = 1e-5  # as a share of the response's peak
_NUDGE = 0.05  # the share of that peak by which a parameter's nudge may change the response
# A flat response is exact at degree 0, but there its parameters could learn nothing else.
_LEAST_LEARNED = 4
_BEYOND = 8  # how many coefficients past the degree show that it still suffices


class LastCall(NamedTuple):
    """The one attribute that a call changes: what the layer has last made of its filter."""

    degree: int | None = None  # which `num_hops` reports, and compiled code uses
    samples: int = FIRST_SAMPLES  # how many the next search for a degree starts with
    learns: bool = False  # the response needed a gradient, perhaps through a closure
    under_mass: bool = False  # the graph had a mass, so that it set the interval
    inputs: list[Any] | None = None  # all that `expansion` depends on, for a built-in formula
    expansion: Expansion | None = None  # without a gradient

    def __reduce__(self) -> tuple[Any, ...]:
        return LastCall, self[:4]


class Approximating(torch.nn.Module):
    """What the layers share that evaluate a `Filter` as a polynomial."""

    filter: Filter
    degree: int | None
    tolerance = TOLERANCE
    _last: LastCall
    _least = _least_samples = 0  # the degree and the samples that the parameters' gradients need

    def _adopt(self, filter: Filter, degree: int | None, tolerance: float) -> None:
        check_filter(filter)
        if isinstance(filter, Free):
            raise TypeError("Free is no function of λ, so it needs FourierConv. Spline works here.")
        if not 0 < tolerance < 1:
            raise ValueError(f"'tolerance' must lie between 0 and 1, but is {tolerance}.")
        self.filter, self.degree, self.tolerance = filter, degree, tolerance
        self._last = LastCall()
        _pick_again(self)
        if self._last.degree is not None and list(filter.parameters()):
            self._allow_for_gradients()
        self.register_load_state_dict_post_hook(_pick_again)

    def _fixed_end(self) -> float | None:
        """The end of the filter's interval, unless that depends on the graph."""
        return self.filter._end

    @property
    def num_hops(self) -> int | None:
        """The degree at present. Where it depends on the graph, that of the last call."""
        _pick_again(self)
        return self._last.degree if self._given_degree() is None else self._given_degree()

    def static_degree(self, user: str) -> int:
        """A degree that holds for good, as `user` needs."""
        if (degree := self._given_degree()) is not None:
            return degree
        _pick_again(self)
        learns = self._last.learns or any(p.requires_grad for p in parameters_of(self.filter))
        check = "filter.approximation_error(degree, end) tells how close that comes on [0, end]"
        if self._fixed_end() is None:
            cause = "depends on the graph, whose Laplacian has no fixed bound"
            fix = f"Pass a 'degree'; {check}, where end is twice the graph's largest degree."
            fix += "" if learns else " Or give the filter that end as its 'lambda_max'."
        elif learns:
            cause = "moves as it learns"
            fix = f"It is {self._last.degree} now. Pass a 'degree' with room to move; {check}."
        else:
            assert self._last.degree is not None
            return self._last.degree
        name = type(self.filter).__name__
        raise ValueError(f"{user} needs a fixed degree, but that of {name} {cause}. {fix}")

    def _expansion(self, end: Number, like: Tensor, mode: Mode, stricter: float = 1.0) -> Expansion:
        """The polynomial on `[0, end]`, for features `like` these.

        Its error may be `tolerance / stricter`. A built-in formula expands again only when its
        numbers differ from those of the last call, or when they need a gradient.
        """
        degree, last = self._given_degree(), self._last
        unusual = mode.watched or mode.plain_ops or mode.global_hooks or like.is_meta
        is_reusable = not (unusual or isinstance(end, Tensor))
        numbers = self.filter._numbers(degree is None, mode.grad) if is_reusable else None
        if numbers is None:
            return self._expand(degree, end, like, mode, stricter)
        inputs = [numbers, degree, end, self.tolerance, stricter, like.device]
        if inputs == last.inputs and last.expansion is not None:
            return last.expansion
        # A later call may save the coefficients for autograd, which takes no inference tensor.
        with torch.inference_mode(False), torch.set_grad_enabled(mode.grad):
            expansion = self._expand(degree, end, like, mode, stricter)
            assert expansion.coefficients is not None
            expansion = expansion._replace(coefficients=expansion.coefficients.detach().clone())
        self._note(inputs=inputs, expansion=expansion)
        return expansion

    def _note(self, **changes: Any) -> None:
        """Replace `_last` as a whole, so that another thread never sees half of a change."""
        self.__dict__["_last"] = self._last._replace(**changes)

    def _expand(
        self, degree: int | None, end: Number, like: Tensor, mode: Mode, stricter: float
    ) -> Expansion:
        if degree is not None:
            return self.filter.expansion(degree, end, like.device)
        device = self.filter._device() or like.device
        response = partial(self.filter._sampled, device=device)
        if is_readable(like, mode):
            degree, samples = self._pick(largest(end), stricter, device)
            if mode.watched:  # Whoever is watching has not seen the samples being made.
                series = project(response, degree, end, device, is_exact=False)
            else:
                series = cosine_transform(samples[1:-1], degree)
            return chebyshev_expansion(series, end, real=True)
        for_shapes = has_shape_only(like) and not mode.plain_ops
        degree = 1 if for_shapes else self.static_degree("Compiling or exporting")
        series = project(response, degree + _BEYOND, end, device, is_exact=False)
        stale = (series[degree + 1 :].abs() > 2 * self.tolerance * series.abs().sum(0)).any()
        violated(
            stale, "The filter has changed. Call the layer once uncompiled, to pick its degree"
        )
        series = series[: degree + 1].masked_fill(stale, torch.nan)  # ONNX drops assertions
        return chebyshev_expansion(series, end, real=True)

    def _given_degree(self) -> int | None:
        if self.degree is not None:
            check_count("degree", self.degree)
            for part in self.filter._polynomials():
                if self.degree < (part.degree or 0):
                    raise ValueError(
                        f"{type(part).__name__} is of degree {part.degree}, not {self.degree}. "
                        "Leave out 'degree'."
                    )
        return self.degree if self.filter.degree is None else self.filter.degree

    def _pick(self, end: float, stricter: float, device: torch.device | None) -> tuple[int, Tensor]:
        """The lowest degree, and the samples of the response that show it."""
        filter, tolerance = self.filter, self.tolerance / stricter
        degree, samples = self._search(
            partial(filter._sampled, device=device), end, tolerance, device
        )
        if degree is None or filter.jumps:
            looser = "" if filter.jumps else "a larger 'tolerance' or "
            raise ValueError(
                f"No polynomial up to degree {MOST_DEGREE} comes within {tolerance:.1g} of "
                f"{type(filter).__name__} on [0, {end:.4g}]: it has a hard edge, a kink or a very "
                "steep part there, or noise from dropout or half precision. Use FourierConv, which "
                f"is exact. Or accept a blurred response, with {looser}a 'degree' of your choice; "
                f"filter.approximation_error(degree, {end:.4g}) tells how far off that is. "
                "If the spectrum ends lower, as on a large mesh, give the filter a 'lambda_max'."
            )
        # The samples also show parameters that a function closes over, while autograd is on.
        learns = samples.requires_grad if torch.is_grad_enabled() else self._last.learns
        if learns or any(p.requires_grad for p in filter.parameters()):
            degree = max(degree, _LEAST_LEARNED, self._least)
        self._note(
            degree=degree if stricter == 1 else self._last.degree,
            samples=max(samples_for(degree), self._least_samples),
            learns=learns,
            inputs=None,
        )
        return degree, samples

    def _search(
        self,
        response: Callable[[Tensor], Tensor],
        end: float,
        tolerance: float,
        device: torch.device | None,
    ) -> tuple[int | None, Tensor]:
        count = self._last.samples
        with unobserved():  # a checkpoint would expect the same samples again
            while True:
                samples = response(nodes_and_ends(count, device) * end)
                # Under vmap the batch may lie along any axis, and its members are more responses.
                values = as_array(as_type(samples, torch.float64).resolve_conj())
                values = np.moveaxis(values, values.shape.index(count + 2), 0).reshape(
                    count + 2, -1
                )
                degree, count = lowest_degree(values, tolerance), 2 * count
                if degree is not None or count > samples_for(MOST_DEGREE):
                    return degree, samples

    @torch.no_grad()
    def _allow_for_gradients(self) -> None:
        """Raise the degree if the gradient needs more than the response does.

        A parameter that starts at zero may switch off a steep part of the response, and could not
        learn at the low degree that the rest needs. Moving each parameter a little shows that part.
        """
        filter, end = self.filter, self._fixed_end()
        assert end is not None and self._last.degree is not None
        nudged = {name: _nudged(filter, name, end) for name, _ in filter.named_parameters()}
        self._note(samples=FIRST_SAMPLES)
        response = partial(_response_with, filter, nudged)
        degree, _ = self._search(response, end, self.tolerance, filter._device())
        if degree is None or degree > 2 * self._last.degree:
            self._least, self._least_samples = degree or 0, FIRST_SAMPLES * (degree is None)
        _pick_again(self)


def _nudged(filter: Filter, name: str, end: float) -> Tensor:
    """A parameter plus a step that barely changes the response, whatever its units are."""
    value, points = filter.get_parameter(name), nodes_and_ends(512, filter._device()) * end
    before = _response_with(filter, {}, points)
    peak = before.abs().max()
    for decades in range(2, 40):
        nudged = value + 10.0**-decades
        change = (_response_with(filter, {name: nudged}, points) - before).abs().max()
        if change <= _NUDGE * peak or peak == 0:
            break
    return nudged


def _response_with(filter: Filter, changed: dict[str, Tensor], points: Tensor) -> Tensor:
    state = dict(filter.named_parameters()) | dict(filter.named_buffers()) | changed
    state = {name: value.to(points.device) for name, value in state.items()}
    return torch.func.functional_call(filter, state, points)


def _pick_again(layer: Any, *_: object) -> None:
    if layer._given_degree() is None and not read_mode().recording:
        end, filter = layer._fixed_end(), layer.filter
        if end is not None and all(map(is_readable, [*filter.parameters(), *filter.buffers()])):
            with torch.enable_grad():
                layer._pick(end, 1.0, filter._device())
