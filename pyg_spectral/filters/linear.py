"""Filters that are a weighted sum of basis functions, and where their weights start."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pyg_spectral.filters.base import Filter, as_eigenvalues, as_real, channel_shape
from pyg_spectral.filters.projection import chebyshev_nodes, combine

# Coefficients, or a response to fit.
Init = Tensor | Sequence[float] | Callable[[Tensor], Tensor] | None


def low_pass(eigenvalues: Tensor, end: float = 2.0) -> Tensor:
    """Where filters on `[0, end]` start. From ones or the identity, they train far worse."""
    return 1 / (1 + 8 / end * eigenvalues)


def spread(values: Tensor | Sequence[float], count: int, shape: tuple[int, ...]) -> Tensor:
    """Initial values as `[count, *shape]`, repeated over the channels if need be."""
    values = as_real(values, "init").detach()
    if values.shape not in ((count,), (count, *shape)):
        raise ValueError(
            f"'init' must give {count} values{' for one or all channels' if shape else ''}, "
            f"but gives shape {list(values.shape)}."
        )
    return (values[:, None] if shape and values.dim() == 1 else values).expand(count, *shape)


class LinearFilter(Filter):
    """`Σ coefficients[k] · basis_k(λ)`."""

    coefficients: Tensor
    lives_on_interval = True

    def __init__(
        self,
        degree: int,
        *,
        channels: int | None = None,
        init: Init = None,
        learnable: bool = True,
        lambda_max: float | None = None,
    ) -> None:
        super().__init__(shape=channel_shape(channels), degree=degree, lambda_max=lambda_max)
        self._start(degree + 1, init, learnable)

    def _start(self, count: int, init: Init, learnable: bool) -> None:
        if init is None:
            init = self._default()
        if callable(init):
            points = chebyshev_nodes(max(512, 4 * count), self._end)
            init = self._fit(self._basis(points), spread(init(points), len(points), self.shape))
        self.register("coefficients", spread(init, count, self.shape), learnable)

    def forward(self, eigenvalues: Tensor) -> Tensor:
        return combine(self._basis(as_eigenvalues(eigenvalues)), self._weights())

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        """The basis functions, along a new last axis."""
        raise NotImplementedError

    def _weights(self) -> Tensor:
        return self.coefficients

    def _default(self) -> Tensor | Callable[[Tensor], Tensor]:
        return partial(low_pass, end=self._end)

    def _fit(self, basis: Tensor, response: Tensor) -> Tensor:
        if not response.isfinite().all():
            raise ValueError(f"'init' must be finite on [0, {self._end}], but is not.")
        # Dropping what float32 cannot resolve keeps ill-conditioned bases' weights small.
        lengths = basis.norm(dim=0)
        return combine(torch.linalg.pinv(basis / lengths, rtol=1e-7) / lengths[:, None], response)
