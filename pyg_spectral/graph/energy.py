"""How smooth a signal is on a graph, without an eigenbasis."""

from torch import Tensor
from torch_geometric.utils import scatter

from pyg_spectral.graph.checks import check_options
from pyg_spectral.graph.normalization import Recipe, working_dtype
from pyg_spectral.graph.prepare import GraphLike, prepare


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
    """
    check_options(normalization, self_loops)
    columns = _nodes_first(x)
    if batch is not None and batch.shape != columns.shape[:1]:
        raise ValueError(
            f"'batch' has shape {list(batch.shape)}, but 'x' has {len(columns)} nodes."
        )
    recipe = Recipe(normalization, self_loops)
    laplacian = prepare(edge_index, edge_weight, columns.size(0), columns.dtype, recipe)
    return _total(columns * (laplacian @ columns), x, batch)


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
    """
    energy = dirichlet_energy(
        x, edge_index, edge_weight, batch=batch, normalization=normalization, self_loops=self_loops
    )
    length = _total(_nodes_first(x).square(), x, batch)
    return energy / length.masked_fill(length == 0, 1.0)


def _nodes_first(x: Tensor) -> Tensor:
    x = x.to_dense().to(working_dtype(x.dtype))
    return x[:, None] if x.dim() == 1 else x.movedim(-2, 0)


def _total(products: Tensor, x: Tensor, batch: Tensor | None) -> Tensor:
    if x.dim() == 1:
        return products.sum() if batch is None else scatter(products[:, 0], batch)
    return products.sum(0) if batch is None else scatter(products, batch).movedim(0, -2)
