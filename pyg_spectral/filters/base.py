"""The class that every filter derives from."""

from decimal import ROUND_CEILING, Context
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_spectral._torch.devices import (
    float64_device,
    has_float64,
    placed,
    to_float64,
    to_tensor,
    working_dtype,
)
from pyg_spectral._torch.modes import are_plain
from pyg_spectral._torch.modules import is_leaf, own_tensors, parameters_of
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.filters.projection import (
    chebyshev_expansion,
    nodes_and_ends,
    padded,
    project,
)
from pyg_spectral.fourier.basis import Eigenbasis, ModeGraph
from pyg_spectral.graph.checks import check_count, violated
from pyg_spectral.graph.laplacians.bounds import Number
from pyg_spectral.graph.symmetry import ROUNDING

Kind = TypeVar("Kind", bound=type)
_OPTION_TYPES = {bool, int, float, str, tuple, type(None)}
_NO_OPTIONS = {*vars(torch.nn.Module()), "_initial"}


def formula(kind: Kind) -> Kind:
    """Declare that the response depends on nothing but the filter's own tensors and options.

    It must not depend on `training` either. Layers then reuse its expansion while those stay the
    same, provided that it has no submodule, and that its options are plain numbers, strings or
    tuples. A subclass does not inherit this.
    """
    kind._formula = kind, kind.forward  # type: ignore[attr-defined]
    return kind


class Filter(torch.nn.Module):
    r"""A response $g(\lambda)$. A subclass needs only `forward`, written with torch operations.

    Args:
        shape: `()` for one response, `(channels,)` for one to each output channel, or
            `(bank, channels)` for several outputs. `channels` may be 1 in a bank.
        degree: The degree, if the response is a polynomial.
        lambda_max: The end of the interval `[0, lambda_max]`, which has to hold the spectrum.
            A function of λ alone needs none, since a layer takes a bound from its graph. A
            basis that is laid out on the interval, such as `Chebyshev`, takes it as 2, and
            a layer asks for it where the spectrum may be larger.

    Shapes:
        `forward` takes the unscaled eigenvalues, `[...]`, and returns `[..., *shape]`, which may
        be complex.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> class HighPass(filters.Filter):
        ...     def forward(self, eigenvalues):
        ...         return eigenvalues / 2
        >>> HighPass()(torch.tensor([0.0, 1.0, 2.0]))
        tensor([0.0000, 0.5000, 1.0000])
    """

    # Whether the response itself, and not only its approximation, depends on the interval.
    lives_on_interval = False
    # Whether the polynomial that layers evaluate does.
    needs_interval = True
    # Whether the response is known to have a hard edge, which samples could miss.
    jumps = False
    _formula: tuple[type, Any] | None = None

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
        initial = as_real(value, name).detach().clone()
        if not initial.isfinite().all():
            raise ValueError(f"'{name}' holds NaN or infinite values. Pass finite ones.")
        self._initial[name] = initial
        value = initial.to(torch.get_default_dtype(), copy=True).contiguous()
        value = value.to(torch.get_default_device()) if value.is_cpu else value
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

    def approximation_error(self, degree: int, lambda_max: float | None = None) -> float:
        """The largest gap between the response and its polynomial of that degree.

        For `"sym"` or `None`, that bounds `‖error‖ / ‖x‖` on an undirected graph.

        Args:
            degree: The degree that a layer is given.
            lambda_max: The end of the interval, by default the filter's own, or 2. With
                `normalization=None`, pass twice the graph's largest degree.
        """
        end = self._end if lambda_max is None else lambda_max
        with torch.no_grad():
            points = nodes_and_ends(max(4096, 32 * degree), self._device()) * end
            true = self._sampled(points, None)
            return float((self.expansion(degree, end).response(points) - true).abs().max())

    def expansion(
        self, degree: int, end: Number | None = None, device: torch.device | None = None
    ) -> Expansion:
        """The polynomial that layers evaluate at a given degree, on `[0, end]`."""
        end = self._end if end is None else end
        coefficients = self._chebyshev(degree, end, self._device() or device)
        return chebyshev_expansion(coefficients, end, real=self.degree is None)

    def _numbers(self, reads_device: bool, grad: bool) -> list[Any] | None:
        """All that a `formula`'s response depends on, or `None` if its expansion cannot be reused.

        That is so if it may read anything else, or needs a gradient while `grad` is on. It is also
        so for tensors on an accelerator, unless the caller `reads_device` anyway.
        """
        kind, tensors = type(self), own_tensors(self)
        if self._formula != (kind, kind.forward) or tensors is None or not are_plain(*tensors):
            return None
        numbers: list[Any] = [kind]
        for tensor in tensors:
            if (grad and tensor.requires_grad) or not (tensor.is_cpu or reads_device):
                return None
            numbers += tensor.dtype, tensor.device, tensor.requires_grad, tensor.tolist()
        options = {name: v for name, v in self.__dict__.items() if name not in _NO_OPTIONS}
        parts = [part._numbers(reads_device, grad) for part in self._members()]
        is_known = _OPTION_TYPES.issuperset(map(type, options.values())) and None not in parts
        return [numbers, options, parts] if is_known and (parts or is_leaf(self)) else None

    def _members(self) -> list["Filter"]:
        """The filters within a bank."""
        return []

    def _polynomials(self) -> list["Filter"]:
        """This filter, or a bank's members, where they have a degree of their own."""
        return [] if self.degree is None else [self]

    @property
    def _end(self) -> float:
        return 2.0 if self.lambda_max is None else self.lambda_max

    def _device(self) -> torch.device | None:
        for tensor in chain(parameters_of(self), self.buffers()):
            return tensor.device
        return None

    def _chebyshev(self, degree: int, end: Number, device: torch.device | None) -> Tensor:
        response = partial(self._sampled, device=device)
        if self.degree is None or self.degree > degree:
            return project(response, degree, end, device, is_exact=False)
        return padded(project(response, self.degree, end, device, is_exact=True), degree)

    def _sampled(self, points: Tensor, device: torch.device | None) -> Tensor:
        """The response at points in float64, for features on `device`."""
        own = self._device()
        if own is None and not has_float64(device):  # it may close over tensors that are there
            return to_float64(self._checked(placed(points, device)))
        if has_float64(own):
            return self._checked(points)
        state = chain(self.named_parameters(), self.named_buffers())
        return self._checked(points, {name: value.cpu() for name, value in state})

    def _checked(self, eigenvalues: Tensor, state: dict[str, Tensor] | None = None) -> Tensor:
        """The response, once it is known to be finite and of the declared shape."""
        response = (
            self(eigenvalues)
            if state is None
            else torch.func.functional_call(self, state, eigenvalues)
        )
        if response.shape[1:] != self.shape:
            raise ValueError(
                f"{type(self).__name__} gives responses of shape {tuple(response.shape[1:])}, "
                f"but declares {self.shape}. Pass the right 'shape' to Filter.__init__."
            )
        message = "The filter's response is NaN or infinite somewhere"
        if violated((response.detach() * 0).isnan(), message, may_wait=False):
            raise ValueError(
                f"{message} between 0 and {float(eigenvalues.max()):.3g}. Define it on all of "
                "that, and check that its parameters are finite."
            )
        return response

    def _at_modes(self, basis: Eigenbasis | ModeGraph) -> Tensor:
        """The factor of each mode, `[modes, *shape]`."""
        if self.lives_on_interval:
            _check_eigenvalues(
                basis._host_values if isinstance(basis, Eigenbasis) else basis.values, self._end
            )
        return self._checked(basis.values)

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


