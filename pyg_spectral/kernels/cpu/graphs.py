"""A graph's preparation on the CPU, in compiled passes."""

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu.launch import compiled, launch, tasks_for

NORMALIZATIONS = None, "sym", "rw"


def starts_with(private: Tensor, given: Tensor) -> bool:
    """Whether one list of edges begins with another, in whatever types."""
    count = given.shape[1]
    fields = count, private.data_ptr(), private.stride(0), given.data_ptr(), *given.stride()
    loop = compiled("preparation.differs", private.dtype, given.dtype)
    return not launch(loop, tasks_for(4 * count), *fields)


def copy_edges(private: Tensor, given: Tensor) -> bool:
    """Fill `private` with the edges and then the diagonal. Return whether all nodes exist."""
    loop, count = compiled("preparation.copy", private.dtype, given.dtype), given.size(1)
    fields = private.data_ptr(), given.data_ptr(), *given.stride(), count, private.size(1) - count
    return not launch(loop, 1, *fields)


def normalized_values(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    options: tuple[str | None, float | None, bool],
    flipped: bool,
    affine: tuple[float, float],
) -> Tensor | None:
    """`normalized_entries` and an affine map of them, with the loops moved to the diagonal.

    The rows of `edge_index` are contiguous. `None` means that the weights are not valid.
    """
    (normalization, self_loops, laplacian), count = options, edge_index.size(1)
    weight = None if edge_weight is None else edge_weight.to(dtype).contiguous()
    out = edge_index.new_empty(count + num_nodes, dtype=dtype)
    sums = edge_index.new_zeros(num_nodes, 3, dtype=torch.float64)
    first = edge_index.data_ptr()
    ends = first, first + edge_index.stride(0) * edge_index.element_size()
    failed = launch(
        compiled("preparation.normalize", dtype, edge_index.dtype),
        1,
        *(ends[::-1] if flipped else ends),
        *(0 if weight is None else weight.data_ptr(), sums.data_ptr(), out.data_ptr()),
        *(count, num_nodes, NORMALIZATIONS.index(normalization), laplacian),
        numbers=(-1.0 if self_loops is None else self_loops, *affine, torch.finfo(dtype).max),
    )
    return None if failed else out
