"""The lowest degree at which a response's Chebyshev series is within a tolerance."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.fft import dct

MOST_DEGREE = 4096
FIRST_SAMPLES = 8192  # enough to notice a narrow peak. Later searches need only follow it.
_SAMPLES_A_DEGREE = 8


def lowest_degree(
    sample: Callable[[np.ndarray], np.ndarray], tolerance: float, count: int
) -> tuple[int | None, int]:
    """That degree, or `None` above `MOST_DEGREE`, and the `count` to start from next time.

    `sample` maps points of [0, 1] to `[points, responses]`. Each response has its own peak.
    """
    while count <= MOST_DEGREE * _SAMPLES_A_DEGREE:
        angles = (np.arange(count) + 0.5) * (np.pi / count)
        # A response such as sin(λ)/λ is smooth, but undefined at the very end.
        values = sample(np.append((np.cos(angles) + 1) / 2, [1 - 1e-15, 1e-15])).T
        values = values / abs(values).max(1, keepdims=True).clip(min=1e-300)
        degree = _search(values[:, :count], values[:, count:], tolerance)
        if degree is not None:
            return degree, max(512, 1 << (_SAMPLES_A_DEGREE * degree).bit_length())
        count *= 2
    return None, FIRST_SAMPLES


def _search(inside: np.ndarray, ends: np.ndarray, tolerance: float) -> int | None:
    count = inside.shape[1]
    most, series = count // _SAMPLES_A_DEGREE, dct(inside, 2) / count
    series[:, 0] /= 2
    head = series[:, : most + 1]
    sums = np.stack([head, head * (-1) ** np.arange(most + 1)], axis=1).cumsum(2)
    at_ends = abs(sums - ends[..., None]).max((0, 1))

    def is_close(degree: int) -> bool:
        tail = series[:, degree + 1 :]
        if at_ends[degree] > tolerance or abs(tail).sum(1).max() <= tolerance:
            return bool(at_ends[degree] <= tolerance)
        return bool(abs(dct(np.pad(tail, ((0, 0), (degree + 1, 0))), 3)).max() <= 2 * tolerance)

    # The error of a response that only falls, as most do, is largest at an end.
    candidates = np.flatnonzero(at_ends <= tolerance)
    if len(candidates) and is_close(candidates[0]):
        return int(candidates[0])
    if not (len(candidates) and is_close(candidates[-1])):
        return None
    return int(candidates[bisect_left(candidates, True, 1, len(candidates) - 1, key=is_close)])
