"""`interpolate`: the smoothest signal that agrees with what is known."""

import torch
from torch import Tensor

from pyg_spectral._torch.devices import as_type, has_float64
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.features import checked_tensor, densified, read_features
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.prepare import GraphLike, on_host, prepare
from pyg_spectral.graph.symmetry import (
    asymmetric_nodes,
    is_not_exactly_symmetric,
    scrambled,
    symmetric_part,
)
from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.products.complex import on_columns
from pyg_spectral.solvers.conjugate_gradients import solve

_ACCURACY = 1e-5  # of the constant 1, and so relative


@torch.compiler.disable
def interpolate(
    x: Tensor, known: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
) -> Tensor:
    r"""Fill in unknown nodes: the $y$ that minimises $y^T (D - A) y$ and equals `x` where known.

    Each unknown node gets the weighted mean of its neighbours. Whatever `x` holds there is
    ignored, NaN included. A connected component without a known node gets the mean of each
    column's known values, or 0 if no node is known. The result is differentiable in `x` and the
    weights.

    Args:
        x: The signals, as columns.
        known: A Boolean mask of the nodes.
        edge_index: An undirected graph, in any format that `normalize` takes.
        edge_weight: One weight for each edge. Cotangent weights may be negative. To learn
            them, let both directions of an edge share one parameter.

    Shapes:
        `x` is `[nodes]` or `[..., nodes, channels]`, `known` is `[nodes]`, and the result is
        shaped like `x`.

    Examples:
        >>> import torch
        >>> from pyg_spectral import interpolate
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> readings = torch.tensor([1.0, torch.nan, 3.0])
        >>> interpolate(readings, ~readings.isnan(), path)
        tensor([1., 2., 3.])
    """
    x = checked_tensor(x)
    if x.dim() == 1:
        return interpolate(x[:, None], known, edge_index, edge_weight)[:, 0]
    signal = densified(read_features(x, -2)).movedim(-2, 0)
    if not has_float64(signal.device):
        return interpolate(x.cpu(), known, *on_host(edge_index, edge_weight)).to(x.device)
    known, nodes = torch.as_tensor(known, device=signal.device), signal.size(0)
    if known.dtype != torch.bool or known.shape != (nodes,):
        raise ValueError(
            f"'known' must be a Boolean mask of shape [{nodes}], but is {known.dtype} "
            f"{list(known.shape)}. torch_geometric.utils.index_to_mask makes one of indices."
        )
    laplacian = prepare(edge_index, edge_weight, nodes, Laplacian(None, None))
    if is_not_exactly_symmetric(laplacian.edges):  # conjugate gradients need exact symmetry
        if asymmetric_nodes(laplacian.edges).any():
            raise ValueError(
                "interpolate needs an undirected graph. Apply "
                "torch_geometric.transforms.ToUndirected with reduce='mean', which gives both "
                "directions one weight."
            )
        laplacian = prepare(*symmetric_part(laplacian.edges)[:3], laplacian.spec)
    matrix, reached = laplacian.product(torch.float64), _reached(laplacian.edges, known)
    free = reached & ~known
    scaling = laplacian.entries(torch.float64).diagonal.detach().reciprocal().where(free, 0.0)

    if laplacian.edges.has_negative_weight():  # this meets any direction of negative energy
        solve(matrix, scaling[:, None], scrambled(nodes, signal.device)[:, None])

    def fill(columns: Tensor) -> Tensor:
        # A constant has to come out as itself, which shows the error better than a residual.
        given = torch.nn.functional.pad(columns, (0, 1), value=1.0).where(known[:, None], 0.0)
        out = given - solve(matrix, scaling[:, None], matrix @ given)
        if not ((out[free, -1] - 1).abs() <= _ACCURACY).all() or (scaling < 0).any():
            raise ValueError(
                "Some unknown nodes hang on the known ones by weights that vanish or cancel. Raise "
                "or drop those weights, as edge_weight.clamp(min=1e-6 * edge_weight.max()) does."
            )
        return out.where(reached[:, None], given.sum(0) / known.sum().clamp(min=1))[:, :-1]

    out = on_columns(fill, as_type(signal, torch.float64).flatten(1))
    return as_type(out, signal.dtype).reshape(signal.shape).movedim(0, -2).contiguous()


def _reached(edges: Edges, known: Tensor) -> Tensor:
    """The nodes whose component has a known one."""
    index, weight = edges[:2]
    row, col = (
        (index if weight is None else index[:, weight != 0]).cpu().long().contiguous().numpy()
    )
    label = torch.from_numpy(jitted("labels.components")(row, col, len(known))[0]).to(known.device)
    return torch.zeros_like(known).index_fill_(0, label[known], True)[label]
