"""Which eigenvalues count as equal, and which of them to keep."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray


class Quota(NamedTuple):
    """The null space and `k` more modes. A value's `slack` is how far off a copy of it may be."""

    k: int | None
    whole: bool = True  # with eigenspaces kept whole. If not, k + 1 modes of a component suffice
    ceiling: float = math.inf  # other components already fill the quota up to here

    def cut(self, values: ndarray, slack: ndarray) -> float:
        """How far up the quota may reach, given these eigenvalues."""
        others = (values + slack)[abs(values) > slack]
        if self.k is None or len(others) < self.k:
            return self.ceiling
        last = np.partition(others, self.k - 1)[self.k - 1] if self.k else 0.0
        return min(self.ceiling, max(float(last), 0.0))

    def wanted(self, values: ndarray, slack: ndarray) -> int:
        """How many of a component's lowest, ascending eigenvalues may be needed."""
        count = np.count_nonzero(values - slack <= self.cut(values, slack))
        if self.whole or self.k is None:
            return int(count)
        return min(int(count), self.k + 1)


def eigenspaces(values: ndarray, slack: ndarray) -> tuple[ndarray, ndarray]:
    """For ascending eigenvalues: the eigenspace of each, counted from 1, and its one value.

    Those of one eigenspace are all within each other's slack. A chain of close ones that is
    longer than that is split at its widest gaps.
    """
    lows, highs = values - slack / 2, values + slack / 2
    opens = np.ones(len(values), bool)
    opens[1:] = lows[1:] > highs[:-1]
    while True:
        (starts,) = opens.nonzero()
        low, high = np.maximum.reduceat(lows, starts), np.minimum.reduceat(highs, starts)
        (chains,) = (low > high).nonzero()
        if len(chains) == 0:
            space = opens.cumsum()
            return space, ((low + high) / 2)[space - 1]
        for start, stop in zip(
            starts[chains], np.append(starts, len(values))[chains + 1], strict=True
        ):
            opens[start + 1 + np.diff(values[start:stop]).argmax()] = True
