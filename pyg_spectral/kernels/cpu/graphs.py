"""A graph's preparation on the CPU, in compiled passes."""

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu.launch import compiled, launch, tasks_for

NORMALIZATIONS = None, "sym", "rw"
_SMALL = 1 << 14


def starts_with(private: Tensor, given: Tensor) -> bool:
    """Whether the rows of one matrix of integers begin with another's, in whatever types."""
    rows, count = given.shape
    fields = count, private.data_ptr(), private.stride(0), given.data_ptr(), *given.stride(), rows
    loop = compiled("preparation.differs", private.dtype, given.dtype)
    return not launch(loop, tasks_for(2 * rows * count), *fields)


def same_contents(private: Tensor, given: Tensor) -> bool:
    """`torch.equal`, and of one type. It reads a large CPU tensor several times as fast."""
    if (private.dtype, private.shape, private.device) != (given.dtype, given.shape, given.device):
        return False
    plain = given.is_cpu and given.element_size() >= 4 and given.is_contiguous()
    if given.numel() < _SMALL or not (plain and private.is_contiguous()):
        return private.equal(given)
    return starts_with(*(t.detach().view(1, -1).view(torch.int32) for t in (private, given)))


def copy_edges(private: Tensor, given: Tensor, sizes: tuple[int, int]) -> bool:
    """Fill `private` with the edges and then the diagonal. Return whether all nodes exist."""
    loop, count = compiled("preparation.copy", private.dtype, given.dtype), given.size(1)
    return not launch(loop, 1, private.data_ptr(), given.data_ptr(), *given.stride(), count, *sizes)


def normalized_values(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    options: tuple[str | None, float | None, bool, bool],
    flipped: bool,
    affine: tuple[float, float],
) -> Tensor | None:
    """`normalized_entries` and an affine map of them, as `GraphMatrix.values` lays them out.

    The rows of `edge_index` are contiguous. `None` means that the weights are invalid or extreme.
    """
    (normalization, self_loops, laplacian, as_given), count = options, edge_index.size(1)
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
        *(count, num_nodes, NORMALIZATIONS.index(normalization), laplacian, as_given),
        numbers=(-1.0 if self_loops is None else self_loops, *affine, torch.finfo(dtype).max),
    )
    return None if failed else out[:count] if as_given else out
