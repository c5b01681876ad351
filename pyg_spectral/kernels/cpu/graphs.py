"""Copy a graph on the CPU, and compare tensors with such private copies."""

import torch
from torch import Tensor

from pyg_spectral.kernels.cpu import jobs
from pyg_spectral.kernels.cpu.launch import launch, tasks_for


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
    """Whether types and values are equal. On a CPU, this beats `torch.equal`."""
    if private.dtype != given.dtype or private.shape != given.shape:
        return False
    size, both_on_cpu = given.nbytes, private.is_cpu and given.is_cpu
    if not (
        both_on_cpu and given.itemsize >= 4 and given.is_contiguous() and private.is_contiguous()
    ):
        return private.device == given.device and private.equal(given)
    job = jobs.Compare(
        tasks=tasks_for(size // 2),
        private=private.data_ptr(),
        private_row_stride=0,
        given=given.data_ptr(),
        given_row_stride=0,
        given_stride=1,
        rows=1,
        count=size // 4,
    )
    return not launch(job, torch.int32, torch.int32)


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