def _check_eigenvalues(values: Tensor, end: float) -> None:
    message = "The basis has eigenvalues outside the interval that the filter lives on"
    if violated(values != values.clamp(0, end * (1 + ROUNDING)), message):
        fix = f"Build the filter with lambda_max={rounded_up(float(values.max()))} or more."
        if values.min() < 0:
            fix = "For negative eigenvalues use Free, Monomial or Function."
        raise ValueError(f"{message}. {fix}")


def rounded_up(bound: float) -> str:
    """A bound to four significant digits, for advice. Float64's rounding does not raise them."""
    return f"{float(Context(4, ROUND_CEILING).create_decimal(bound * (1 - 1e-12))):g}"


def check_range(name: str, value: Tensor | float) -> None:
    """Refuse a number in the units of the graph that a filter would store as 0 or infinite."""
    size, dtype = as_real(value, name).detach().abs(), torch.get_default_dtype()
    limits = torch.finfo(torch.promote_types(dtype, torch.float32))
    if ((size != 0) & (size != size.clamp(limits.tiny, limits.max))).any():
        raise ValueError(
            f"'{name}' is {size.tolist()}, which {dtype} cannot hold. Choose other units for the "
            "graph, or call torch.set_default_dtype(torch.float64) before you build the filter."
        )


def check_filter(filter: object) -> None:
    if not isinstance(filter, Filter):
        raise TypeError(
            f"'filter' is {filter!r}. Pass an instance from pyg_spectral.filters, and wrap a "
            "plain callable in filters.Function."
        )


def check_channels(filter: Filter, channels: int) -> None:
    if filter.shape and filter.shape[-1] not in (1, channels):
        raise ValueError(
            f"The filter has {filter.shape[-1]} channels, but acts on {channels}. "
            f"Build it with channels={channels}, or without for a shared response."
        )


def as_real(values: Any, name: str) -> Tensor:
    """Numbers in any form as a float64 tensor. torch would drop an imaginary part."""
    if to_tensor(values).is_complex():
        raise ValueError(
            f"'{name}' is complex, but a filter's own numbers are real. For a complex response, "
            "use filters.Function, or put its two parts into a filters.Bank."
        )
    if isinstance(values, Tensor):
        return to_float64(values)
    return torch.as_tensor(
        values, dtype=torch.float64, device=float64_device(torch.get_default_device())
    )


def bank_shape(filter: Filter) -> tuple[int, int]:
    """`filter.shape` as `(bank, channels)`, with 1 for an axis that it lacks."""
    *_, bank, channels = 1, 1, *filter.shape
    return bank, channels


def bank_size(filter: Filter) -> int:
    return bank_shape(filter)[0]


def as_eigenvalues(eigenvalues: Tensor | float) -> Tensor:
    """A floating tensor of at least float32, from whatever holds the λ."""
    eigenvalues = to_tensor(eigenvalues)
    return eigenvalues.to(working_dtype(eigenvalues.dtype))


def channel_shape(channels: int | None) -> tuple[int, ...]:
    if channels is None:
        return ()
    check_count("channels", channels, 1)
    return (channels,)
