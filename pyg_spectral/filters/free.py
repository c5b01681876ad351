"""v1's filter: one free number for each eigenvalue."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral.filters.base import Filter, as_real, channel_shape
from pyg_spectral.filters.linear import Init, low_pass, spread
from pyg_spectral.fourier.basis import Eigenbasis, ModeGraph
from pyg_spectral.graph.checks import check_count


class Free(Filter):
    r"""The free filter of Bruna et al., 2014: $g(\lambda_i) = \theta_i$. For `FourierConv` only.

    `theta[0]` serves the null space, and `theta[i]` each graph's i-th mode beyond it.
    Modes of one eigenspace get the mean of their θ, since a solver may rotate them at will.
    Eigenspaces wholly beyond rank `k` are filtered to zero.

    Args:
        k: The number of modes beyond the null space.
        channels: Gives each output channel a θ of its own.
        init: `k + 1` values, or a response to sample at even steps over [0, 2].
        learnable: Whether `theta` is a parameter or a buffer.

    Shapes:
        `theta` is `[k + 1]`, or `[k + 1, channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import Eigenbasis, filters
        >>> basis = Eigenbasis.from_graph(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]))
        >>> filters.Free(1, init=[1.0, 0.5]).gains(basis.rank, basis.space).detach()
        tensor([1.0000, 0.5000, 0.0000])
    """

    theta: Tensor

    def __init__(
        self, k: int, *, channels: int | None = None, init: Init = None, learnable: bool = True
    ) -> None:
        super().__init__(shape=channel_shape(channels))
        check_count("k", k)
        self.k = k
        values = _sample(init, torch.linspace(0, 2, k + 1, dtype=torch.float64, device="cpu"))
        self.register("theta", spread(values, k + 1, self.shape), learnable)

    @classmethod
    def like(
        cls,
        basis: Eigenbasis,
        *,
        channels: int | None = None,
        init: Init = None,
        learnable: bool = True,
    ) -> "Free":
        """A filter with a θ for every rank in `basis`, started from its eigenvalues.

        The default start is `1 / (1 + 4λ)`, which suits a spectrum in [0, 2]. For a mesh or
        under `normalization=None`, give `init` a response in the units of that spectrum.
        """
        k = int(basis.rank.max()) if basis.num_modes else 0
        by_rank = scatter(basis.values.cpu().double(), basis.rank.cpu(), 0, k + 1, reduce="mean")
        free = cls(k, channels=channels, init=_sample(init, by_rank), learnable=learnable)
        return free.to(basis.values)

    def forward(self, eigenvalues: Tensor) -> Tensor:
        raise TypeError(
            "Free has a value for each mode of a basis, and is no function of λ. "
            "Call gains(basis.rank, basis.space), or use Spline."
        )

    def gains(self, rank: Tensor, space: Tensor) -> Tensor:
        """The factor of each mode, `[modes, *shape]`, from a basis's `rank` and `space`."""
        theta = self.theta.to(working_dtype(self.theta.dtype))
        present = (rank <= self.k).to(theta.dtype).view(-1, *[1] * len(self.shape))
        own = theta.index_select(0, rank.clamp(max=self.k)) * present
        places = space.view(present.shape).expand_as(own)
        total, count = (
            torch.zeros_like(own).scatter_add(0, places, part)
            for part in (own, present.expand_as(own))
        )
        return (total / count.clamp(min=1)).index_select(0, space)

    def _at_modes(self, basis: Eigenbasis | ModeGraph) -> Tensor:
        return self.gains(basis.rank, basis.space)

    def _options(self) -> dict[str, object]:
        return {"k": self.k, **super()._options()}


def _sample(init: Init, eigenvalues: Tensor) -> Tensor:
    init = low_pass if init is None else init
    return as_real(init(eigenvalues) if callable(init) else init, "init")
