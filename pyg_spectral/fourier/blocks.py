"""The block-diagonal matrix of eigenvectors, in memory proportional to its blocks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._torch.handles import to_handle
from pyg_spectral._torch.modes import Mode, without_autocast
from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.kernels.layout import index_dtype
from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.kernels.update import Update
from pyg_spectral.products.sparse import Product

_DENSE_ENTRIES = 1 << 14  # a smaller block does not repay a matrix product of its own


class _InAnyType(NamedTuple):
    """What a product's handle owns."""

    pattern: Pattern
    values: Tensor
    made: dict[torch.dtype, Matrix]

    def matrix(self, dtype: torch.dtype) -> Matrix:
        if dtype not in self.made:
            self.made[dtype] = Matrix(self.pattern, self.values.to(dtype))
        return self.made[dtype]


class Blocks:
    """`U`: large blocks as dense matrices, and all small ones as one sparse matrix."""

    def __init__(
        self, vectors: Tensor, node_block: np.ndarray, mode_block: np.ndarray, count: int
    ) -> None:
        self.shape, device = (len(node_block), len(mode_block)), vectors.device
        heights, widths = (np.bincount(b, minlength=count) for b in (node_block, mode_block))
        nodes, modes = node_block.argsort(kind="stable"), mode_block.argsort(kind="stable")
        sizes = heights * widths
        large, ends = sizes >= _DENSE_ENTRIES, sizes.cumsum()
        self.dense, rest, done = [], [], 0
        for end, height, width in zip(ends[large], heights[large], widths[large], strict=True):
            rest.append(vectors[done : end - height * width])
            self.dense.append(vectors[end - height * width : end].view(height, width))
            done = end
        self.dense_nodes = torch.from_numpy(nodes[large.repeat(heights)]).to(device)
        self.dense_modes = torch.from_numpy(modes[large.repeat(widths)]).to(device)

        self.rest_values = torch.cat([*rest, vectors[done:]])
        entries = len(self.rest_values)
        index = torch.empty(
            2, entries, dtype=index_dtype(max(entries, *self.shape) + 1), device="cpu"
        )
        jitted("labels.block_entries")(nodes, modes, heights, widths, large, index.numpy())
        pattern = Pattern(index.to(device), self.shape)
        self.rest_index = pattern.index
        self.rest = to_handle(_InAnyType(pattern, self.rest_values, {}))

    def multiply(self, x: Tensor, transposed: bool, mode: Mode) -> Tensor:
        """`U x` or `Uᵀ x`, for `x` of shape `[modes or nodes, columns]`."""
        flip = -1 if transposed else 1
        (rows, columns), blocks = self.shape[::flip], [b.T if transposed else b for b in self.dense]
        if blocks and blocks[0].shape == (rows, columns):
            return _dense_product(blocks[0], x)
        if mode.plain_ops:
            col, row = self.rest_index.long().unbind()[::flip]
            products = self.rest_values.to(x.dtype)[:, None] * x.index_select(0, col)
            out = x.new_zeros(rows, x.size(1)).scatter_add(
                0, row[:, None].expand_as(products), products
            )
        else:
            out = Product(self.rest, (rows, columns), transposed).step(x, Update(), mode)
        if blocks:
            row, col = (self.dense_nodes, self.dense_modes)[::flip]
            pieces = x.index_select(0, col).split([block.size(1) for block in blocks])
            parts = [_dense_product(b, piece) for b, piece in zip(blocks, pieces, strict=True)]
            out = out.index_copy(0, row, torch.cat(parts))
        return out

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """The node, mode and value of every entry within a block."""
        nodes, modes, top, left = [], [], 0, 0
        for block in self.dense:
            height, width = block.shape
            nodes.append(self.dense_nodes[top : top + height].repeat_interleave(width))
            modes.append(self.dense_modes[left : left + width].repeat(height))
            top, left = top + height, left + width
        mode, node = self.rest_index.long()
        values = [*(block.flatten() for block in self.dense), self.rest_values]
        return torch.cat([*nodes, node]), torch.cat([*modes, mode]), torch.cat(values)


def _dense_product(block: Tensor, x: Tensor) -> Tensor:
    width, block = x.size(1), block.to(x.dtype)
    with without_autocast(x):
        if x.is_cpu and 1 < width < 16:  # MKL takes up to ten times as long for so few
            return (block @ torch.nn.functional.pad(x, (0, 16 - width)))[:, :width]
        return block @ x
