"""Several responses of one signal, for the price of one recurrence."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.devices import to_float64
from pyg_spectral.evaluate.expansion import Expansion
from pyg_spectral.filters.base import Filter, as_eigenvalues, bank_shape, bank_size, formula
from pyg_spectral.filters.free import Free
from pyg_spectral.filters.projection import padded
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.laplacians.bounds import Number


@formula
class Bank(Filter):
    r"""$[g_1(L) x, \dots, g_B(L) x]$, concatenated along the channels, bank-major.

    Args:
        filters: The members. They may be of different kinds, and banks themselves.
        lambda_max: As in `Filter`. By default, the members' common value.

    Shapes:
        Eigenvalues `[...]` give `[..., bank, channels]`, with one channel unless a member has
        more.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> bank = filters.Bank([filters.BandPass(high=1.0), filters.BandPass(low=1.0)])
        >>> bank(torch.tensor([0.5, 1.5])).flatten(1)
        tensor([[1., 0.],
                [0., 1.]])
    """

    def __init__(self, filters: Iterable[Filter], *, lambda_max: float | None = None) -> None:
        members = list(filters)
        if not members or any(not isinstance(f, Filter) or isinstance(f, Free) for f in members):
            raise TypeError(
                "A Bank needs one or more filters that are functions of λ, which Free is not. "
                "Wrap a plain callable in filters.Function."
            )
        channels = {f.shape[-1] for f in members if f.shape} - {1}
        if len(channels) > 1:
            raise ValueError(
                f"A Bank's members have {sorted(channels)} channels. Choose one count."
            )
        ends = {lambda_max, *(f.lambda_max for f in members)} - {None}
        if len(ends | {f._end for f in members if f.lives_on_interval}) > 1:
            raise ValueError(
                "A Bank's members lie on different intervals. Give all one lambda_max."
            )
        degrees = [f.degree for f in members if f.degree is not None]
        super().__init__(
            shape=(sum(map(bank_size, members)), channels.pop() if channels else 1),
            degree=max(degrees) if len(degrees) == len(members) else None,
            lambda_max=ends.pop() if ends else None,
        )
        self.lives_on_interval = any(f.lives_on_interval for f in members)
        self.needs_interval = any(f.needs_interval for f in members)
        self.jumps = any(f.jumps for f in members)
        self.filters: Any = torch.nn.ModuleList(members)

    def forward(self, eigenvalues: Tensor) -> Tensor:
        eigenvalues = as_eigenvalues(eigenvalues)
        return self._join([member(eigenvalues) for member in self.filters])

    def expansion(
        self, degree: int, end: Number | None = None, device: torch.device | None = None
    ) -> Expansion:
        """In the members' own basis if they share one, and in Chebyshev's otherwise."""
        if self.degree is None or degree < self.degree or isinstance(end, Tensor):
            return super().expansion(degree, end, device)
        parts = [
            member.expansion(member.degree, end or self._end, device) for member in self.filters
        ]
        longest = next(part for part in parts if len(part.recurrence) == self.degree)
        for part in parts:
            same = part.recurrence == longest.recurrence[: len(part.recurrence)]
            if not same or (part.scale, part.shift) != (longest.scale, longest.shift):
                # A member without an interval may be of any size on this one.
                reach = 1.0 if all(member.needs_interval for member in self.filters) else None
                return super().expansion(degree, end, device)._replace(reach=reach)
        joined = self._join([padded(to_float64(part.coefficients), self.degree) for part in parts])
        converted = any(part.converted for part in parts)
        return longest._replace(coefficients=joined, converted=converted)

    def _members(self) -> list[Filter]:
        return list(self.filters)

    def _polynomials(self) -> list[Filter]:
        return [part for member in self.filters for part in member._polynomials()]

    def _chebyshev(self, degree: int, end: Number, device: torch.device | None) -> Tensor:
        return self._join([member._chebyshev(degree, end, device) for member in self.filters])

    def _join(self, parts: list[Tensor]) -> Tensor:
        joined = []
        for member, part in zip(self.filters, parts, strict=True):
            leading = part.shape[: part.dim() - len(member.shape)]
            part = part.reshape(*leading, *bank_shape(member))
            joined.append(part.expand(*part.shape[:-1], self.shape[1]))
        return torch.cat(joined, dim=-2)


@formula
class Wavelets(Filter):
    r"""A tight frame of Meyer's kind: a low-pass and `scales` bands, with $\sum_b g_b^2 = 1$.

    $$g_b = \sin\phi_b \cos\phi_{b+1}, \qquad \phi_b = \frac{\pi}{2} (3 u_b^2 - 2 u_b^3)$$

    Here $u_b = 2^{scales + 1 - b} \lambda / \lambda_{max} - 1$, clipped to [0, 1], except that
    $u_0 = 1$. So each band is an octave above the last, and the top one peaks at
    $\lambda_{max}$. The outputs keep a signal's energy, and `FilterProp.synthesize` restores it.

    Args:
        scales: The number of bands. The bank has `scales + 1` members.
        lambda_max: As in `Filter`.

    Shapes:
        Eigenvalues `[...]` give `[..., scales + 1, 1]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> gains = filters.Wavelets(scales=3)(torch.tensor([0.1, 0.7, 1.3]))
        >>> torch.allclose(gains.square().flatten(1).sum(1), torch.ones(3))
        True
    """

    lives_on_interval = True

    def __init__(self, scales: int = 3, *, lambda_max: float | None = None) -> None:
        check_count("scales", scales, 1)
        super().__init__(shape=(scales + 1, 1), lambda_max=lambda_max)
        self.scales = scales

    def forward(self, eigenvalues: Tensor) -> Tensor:
        eigenvalues = as_eigenvalues(eigenvalues)[..., None]
        octaves = torch.arange(-self.scales, 0, dtype=eigenvalues.dtype, device=eigenvalues.device)
        # Over each octave, one band hands over to the next as a cosine does to a sine.
        u = (eigenvalues / (self._end * 2**octaves) - 1).clamp(0, 1)
        angle = u * u * (3 - 2 * u) * (math.pi / 2)
        one = torch.ones_like(eigenvalues)
        rise, fall = torch.cat([one, angle.sin()], -1), torch.cat([angle.cos(), one], -1)
        return (rise * fall)[..., None]

    def _options(self) -> dict[str, object]:
        return {"scales": self.scales, "lambda_max": self.lambda_max}
