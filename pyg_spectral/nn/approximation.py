"""The degree at which a layer runs its filter: the filter's own, a given one, or one it picks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._compat import as_array, parameters_of, unobserved
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.filters import Filter, Free
from pyg_spectral.filters.base import check_filter
from pyg_spectral.filters.degree import FIRST_SAMPLES, MOST_DEGREE, lowest_degree
from pyg_spectral.filters.projection import chebyshev_expansion, project
from pyg_spectral.graph.checks import check_count, largest, violated
from pyg_spectral.operators.base import Number
from pyg_spectral.operators.modes import is_readable, is_recording

TOLERANCE = 1e-5
# A flat response is exact at degree 0, but there its parameters could learn nothing else.
_LEAST_LEARNED = 4
_SKEW_ALLOWED = 100.0  # "rw" may magnify the error by its skew, so beyond this aim lower
_BEYOND = 8  # how many coefficients past the degree show that it still suffices


class Approximating(torch.nn.Module):
    """What the layers share that evaluate a `Filter` as a polynomial."""

    filter: Filter
    degree: int | None
    tolerance = TOLERANCE
    _picked: int | None = None  # by the last search, for when values cannot be read
    _samples = FIRST_SAMPLES

    def _adopt(self, filter: Filter, degree: int | None, tolerance: float) -> None:
        check_filter(filter)
        if isinstance(filter, Free):
            raise TypeError("Free is no function of λ, so it needs FourierConv. Spline works here.")
        if not 0 < tolerance < 1:
            raise ValueError(f"'tolerance' must lie between 0 and 1, but is {tolerance}.")
        self.filter, self.degree, self.tolerance = filter, degree, tolerance
        _pick_again(self)
        self.register_load_state_dict_post_hook(_pick_again)

    def _fixed_end(self) -> float | None:
        """The end of the filter's interval, unless that depends on the graph."""
        return self.filter._end

    @property
    def num_hops(self) -> int | None:
        """The degree at present. Where it depends on the graph, that of the last call."""
        _pick_again(self)
        return self._picked if self._given_degree() is None else self._given_degree()

    def static_degree(self, user: str) -> int:
        """A degree that holds for good, as `user` needs."""
        if (degree := self._given_degree()) is not None:
            return degree
        name = type(self.filter).__name__
        if self._fixed_end() is None:
            cause = "depends on the graph under normalization=None"
            fix = "Give the filter a 'lambda_max', such as twice the largest degree of any graph"
            fix += ", or the layer a 'degree'."
        elif self._learns():
            cause = "moves as it learns"
            fix = f"It is {self._picked} now. Pass a 'degree' with room to move; "
            fix += "filter.approximation_error(degree) tells how close that comes."
        else:
            assert self._picked is not None
            return self._picked
        raise ValueError(f"{user} needs a fixed degree, but that of {name} {cause}. {fix}")

    def _expansion(self, end: Number, like: Tensor, skew: Number = 1.0) -> Expansion:
        """The polynomial on `[0, end]`, for features `like` these."""
        if (degree := self._given_degree()) is not None:
            return self.filter.expansion(degree, end, like.device)
        device = self.filter._device() or like.device
        if is_readable(like):
            degree = self._search(largest(end), max(1.0, largest(skew) / _SKEW_ALLOWED))
            series = project(self.filter._checked, degree, end, device, exact=False)
            return chebyshev_expansion(series, end, real=True)
        degree = self.static_degree("Compiling or exporting") if is_recording() else 1
        series = project(self.filter._checked, degree + _BEYOND, end, device, exact=False)
        sizes, message = series.abs(), "The filter has changed since its degree was picked"
        violated(
            sizes[degree + 1 :] > 2 * self.tolerance * sizes.sum(0),
            f"{message}. Call the layer once uncompiled, which picks anew",
        )
        return chebyshev_expansion(series[: degree + 1], end, real=True)

    def _given_degree(self) -> int | None:
        own = self.filter.degree
        if self.degree is not None:
            check_count("degree", self.degree)
            if own is not None and self.degree < own:
                name = type(self.filter).__name__
                raise ValueError(
                    f"{name} is of degree {own}, not {self.degree}. Leave out 'degree'."
                )
        return self.degree if own is None else own

    def _learns(self) -> bool:
        return any(parameter.requires_grad for parameter in parameters_of(self.filter))

    @torch.no_grad()
    def _search(self, end: float, stricter: float = 1.0) -> int:
        filter, tolerance = self.filter, self.tolerance / stricter

        def sample(points: np.ndarray) -> np.ndarray:
            eigenvalues = torch.from_numpy(points * end).to(filter._device() or "cpu")
            # Under vmap the batch may lie along any axis, and its members are more responses.
            response = as_array(filter._checked(eigenvalues).double())
            return np.moveaxis(response, response.shape.index(len(points)), 0).reshape(
                len(points), -1
            )

        degree, samples = None, 0
        if not filter.jumps:
            with unobserved():
                degree, samples = lowest_degree(sample, tolerance, self._samples)
        if degree is None:
            raise ValueError(
                f"No polynomial up to degree {MOST_DEGREE} comes within {tolerance:.1g} of "
                f"{type(filter).__name__} on [0, {end:.4g}]: it has a hard edge, a kink or a very "
                "steep part there. Use FourierConv, which is exact. Or accept a blurred response "
                "with a larger 'tolerance' or a 'degree' of your choice; "
                f"filter.approximation_error(degree, {end:.4g}) tells how far off that is."
            )
        degree = max(degree, _LEAST_LEARNED * self._learns())
        vars(self)["_samples"] = samples
        if stricter == 1:
            vars(self)["_picked"] = degree
        return degree


def _pick_again(layer: Any, *_: object) -> None:
    end, tensors = layer._fixed_end(), [*layer.filter.parameters(), *layer.filter.buffers()]
    known = not is_recording() and all(map(is_readable, tensors))
    if layer._given_degree() is None and end is not None and known:
        layer._search(end)
