"""Pictures of a signal on the nodes of a graph or mesh."""

from inspect import signature
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_spectral._torch.devices import to_tensor
from pyg_spectral.filters import Filter
from pyg_spectral.filters.base import bank_shape
from pyg_spectral.fourier.basis import Eigenbasis
from pyg_spectral.graph.prepare import GraphLike, checked_edges
from pyg_spectral.nn import FilterProp, FourierConv
from pyg_spectral.nn.base.layer import SpectralLayer
from pyg_spectral.plot.axes import axes_or_new
from pyg_spectral.plot.responses import response_of


@torch.no_grad()
def signal(
    x: Tensor,
    edge_index: GraphLike | None = None,
    *,
    pos: Tensor | None = None,
    face: Tensor | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One value for each node, drawn on a graph or a mesh. Of a complex one it draws the size.

    On a graph, nodes where it is exactly zero are hollow.

    Args:
        x: `[nodes]`.
        edge_index: The graph, in any format that `normalize` takes.
        pos: `[nodes, 2]`. By default, the graph's two smoothest modes, which suit a
            connected graph.
        face: A mesh's triangles, `[3, triangles]`, to draw in place of the edges. With `pos` of
            `[nodes, 3]`, the mesh is seen along its last axis, from above.
        ax: The axes to draw into.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import plot
        >>> data = KarateClub()[0]
        >>> plot.signal(data.y, data.edge_index).figure.savefig("labels.png")
    """
    x = to_tensor(x)
    if x.numel() != len(x):
        raise ValueError(f"'x' has shape {list(x.shape)}. Pass one column, such as x[:, 0].")
    x = (x.abs() if x.is_complex() else x).flatten().cpu().double()
    if face is not None and pos is not None:
        return _on_mesh(x, to_tensor(pos).cpu(), to_tensor(face).cpu(), axes_or_new(ax))
    if edge_index is None or face is not None:
        raise ValueError("Pass a graph's 'edge_index', or both 'pos' and 'face' of a mesh.")
    index = checked_edges(edge_index, None, len(x)).edge_index.cpu()
    if pos is None:
        basis = Eigenbasis.from_graph(torch.cat([index, index.flip(0)], 1), num_nodes=len(x), k=2)
        pos = torch.cat([basis.vectors[:, basis.rank > 0], torch.zeros(len(x), 2)], dim=1)
    xy = to_tensor(pos)[:, :2].cpu()
    ax, size, top = axes_or_new(ax), min(60.0, max(2.0, 6000 / len(x))), float(x.abs().max()) or 1.0
    ax.add_collection(
        LineCollection(list(xy[index.T].numpy()), colors="0.85", linewidths=0.5, zorder=1)
    )
    ax.scatter(
        xy[x == 0, 0],
        xy[x == 0, 1],
        s=size / 4,
        facecolors="white",
        edgecolors="0.8",
        linewidths=0.4,
    )
    dots = ax.scatter(
        xy[x != 0, 0], xy[x != 0, 1], s=size, c=x[x != 0], cmap="coolwarm", vmin=-top, vmax=top
    )
    ax.margins(max(0.05, 1 / (len(x) + 2)))  # so that large dots are not cut off
    return _framed(ax, dots)


def _on_mesh(x: Tensor, pos: Tensor, face: Tensor, ax: Axes) -> Axes:
    if face.shape[:-1] != (3,) or len(pos) != len(x):
        raise ValueError(f"A mesh needs 'face' of [3, triangles], and 'pos' for {len(x)} nodes.")
    nearest_last = face[:, pos[face, -1].sum(0).argsort()].T
    top = float(x.nan_to_num().abs().max()) or 1.0
    scale = (
        {"cmap": "viridis"}
        if not (x < 0).any()
        else {"cmap": "coolwarm", "vmin": -top, "vmax": top}
    )
    return _framed(
        ax, ax.tripcolor(pos[:, 0], pos[:, 1], nearest_last, x, shading="gouraud", **scale)
    )


def _framed(ax: Axes, colours: Any) -> Axes:
    ax.figure.colorbar(colours, ax=ax, shrink=0.7)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def eigenvector(
    basis: Eigenbasis,
    mode: int,
    edge_index: GraphLike | None = None,
    *,
    pos: Tensor | None = None,
    face: Tensor | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The eigenvector of `basis.values[mode]`, drawn as by `signal`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import Eigenbasis, plot
        >>> edge_index = KarateClub()[0].edge_index
        >>> basis = Eigenbasis.from_graph(edge_index)
        >>> plot.eigenvector(basis, 1, edge_index).figure.savefig("mode.png")
    """
    unit = torch.zeros_like(basis.values)
    unit[mode] = 1
    ax = signal(basis.igft(unit), edge_index, pos=pos, face=face, ax=ax)
    ax.set_title(f"λ = {basis.values[mode]:.3g}")
    return ax


@torch.no_grad()
def impulse_response(
    source: Filter | MessagePassing,
    node: int,
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    *,
    basis: Eigenbasis | None = None,
    degree: int | None = None,
    channel: int = 0,
    pos: Tensor | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""$g(L) e_i$: where a filter or a layer spreads an impulse, drawn as by `signal`.

    Args:
        source: A filter, or a layer, which gets the impulse in every input channel.
        node: Where the impulse is.
        edge_index: The graph, in any format that `normalize` takes.
        edge_weight: One weight for each edge.
        basis: Evaluates a filter exactly, in this basis. `Free` and `FourierConv` need it.
        degree: As in `FilterProp`, for a filter without `basis`.
        channel: The output column to draw.
        pos: As in `signal`.
        ax: The axes to draw into.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral import filters, plot
        >>> edge_index = KarateClub()[0].edge_index
        >>> plot.impulse_response(filters.Heat(2.0), 0, edge_index).figure.savefig("spread.png")
    """
    if not isinstance(source, Filter | SpectralLayer):
        raise TypeError(f"{type(source).__name__} is no filter or layer. Pass one of its layers.")
    known = len(pos) if pos is not None else basis.num_nodes if basis is not None else None
    edges = checked_edges(edge_index, edge_weight, known)
    like = next(source.parameters(), torch.empty(0, device=edges.edge_index.device))
    impulse = like.new_zeros(edges.num_nodes, 1)
    impulse[node] = 1
    if isinstance(source, Filter) and basis is not None:
        gains = response_of(source, basis)[1]
        out = basis.igft(gains * basis.gft(impulse))
    else:
        layer: Any = FilterProp(source, degree=degree) if isinstance(source, Filter) else source
        graph = basis if isinstance(layer, FourierConv) else edge_index
        weights = {} if graph is basis or edge_weight is None else {"edge_weight": edge_weight}
        impulse, inputs = (
            impulse.expand(-1, _input_width(layer)),
            signature(layer.forward).parameters,
        )
        out, rest = (
            layer(*[x] * (1 + ("x_0" in inputs)), graph, **weights) for x in (impulse, 0 * impulse)
        )
        out = out - rest  # without the bias
    return signal(out[:, channel], edge_index, pos=pos, ax=ax)


def _input_width(layer: Any) -> int:
    if isinstance(layer, FilterProp):
        return bank_shape(layer.filter)[1]
    for part in layer.modules():
        for name in ("in_channels", "in_features", "channels"):
            if isinstance(width := getattr(part, name, None), int) and width > 0:
                return width
    return 1
