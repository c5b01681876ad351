"""The class that every filter derives from."""

from itertools import chain

import torch
from torch import Tensor

from pyg_spectral.filters.expansion import Expansion, chebyshev_expansion, chebyshev_nodes, project
from pyg_spectral.graph.checks import check_count, violated
from pyg_spectral.graph.normalization import working_dtype


class Filter(torch.nn.Module):
    r"""A response $g(\lambda)$. A subclass needs only `forward`, written with torch operations.

    Args:
        shape: `()` for one response, `(channels,)` for one to each output channel, or
            `(bank, channels)` for several outputs. `channels` may be 1 in a bank.
        degree: The degree, if the response is a polynomial.
        lambda_max: The end of the interval `[0, lambda_max]` on which the response is
            defined or approximated. Left unset it is 2, and a layer refuses a Laplacian
            whose spectrum may be larger.

    Shapes:
        `forward` takes the unscaled eigenvalues, `[...]`, and returns `[..., *shape]`.
    """

    # Whether the response itself, and not only its approximation, depends on the interval.
    lives_on_interval = False

    def __init__(
        self,
        *,
        shape: tuple[int, ...] = (),
        degree: int | None = None,
        lambda_max: float | None = None,
    ) -> None:
        super().__init__()
        if degree is not None:
            check_count("degree", degree)
        if lambda_max is not None and not 0 < lambda_max < float("inf"):
            raise ValueError(f"'lambda_max' must be a positive number, but is {lambda_max}.")
        self.shape, self.degree = tuple(shape), degree
        self.lambda_max = None if lambda_max is None else float(lambda_max)
        self._initial: dict[str, Tensor] = {}

    def register(self, name: str, value: Tensor | float, learnable: bool) -> None:
        """Store a parameter or buffer that `reset_parameters` returns to this value."""
        initial = torch.as_tensor(value, dtype=torch.float64).detach().clone()
        if not initial.isfinite().all():
            raise ValueError(f"'{name}' holds NaN or infinite values. Pass finite ones.")
        self._initial[name] = initial
        value = initial.to(torch.get_default_dtype(), copy=True).contiguous()
        if learnable:
            self.register_parameter(name, torch.nn.Parameter(value))
        else:
            self.register_buffer(name, value)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Return to the initial response."""
        for name, value in self._initial.items():
            getattr(self, name).copy_(value)
        reset_within(self)

    def approximation_error(self, degree: int) -> float:
        """The largest gap on `[0, lambda_max]` between the response and its polynomial.

        For `"sym"` or `None`, that bounds `‖error‖ / ‖x‖` on any undirected graph.
        """
        with torch.no_grad():
            points = chebyshev_nodes(max(4096, 32 * degree), self._end, self._device())
            points = torch.cat([points, points.new_tensor([0.0, self._end])])
            return float((self._expand(degree).response(points) - self(points)).abs().max())

    @property
    def _end(self) -> float:
        return 2.0 if self.lambda_max is None else self.lambda_max

    def _device(self) -> torch.device | None:
        for tensor in chain(self.parameters(), self.buffers()):
            return tensor.device
        return None

    def _expand(self, degree: int, device: torch.device | None = None) -> Expansion:
        """The polynomial that layers evaluate."""
        coefficients = self._chebyshev(degree, self._end, self._device() or device)
        return chebyshev_expansion(coefficients, self._end)

    def _chebyshev(self, degree: int, end: float, device: torch.device | None) -> Tensor:
        exact = self.degree is not None and self.degree <= degree
        coefficients = project(self, degree, end, device, exact)
        if coefficients.shape[1:] != self.shape:
            raise ValueError(
                f"{type(self).__name__} gives responses of shape {tuple(coefficients.shape[1:])}, "
                f"but declares {self.shape}. Pass the right 'shape' to Filter.__init__."
            )
        message = "The filter's response is NaN or infinite somewhere on its interval"
        if coefficients.is_cpu and violated(~coefficients.isfinite(), message):
            raise ValueError(f"{message}, [0, {end:g}]. Define it on all of that.")
        return coefficients

    def _options(self) -> dict[str, object]:
        """What `repr` shows, apart from options that are unset."""
        channels = self.shape[-1] if self.shape else None
        return {"degree": self.degree, "channels": channels, "lambda_max": self.lambda_max}

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v}" for k, v in self._options().items() if v is not None)


def reset_within(module: torch.nn.Module) -> None:
    """Reset the submodules, also those inside plain containers."""
    for child in module.children():
        if callable(reset := getattr(child, "reset_parameters", None)):
            reset()
        else:
            reset_within(child)


def bank_shape(filter: Filter) -> tuple[int, int]:
    """`filter.shape` as `(bank, channels)`, with 1 for an axis that it lacks."""
    *_, bank, channels = 1, 1, *filter.shape
    return bank, channels


def bank_size(filter: Filter) -> int:
    return bank_shape(filter)[0]


def as_eigenvalues(eigenvalues: Tensor | float) -> Tensor:
    """A floating tensor of at least float32, from whatever holds the λ."""
    eigenvalues = torch.as_tensor(eigenvalues)
    return eigenvalues.to(working_dtype(eigenvalues.dtype))


def channel_shape(channels: int | None) -> tuple[int, ...]:
    if channels is None:
        return ()
    check_count("channels", channels, 1)
    return (channels,)
