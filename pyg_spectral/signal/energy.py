"""How smooth a signal is on a graph, without an eigenbasis."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_spectral._torch.devices import has_float64, to_float64, working_dtype
from pyg_spectral._torch.modes import is_readable
from pyg_spectral.graph import spectrum
from pyg_spectral.graph.checks import check_options, readable
from pyg_spectral.graph.entries import sum_at
from pyg_spectral.graph.features import checked_tensor, densified
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike, on_host, prepare
from pyg_spectral.graph.symmetry import ROUNDING


def dirichlet_energy(
    x: Tensor,
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    *,
    batch: Tensor | None = None,
    normalization: str | None = "sym",
    self_loops: float | None = 1.0,
) -> Tensor:
    r"""$x^T L x$ for each column of `x`. It is differentiable in `x` and the weights.

    It stays accurate for a signal with a large offset. Under `"sym"` or `None` it is never
    negative on an undirected graph without negative weights.

    Args:
        x: The signals, as columns.
        edge_index: The graph, in any format that `normalize` takes.
        edge_weight: One weight for each edge.
        batch: The graph of each node, for one result to a graph.
        normalization: As in `normalize`.
        self_loops: As in `normalize`.

    Shapes:
        `x` `[..., nodes, channels]` gives `[..., channels]`, or with `batch`,
        `[..., graphs, channels]`. `[nodes]` gives `[]`, or `[graphs]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import dirichlet_energy
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> flat_and_rough = torch.tensor([[1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
        >>> dirichlet_energy(flat_and_rough, path, normalization=None)
        tensor([0., 8.])
    """
    check_options(normalization, self_loops)
    x = checked_tensor(x)
    if not has_float64(x.device):
        options = {"normalization": normalization, "self_loops": self_loops}
        graph, batch = on_host(edge_index, edge_weight), batch if batch is None else batch.cpu()
        return dirichlet_energy(x.cpu(), *graph, batch=batch, **options).to(x.device)  # type: ignore[arg-type]
    columns = _nodes_first(x)
    if batch is not None and batch.shape != columns.shape[:1]:
        raise ValueError(
            f"'batch' has shape {list(batch.shape)}, but 'x' has {len(columns)} nodes."
        )
    spec = Laplacian(normalization, self_loops)
    laplacian = prepare(edge_index, edge_weight, columns.size(0), spec)
    energy = _total(columns * (laplacian.product(columns.dtype) @ columns), x, batch)
    parts = spectrum.bounds(laplacian).high * _total(columns.detach().square(), x, batch)
    if not is_readable(energy) or readable(energy < ROUNDING * parts).any():
        summed = _total(_by_differences(laplacian, spec, columns.detach()), x, batch)
        energy = summed + (energy - energy.detach())  # the product's gradient does not cancel
    return energy.to(working_dtype(x.dtype))


def _by_differences(laplacian: GraphMatrix, spec: Laplacian, x: Tensor) -> Tensor:
    """Each node's part of `xᵀLx`, as squared differences along its edges, which cannot cancel."""
    (source, target), nodes = laplacian.edges.edge_index, x.size(0)
    weight, diagonal = spec.measured(laplacian.edges)
    flat = spec.degree(laplacian.edges) ** (0.5 * (spec.normalization == "sym"))  # L's null vector
    weight, diagonal = -weight * flat[source] * flat[target], diagonal * flat.square()
    # What is left where edges are one-way, or a node has none.
    rest = diagonal - (sum_at(source, weight, nodes) + sum_at(target, weight, nodes)) / 2
    rest = rest.masked_fill(rest.abs() <= ROUNDING * diagonal, 0.0)
    columns = [
        sum_at(target, weight * (z[source] - z[target]).square(), nodes) / 2 + rest * z.square()
        for z in (x.flatten(1) / flat[:, None]).unbind(1)
    ]
    return torch.stack(columns, dim=1).view(x.shape) if columns else x


def rayleigh_quotient(
    x: Tensor,
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    *,
    batch: Tensor | None = None,
    normalization: str | None = "sym",
    self_loops: float | None = 1.0,
) -> Tensor:
    r"""$x^T L x / x^T x$: the mean frequency of each column of `x`, and 0 for a zero column.

    The arguments are those of `dirichlet_energy`.

    Shapes:
        `x` `[..., nodes, channels]` gives `[..., channels]`, or with `batch`,
        `[..., graphs, channels]`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import rayleigh_quotient
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> eigenvector = torch.tensor([[1.0], [-2.0], [1.0]])
        >>> rayleigh_quotient(eigenvector, path, normalization=None)
        tensor([3.])
    """
    x = checked_tensor(x)
    wide = x if x.is_complex() else to_float64(x)
    graph = (
        (edge_index, edge_weight) if wide.device == x.device else on_host(edge_index, edge_weight)
    )
    batch = batch if batch is None else batch.to(wide.device)
    energy = dirichlet_energy(
        wide, *graph, batch=batch, normalization=normalization, self_loops=self_loops
    )
    length = _total(_nodes_first(wide).square(), x, batch)
    return (energy / length.masked_fill(length == 0, 1.0)).to(working_dtype(x.dtype)).to(x.device)


def _nodes_first(x: Tensor) -> Tensor:
    if x.is_complex():
        raise ValueError("'x' is complex. Add up the energies of x.real and x.imag.")
    x = densified(x).double()
    return x[:, None] if x.dim() == 1 else x.movedim(-2, 0)


def _total(products: Tensor, x: Tensor, batch: Tensor | None) -> Tensor:
    if x.dim() == 1:
        return products.sum() if batch is None else scatter(products[:, 0], batch)
    return products.sum(0) if batch is None else scatter(products, batch).movedim(0, -2)
