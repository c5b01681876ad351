"""Cheap bounds of a spectrum."""

from typing import NamedTuple

import torch
from torch import Tensor

Number = float | Tensor  # a tensor where its value may not be known yet


class Bounds(NamedTuple):
    """The eigenvalues lie in the disc whose diameter is `[low, high]`."""

    low: Number
    high: Number
    diagonal: Number  # the largest diagonal entry. A real spectrum ends no lower than this.


def highest(values: Tensor) -> Tensor:
    """The largest value, and at least 0."""
    return torch.nn.functional.pad(values, (0, 1)).max()


def gershgorin(diagonal: Tensor, radii: Tensor) -> Bounds:
    """Each eigenvalue lies within a row's radius, the sum of its other sizes, of its diagonal."""
    return Bounds(-highest(radii - diagonal), highest(diagonal + radii), highest(diagonal))
