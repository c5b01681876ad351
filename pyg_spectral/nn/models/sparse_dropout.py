"""Dropout that works on sparse features."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj, SparseTensor

from pyg_spectral._torch.modes import read_mode

_LEVELS = 1 << 16


def dropout(x: Adj, p: float = 0.5, training: bool = True) -> Adj:
    """`torch.nn.functional.dropout`, for sparse features too.

    Each value becomes 0 with the chance $p$, and $x / (1 - p)$ otherwise.

    It draws for the stored values only, which on Cora are one in eighty. On a CPU it
    rounds `p` to a multiple of 2⁻¹⁶, and draws several times faster than torch does.

    Args:
        x: A dense tensor, a torch COO, CSR or CSC matrix, or a `SparseTensor`.
        p: The chance of zeroing a value.
        training: `False` returns `x`.

    Shapes:
        The result has the shape and format of `x`.

    Examples:
        >>> import torch
        >>> from pyg_spectral.nn import dropout
        >>> dropout(torch.eye(100).to_sparse(), p=0.5).to_dense().unique()
        tensor([0., 2.])
    """
    if not 0 <= p <= 1:
        raise ValueError(f"'p' is a probability, but is {p}.")
    if not training or p == 0:
        return x
    if isinstance(x, Tensor) and x.layout == torch.strided:
        return _thin(x, p)
    if isinstance(x, SparseTensor):
        values = x.storage.value() if x.has_value() else torch.ones(x.nnz(), device=x.device())
        return x.set_value(_thin(values, p), layout="coo")
    if x.is_sparse:
        x = x.coalesce()
        values = _thin(x.values(), p)
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, is_coalesced=True, check_invariants=False
        )
    by_row = x.layout == torch.sparse_csr
    indices = (x.crow_indices(), x.col_indices()) if by_row else (x.ccol_indices(), x.row_indices())
    return torch.sparse_compressed_tensor(
        *indices, _thin(x.values(), p), x.shape, layout=x.layout, check_invariants=False
    )


def _thin(values: Tensor, p: float) -> Tensor:
    mode = read_mode()
    if not values.is_cpu or hasattr(values, "device_mesh") or mode.recording or mode.plain_ops:
        return F.dropout(values, p)
    dropped, count = round(p * _LEVELS), values.numel()
    if dropped == _LEVELS:
        return values * 0
    # One 64-bit draw decides four values.
    words = values.new_empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = words.view(torch.int16)[:count].view(values.shape) >= dropped - _LEVELS // 2
    return values * keep.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))
