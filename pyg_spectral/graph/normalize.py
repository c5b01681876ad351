"""`normalize`: a graph's Laplacian as plain tensors."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral._torch.modes import read_mode
from pyg_spectral.graph.entries import with_diagonal
from pyg_spectral.graph.formats import sample_mark
from pyg_spectral.graph.laplacians.adjacency import Adjacency
from pyg_spectral.graph.laplacians.mass import refuse_mass
from pyg_spectral.graph.laplacians.phased import Phased, laplacian_spec
from pyg_spectral.graph.laplacians.spec import Spec
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.prepare import GraphLike, checked_edges, sampled_degrees


def normalize(
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    normalization: str | None = "sym",
    self_loops: float | None = 1.0,
    q: float | None = None,
    signed: bool = False,
    laplacian: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    r"""A graph's Laplacian, by default $I - \tilde D^{-1/2} \tilde A \tilde D^{-1/2}$.

    Degrees are summed at the receiving end, and repeated edges add up. The result is
    differentiable in the weights.

    Args:
        edge_index: The edges as `[2, edges]`, a sparse `adj_t[target, source]` or a `Graph`.
        edge_weight: One weight for each edge.
        num_nodes: The number of nodes. By default it is read from the edges.
        normalization: `"sym"`, `"rw"` for $I - D^{-1} A$, or `None` for $D - A$.
        self_loops: The weight of the loop added to each node that has none. 0 leaves
            loops alone, and `None` removes them.
        q: The charge of a magnetic Laplacian, usually from 0 to 0.25. The adjacency is then
            $(A + A^T)/2 \odot e^{2\pi i q \Theta}$ with $\Theta = (|A| - |A|^T) / (|A| + |A|^T)$,
            and degrees come from $(A + A^T)/2$.
        signed: Whether degrees sum $|A|$, so that weights may be negative.
        laplacian: `False` gives the normalised adjacency.
        flow: `"source_to_target"` or `"target_to_source"`.
        dtype: The type of the result. By default that of floating weights, or torch's.

    Shapes:
        The result is an `edge_index` `[2, entries]` and an `edge_weight` `[entries]`: the
        non-loop edges as given, then one diagonal entry for each node. With `q` the weights are
        complex, and the reversed edges come before the diagonal; entries that repeat add up.

    Examples:
        >>> import torch
        >>> from pyg_spectral import normalize
        >>> index, weight = normalize(torch.tensor([[0, 1], [1, 0]]))
        >>> index.tolist(), weight
        ([[0, 1, 0, 1], [1, 0, 0, 1]], tensor([-0.5000, -0.5000,  0.5000,  0.5000]))
    """
    spec: Spec = laplacian_spec(normalization, self_loops, q, signed)
    if not laplacian:
        spec = (
            replace(spec, laplacian=False)
            if isinstance(spec, Phased)
            else Adjacency(normalization, self_loops)
        )
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"'flow' must be 'source_to_target' or 'target_to_source', not {flow!r}.")
    reverse = flow == "target_to_source"
    edges = checked_edges(edge_index, edge_weight, num_nodes, reverse)
    if (mark := sample_mark(edge_index)) is not None:
        if num_nodes is None and not mark.renumbered:
            edges = edges._replace(num_nodes=max(edges.num_nodes, mark.nodes.size(0)))
        edges = edges._replace(
            full_degree=sampled_degrees(mark, edges, spec, reverse, None, read_mode())
        )
    dtype = result_dtype(dtype, edges.edge_weight)
    if edges.mass is not None and not spec.takes_mass:
        refuse_mass("laplacian=False")
    entries = GraphMatrix(edges, spec, reverse).entries(working_dtype(dtype))
    index, weight = with_diagonal(spec.positions(edges.edge_index), entries)
    return index.long(), weight if spec.is_complex else weight.to(dtype)


def result_dtype(dtype: torch.dtype | None, like: Tensor | None) -> torch.dtype:
    """`dtype` if given, else that of a floating tensor, else torch's default."""
    if dtype is None:
        floating = like is not None and like.is_floating_point()
        return like.dtype if like is not None and floating else torch.get_default_dtype()
    if not dtype.is_floating_point:
        raise ValueError(f"'dtype' must be a floating-point type, but is {dtype}.")
    return dtype
