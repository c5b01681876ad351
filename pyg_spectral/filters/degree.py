"""The lowest degree at which a response's Chebyshev series is within a tolerance."""

from bisect import bisect_left

import numpy as np
from scipy.fft import dct

MOST_DEGREE = 4096
FIRST_SAMPLES = 8192  # enough to notice a narrow peak. Later searches need only follow it.
_SAMPLES_A_DEGREE = 8


def samples_for(degree: int) -> int:
    return max(512, 1 << (_SAMPLES_A_DEGREE * degree - 1).bit_length())


def lowest_degree(samples: np.ndarray, tolerance: float) -> int | None:
    """`None` if there are too few `[points, responses]` to show it. Each has its own peak.

    The points are the interval's two ends, between which lie its Chebyshev nodes.
    """
    values = samples.T / abs(samples).max(0).clip(min=1e-300)[:, None]
    inside, ends = values[:, -2:0:-1], values[:, [-1, 0]]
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
