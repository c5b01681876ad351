"""Filters whose basis functions learn, beside their coefficients."""

import torch
from torch import Tensor

from pyg_spectral.filters.base import Filter, as_eigenvalues, channel_shape, check_range, formula
from pyg_spectral.filters.linear import Init, LinearFilter, spread
from pyg_spectral.graph.checks import check_count


@formula
class Cayley(LinearFilter):
    r"""The rational filter of CayleyNets, by Levie et al., 2019.

    $$g(\lambda) = c_0 + 2\,\mathrm{Re} \sum_{j=1}^{order} c_j
    \Big(\frac{h\lambda - i}{h\lambda + i}\Big)^j$$

    The `zoom` $h$ learns too, and a larger one gives more of the detail to small $\lambda$. The
    response starts as $1 / (1 + h^2 \lambda^2)$. Layers approximate it to their `tolerance`.
    The other arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` holds $c_0$, the real parts of the other $c_j$, and their imaginary parts:
        `[2 · order + 1]`, or `[2 · order + 1, channels]`. Eigenvalues `[...]` give `[...]`, or
        `[..., channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import filters
        >>> g = filters.Cayley(2, zoom=1.0)
        >>> g(torch.tensor([0.0, 1.0, 2.0])).detach()
        tensor([1.0000, 0.5000, 0.2000])
    """

    zoom: Tensor
    lives_on_interval = False

    def __init__(
        self,
        order: int,
        zoom: float = 1.0,
        *,
        channels: int | None = None,
        init: Init = None,
        learnable: bool = True,
        lambda_max: float | None = None,
    ) -> None:
        check_count("order", order, 1)
        if not zoom > 0:
            raise ValueError(f"'zoom' must be positive, but is {zoom}.")
        Filter.__init__(self, shape=channel_shape(channels), lambda_max=lambda_max)
        self.order = order
        self.register("zoom", float(zoom), learnable)
        check_range("zoom", zoom)
        self._start(2 * order + 1, init, learnable)

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        turn = 2 * (self.zoom.to(eigenvalues) * eigenvalues).atan()[..., None] - torch.pi
        angles = turn * torch.arange(1, self.order + 1, device=turn.device)
        return torch.cat([torch.ones_like(turn), 2 * angles.cos(), -2 * angles.sin()], dim=-1)

    def _default(self) -> Tensor:
        return torch.tensor([0.5, -0.25, *[0.0] * (2 * self.order - 1)])

    def _options(self) -> dict[str, object]:
        return {"order": self.order, "zoom": f"{self.zoom.item():.4g}", **super()._options()}


@formula
class Favard(LinearFilter):
    r"""FavardGNN (Guo and Wei, 2023): $g = \sum_k \theta_k P_k(1 - 2\lambda/\lambda_{max})$.

    $$s_{k+1} P_{k+1}(t) = (t - \gamma_k) P_k(t) - s_k P_{k-1}(t), \qquad P_0 = 1 / s_0$$

    Any such polynomials are orthonormal under some weight, which the `centres` $\gamma$ and the
    `scales` $s$ learn. A scale counts as at least 0.01. They start as Chebyshev's polynomials of
    the second kind. The arguments are those of `Monomial`, and `lambda_max`.

    Shapes:
        `coefficients` and `scales` are `[degree + 1]`, and `centres` is `[degree]`, each followed
        by any `channels`. Eigenvalues `[...]` give `[...]`, or `[..., channels]`.

    Examples:
        >>> from pyg_spectral import filters
        >>> g = filters.Favard(4)
        >>> {name: len(values) for name, values in g.named_parameters()}
        {'centres': 4, 'scales': 5, 'coefficients': 5}
    """

    degree: int
    centres: Tensor
    scales: Tensor

    def _start(self, count: int, init: Init, learnable: bool) -> None:
        self.register("centres", spread([0.0] * (count - 1), count - 1, self.shape), learnable)
        self.register("scales", spread([1.0, *[0.5] * (count - 1)], count, self.shape), learnable)
        super()._start(count, init, learnable)

    def forward(self, eigenvalues: Tensor) -> Tensor:
        terms = self._terms(as_eigenvalues(eigenvalues))
        return (terms * self.coefficients.to(terms).movedim(0, -1)).sum(-1)

    def _basis(self, eigenvalues: Tensor) -> Tensor:
        """At the start, all channels have the same."""
        return self._terms(eigenvalues)[..., 0, :] if self.shape else self._terms(eigenvalues)

    def _terms(self, eigenvalues: Tensor) -> Tensor:
        t = 1 - (eigenvalues[..., None] if self.shape else eigenvalues) * (2 / self._end)
        # The scales belong to t in [−1, 1], so their floor has no units.
        centres, scales = self.centres.to(t).unbind(), self.scales.to(t).clamp(min=0.01).unbind()
        terms = [torch.zeros_like(t), torch.ones_like(t) / scales[0]]
        for k, centre in enumerate(centres):
            terms.append(((t - centre) * terms[-1] - scales[k] * terms[-2]) / scales[k + 1])
        return torch.stack(terms[1:], dim=-1)
