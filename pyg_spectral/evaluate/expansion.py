"""A response as a polynomial that the recurrence can run."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type, placed, to_tensor, working_dtype
from pyg_spectral._torch.modes import constant
from pyg_spectral.evaluate.recurrence import Recurrence, clenshaw, powers, stepper
from pyg_spectral.graph.laplacians.bounds import Number


class Expansion(NamedTuple):
    """`Σ coefficients[k] · P_k(t)` with `t = scale·λ + shift`.

    Without coefficients it is the last term alone, or takes a weight for each term.
    """

    recurrence: Recurrence
    coefficients: Tensor | None = None  # [degree + 1, *filter.shape]
    scale: Number = 1.0
    shift: float = 0.0
    reach: float | None = 1.0  # how large |t| is expected to get, if there is a limit
    real: bool = False  # the spectrum has been found real, and within that reach
    converted: bool = False  # from another basis, so each errs by a share of the largest
    merges: bool = False  # takes an input for each member of its bank, and sums the results
    literal: bool = False  # PyG runs this very recurrence, so it is never widened or refused

    def as_bank(self) -> Tensor:
        """The coefficients as `[degree + 1, bank, channels]`."""
        assert self.coefficients is not None
        coefficients = self.coefficients
        while coefficients.dim() < 3:
            coefficients = coefficients.unsqueeze(1)
        return coefficients

    def response(self, eigenvalues: Tensor) -> Tensor:
        coefficients = self.coefficients
        if coefficients is None:
            coefficients = torch.eye(len(self.recurrence) + 1)[-1]
        coefficients = as_type(placed(coefficients, eigenvalues.device), eigenvalues.dtype)
        t = self.scale * eigenvalues + self.shift
        t = t.reshape((*t.shape, *[1] * (coefficients.dim() - 1)))
        rows = coefficients.unbind()
        total = clenshaw(stepper(t.mul), self.recurrence, lambda k: (rows[k], None))
        return total.expand(eigenvalues.shape + coefficients.shape[1:])


ONE_HOP = Expansion(powers(1))


def weighted_powers(shares: list[Number], like: Tensor) -> Expansion:
    """`Σ shares[k] · t^k`, run as it is written, for features `like` these."""
    dtype = working_dtype(like.dtype)
    if isinstance(shares[0], Tensor):
        numbers = torch.stack([to_tensor(share).reshape(()) for share in shares]).to(dtype)
    else:
        numbers = _on_device(tuple(shares), dtype, like.device)
    return Expansion(powers(len(shares) - 1), numbers, literal=True)


@constant
def _on_device(numbers: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copying them there at each call would wait for it."""
    return torch.tensor(numbers, dtype=dtype, device=device)
