"""What the layers check of a `Filter`."""

from pyg_spectral.filters import Filter, Free
from pyg_spectral.graph.checks import check_count


def check_filter(filter: object) -> None:
    if not isinstance(filter, Filter):
        raise TypeError(
            f"'filter' is {filter!r}. Pass an instance from pyg_spectral.filters, and wrap a "
            "plain callable in filters.Function."
        )


def polynomial_degree(filter: Filter, degree: int | None) -> int:
    """The degree at which a filter runs as a polynomial."""
    check_filter(filter)
    name = type(filter).__name__
    if isinstance(filter, Free):
        raise TypeError("Free is no function of λ, so it needs FourierConv. Spline works here.")
    if degree is not None:
        check_count("degree", degree)
    if filter.degree is not None:
        if degree is not None and degree < filter.degree:
            raise ValueError(
                f"{name} is of degree {filter.degree}, not {degree}. Leave out 'degree'."
            )
        return filter.degree
    if degree is None:
        raise ValueError(
            f"{name} is no polynomial. Pass the 'degree' at which to approximate it, such as "
            "degree=10; filter.approximation_error(degree) tells how close that comes."
        )
    return degree


def check_channels(filter: Filter, channels: int) -> None:
    if filter.shape and filter.shape[-1] not in (1, channels):
        raise ValueError(
            f"The filter has {filter.shape[-1]} channels, but acts on {channels}. "
            f"Build it with channels={channels}, or without for a shared response."
        )
