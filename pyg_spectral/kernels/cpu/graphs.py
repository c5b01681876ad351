"""A graph's preparation on the CPU, in compiled passes."""

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import launch, tasks_for

NORMALIZATIONS = None, "sym", "rw"
GIVEN_LOOPS = "summed", "last", "added to", "replaced"
_SMALL = 1 << 14


def starts_with(private: Tensor, given: Tensor) -> bool:
    """Whether the rows of one matrix of integers begin with another's, in whatever types."""
    (rows, count), (row_stride, stride) = given.shape, given.stride()
    job = jobs.Compare(
        tasks=tasks_for(2 * rows * count),
        private=private.data_ptr(),
        private_row_stride=private.stride(0),
        given=given.data_ptr(),
        given_row_stride=row_stride,
        given_stride=stride,
        rows=rows,
        count=count,
    )
    return not launch(job, private.dtype, given.dtype)


def same_contents(private: Tensor, given: Tensor) -> bool:
    """Whether types and values are equal. On a large CPU tensor, this beats `torch.equal`."""
    if (private.dtype, private.shape, private.device) != (given.dtype, given.shape, given.device):
        return False
    plain = given.is_cpu and given.element_size() >= 4 and given.is_contiguous()
    if given.numel() < _SMALL or not (plain and private.is_contiguous()):
        return private.equal(given)
    return starts_with(*(t.detach().view(1, -1).view(torch.int32) for t in (private, given)))


def copy_edges(private: Tensor, given: Tensor, sizes: tuple[int, int]) -> bool:
    """Fill `private` with the edges and then the diagonal. Return whether all nodes exist."""
    row_stride, stride = given.stride()
    job = jobs.CopyEdges(
        tasks=1,
        private=private.data_ptr(),
        given=given.data_ptr(),
        given_row_stride=row_stride,
        given_stride=stride,
        count=given.size(1),
        sources=sizes[0],
        targets=sizes[1],
    )
    return not launch(job, private.dtype, given.dtype)


def normalized_values(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: int,
    dtype: torch.dtype,
    options: tuple[str | None, float | None, str, bool, bool],
    flipped: bool,
    affine: tuple[float, float],
) -> Tensor | None:
    """`normalized_entries` and an affine map of them, as `GraphMatrix.values` lays them out.

    The rows of `edge_index` are contiguous. `None` means that the weights are invalid or extreme.
    """
    normalization, self_loops, given_loops, laplacian, as_given = options
    count = edge_index.size(1)
    weight = None if edge_weight is None else edge_weight.to(dtype).contiguous()
    out = edge_index.new_empty(count + num_nodes, dtype=dtype)
    sums = edge_index.new_zeros(num_nodes, 3, dtype=torch.float64)
    first = edge_index.data_ptr()
    second = first + edge_index.stride(0) * edge_index.element_size()
    job = jobs.Normalize(
        tasks=1,
        source=second if flipped else first,
        target=first if flipped else second,
        weight=0 if weight is None else weight.data_ptr(),
        sums=sums.data_ptr(),
        out=out.data_ptr(),
        count=count,
        nodes=num_nodes,
        normalization=NORMALIZATIONS.index(normalization),
        laplacian=laplacian,
        as_given=as_given,
        self_loops=-1.0 if self_loops is None else self_loops,
        given_loops=GIVEN_LOOPS.index(given_loops),
        scale=affine[0],
        shift=affine[1],
        largest=torch.finfo(dtype).max,
    )
    failed = launch(job, dtype, edge_index.dtype)
    return None if failed else out[:count] if as_given else out
