"""The block-diagonal matrix of eigenvectors, in memory proportional to its blocks."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import cumsum

from pyg_spectral.kernels.matrix import Matrix, Pattern
from pyg_spectral.operators.handles import to_handle
from pyg_spectral.operators.modes import needs_plain_ops
from pyg_spectral.operators.product import Product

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
    """`U`: large blocks as dense matrices, and all small ones as one sparse matrix.

    Rows and columns are held in an order that puts the large blocks first.
    """

    def __init__(self, vectors: Tensor, node_block: Tensor, mode_block: Tensor, count: int) -> None:
        heights = torch.bincount(node_block, minlength=count)
        widths = torch.bincount(mode_block, minlength=count)
        sizes = heights * widths
        starts, small = cumsum(sizes)[:-1], sizes < _DENSE_ENTRIES
        self.node_order = (node_block + count * small[node_block]).argsort(stable=True)
        self.mode_order = (mode_block + count * small[mode_block]).argsort(stable=True)
        self.node_place, self.mode_place = self.node_order.argsort(), self.mode_order.argsort()

        large = torch.stack([starts, heights, widths], dim=1)[~small].tolist()
        self.dense = [vectors[start : start + h * w].view(h, w) for start, h, w in large]

        starts, heights, widths, sizes = starts[small], heights[small], widths[small], sizes[small]
        block = torch.repeat_interleave(sizes)
        within = torch.arange(len(block), device=block.device) - cumsum(sizes)[block]
        width = widths[block]
        row = within // width
        self.rest_values = vectors[starts[block] + within]
        index = cumsum(widths)[block] + within - row * width, cumsum(heights)[block] + row
        pattern = Pattern(torch.stack(index), (int(heights.sum()), int(widths.sum())))
        self.rest_col, self.rest_row = pattern.index
        self.rest = to_handle(_InAnyType(pattern, self.rest_values, {}))

    def multiply(self, x: Tensor, transposed: bool) -> Tensor:
        """`U x` or `Uᵀ x`, for `x` of shape `[modes or nodes, columns]`."""
        order, place = self.mode_order, self.node_place
        if transposed:
            order, place = self.node_order, self.mode_place
        x, parts, rows = x.index_select(0, order), [], place.size(0)
        blocks = [block.T if transposed else block for block in self.dense]
        widths = [block.size(1) for block in blocks]
        *pieces, x = x.split([*widths, x.size(0) - sum(widths)])
        with torch.autocast(x.device.type, enabled=False):
            for block, piece in zip(blocks, pieces, strict=True):
                parts.append(_dense_product(block.to(x.dtype), piece))
                rows -= block.size(0)
        if needs_plain_ops():
            row, col = (
                (self.rest_col, self.rest_row) if transposed else (self.rest_row, self.rest_col)
            )
            products = self.rest_values.to(x.dtype)[:, None] * x.index_select(0, col)
            parts.append(x.new_zeros(rows, x.size(1)).index_add(0, row, products))
        else:
            parts.append(Product(self.rest, (rows, x.size(0)), transposed) @ x)
        return torch.cat(parts).index_select(0, place)

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """The node, mode and value of every entry within a block."""
        nodes, modes, top, left = [], [], 0, 0
        for block in self.dense:
            height, width = block.shape
            nodes.append(self.node_order[top : top + height].repeat_interleave(width))
            modes.append(self.mode_order[left : left + width].repeat(height))
            top, left = top + height, left + width
        nodes.append(self.node_order[top + self.rest_row])
        modes.append(self.mode_order[left + self.rest_col])
        values = [*(block.flatten() for block in self.dense), self.rest_values]
        return torch.cat(nodes), torch.cat(modes), torch.cat(values)


def _dense_product(block: Tensor, x: Tensor) -> Tensor:
    # MKL takes up to ten times as long for a few columns as it does for 16.
    width = x.size(1)
    if x.is_cpu and 1 < width < 16:
        return (block @ torch.nn.functional.pad(x, (0, 16 - width)))[:, :width]
    return block @ x
