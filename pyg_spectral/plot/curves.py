"""Pictures over λ: a filter's response, and a signal's spectrum."""

from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor

from pyg_spectral._torch.devices import as_type, to_tensor
from pyg_spectral._torch.modules import COMPILED_PREFIX
from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import bank_size
from pyg_spectral.fourier.basis import Eigenbasis
from pyg_spectral.graph.prepare import GraphLike
from pyg_spectral.nn import APPNP, ChebConv, FourierConv, GCNConv, LGConv, TermProp
from pyg_spectral.nn.base.filter_layer import FilterLayer
from pyg_spectral.nn.base.smoothing_layer import SmoothingLayer
from pyg_spectral.plot.axes import axes_or_new
from pyg_spectral.plot.responses import response_of

_CURVES = (
    Filter,
    FilterLayer,
    FourierConv,
    TermProp,
    GCNConv,
    ChebConv,
    APPNP,
    LGConv,
    SmoothingLayer,
)


@torch.no_grad()
def response(
    source: torch.nn.Module,
    *,
    basis: Eigenbasis | None = None,
    lambda_max: float | None = None,
    edge_index: GraphLike | None = None,
    edge_weight: Tensor | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""The response of a filter, of a layer, or of each spectral layer within a model.

    A layer shows the polynomial that it evaluates, without its weight matrix. `GCNConv`
    shows $1 - \lambda$. `ChebConv` has no response apart from its weights, so it shows
    each output channel's gain, the length of that row of $\sum_k T_k W_k$. A layer that is
    no function of a Laplacian, such as `GCNConv(normalize=False)`, is an error. The imaginary
    part of a complex response is dashed.

    The axis covers the spectrum, which for a normalised Laplacian ends at 2. With
    `normalization=None` the end has to come from the filter, or from one of the next three.

    Args:
        source: What to draw.
        basis: Draw at these eigenvalues, as points. `Free` needs it.
        lambda_max: The end of the axis, and the value that a `ChebConv` is called with.
        edge_index: Draw what the layer computes on this graph, up to a bound of its spectrum.
        edge_weight: That graph's weights.
        label: The entry in the legend.
        ax: The axes to draw into.

    Examples:
        >>> from pyg_spectral import filters, plot
        >>> plot.response(filters.Heat(2.0)).figure.savefig("heat.png")
    """
    parts = [(label, source)]
    if not isinstance(source, _CURVES):
        layers = [(path, m) for path, m in source.named_modules() if isinstance(m, _CURVES[1:])]
        parts = [(_legend_entry(label, path, layer), layer) for path, layer in layers]
    if not parts:
        raise TypeError(
            f"{type(source).__name__} holds no filter, and no layer of pyg_spectral's with one "
            "response. For PyG's GCNConv, ChebConv, APPNP, SGConv, SSGConv and LGConv, call "
            "pyg_spectral.convert first. For other layers, draw an impulse_response."
        )
    ax = axes_or_new(ax)
    for name, part in parts:
        filter = part if isinstance(part, Filter) else getattr(part, "filter", None)
        points, curves = response_of(part, basis, lambda_max, edge_index, edge_weight)
        style: dict[str, Any] = (
            {} if basis is None else {"linestyle": "", "marker": ".", "markersize": 3}
        )
        # A bank's members differ in colour, and the channels of one member share it.
        members = 1 if filter is None else bank_size(filter)
        for number, member in enumerate(curves.cpu().chunk(members, dim=1)):
            style |= {"color": None, "alpha": max(member.size(1) ** -0.25, 0.2)}
            for channel, curve in enumerate(member.T):
                (line,) = ax.plot(points.cpu(), curve.real, **style)
                line.set_label(name if name and number == channel == 0 else "_")
                style["color"] = line.get_color()
                if curve.is_complex():
                    ax.plot(points.cpu(), curve.imag, **style)[0].set_linestyle("--")
    ax.set(
        xlabel="eigenvalue λ", ylabel="gain" if isinstance(source, ChebConv) else "response g(λ)"
    )
    if ax.get_legend_handles_labels()[1]:
        ax.legend()
    return ax


def _legend_entry(label: str | None, path: str, layer: torch.nn.Module) -> str:
    # torch.compile adds a prefix, and matplotlib hides what starts with an underscore.
    name = path.replace(COMPILED_PREFIX, "").lstrip("_")
    return " ".join(filter(None, [label, name, "(gain)" if isinstance(layer, ChebConv) else None]))


@torch.no_grad()
def spectrum(x: Tensor, basis: Eigenbasis, *, ax: Axes | None = None) -> Axes:
    r"""$\|U_\lambda^T x\|$, the length of a signal's part in each eigenspace.

    No solver's choice of signs or rotations affects it.

    Args:
        x: `[nodes]`, or `[nodes, channels]` for the length over all channels.
        basis: The graph's basis.
        ax: The axes to draw into.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import Eigenbasis, plot
        >>> data = KarateClub()[0]
        >>> basis = Eigenbasis.from_graph(data.edge_index)
        >>> plot.spectrum(data.y.float(), basis).figure.savefig("spectrum.png")
    """
    columns = to_tensor(x).to_dense().reshape(len(x), -1).to(basis.values.device)
    squares = basis.gft(as_type(columns, basis.values.dtype)).abs().square().sum(1)
    lengths = torch.zeros_like(squares).index_add_(0, basis.space, squares).sqrt()
    ax = axes_or_new(ax)
    ax.stem(basis.values.cpu(), lengths[basis.space].cpu(), markerfmt=".", basefmt=" ")
    ax.set(xlabel="eigenvalue λ", ylabel="amplitude", ylim=(0, None))
    return ax
