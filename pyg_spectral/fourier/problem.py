"""What every eigensolver here is asked, and which eigenvalues count as equal."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.kernels.memory import require_memory

EQUAL = 1e-10  # eigenvalues this close, relative to the spectral bound, are one
CONVERGED = 1e-11  # the residual of a finished eigenvector, on the same scale


class Problem(NamedTuple):
    """The null space and `k` more modes, of a spectrum within `[low, high]`."""

    k: int | None
    low: float
    high: float
    ceiling: float = float("inf")  # other components already fill the quota up to here

    @property
    def bound(self) -> float:
        return max(self.high, -self.low)

    @property
    def tolerance(self) -> float:
        return EQUAL * self.bound

    def cut(self, values: Tensor) -> float:
        """The largest eigenvalue to keep, if these ascending ones are the lowest."""
        others = values[values.abs() > self.tolerance]
        cut = self.ceiling
        if self.k is not None and len(others) >= self.k:
            cut = min(cut, max(float(others[self.k - 1]), 0.0) if self.k else 0.0)
        # Follow the chain of equal eigenvalues, so that an eigenspace stays whole.
        chain = torch.cat([values.new_tensor([cut]), values[values > cut]])
        return float(chain[(chain.diff() <= self.tolerance).cumprod(0).sum()])

    def wanted(self, values: Tensor) -> int:
        return int((values <= self.cut(values)).sum())


def require_block(nodes: int, modes: int, repeated: float | None = None) -> None:
    """Refuse an iteration whose working copies of `modes` vectors cannot fit."""
    what = f"Finding {modes:,} modes of a component with {nodes:,} nodes"
    if repeated is not None:
        what += f" (the eigenvalue {repeated:.6g} at the cut repeats, and is kept whole)"
    fix = "Choose a smaller k, or a polynomial filter, which needs no basis."
    require_memory(7 * 8 * nodes * modes, what, fix)
