"""A complex Laplacian's lowest modes, from those of its real form, which has each one twice."""

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray

from pyg_spectral.products.complex import real_form
from pyg_spectral.solvers.eigenspaces import Quota
from pyg_spectral.solvers.iteration import lowest_modes


def lowest_complex_modes(
    laplacian: scipy.sparse.csr_array, quota: Quota, definite: bool
) -> tuple[ndarray, ndarray, ndarray] | None:
    assert quota.k is not None
    entries, nodes = laplacian.tocoo(), laplacian.shape[0]
    index, values = real_form(
        *map(torch.from_numpy, (np.stack([entries.col, entries.row]), entries.data))
    )
    real = scipy.sparse.csr_array((values.numpy(), index.flip(0).numpy()), (2 * nodes, 2 * nodes))
    real.eliminate_zeros()
    found = lowest_modes(real, quota._replace(k=2 * quota.k), definite)
    if found is None:
        return None
    twice = torch.complex(*torch.from_numpy(found[2]).unflatten(0, (nodes, 2)).unbind(1))
    squares, directions = torch.linalg.eigh(twice.mH @ twice)  # these are 2 or 0
    basis = twice @ (directions * squares.rsqrt())[:, squares > 0.5]
    values, rotation = torch.linalg.eigh(basis.mH @ torch.from_numpy(laplacian @ basis.numpy()))
    return values.numpy(), found[1][: len(values)], (basis @ rotation).numpy()
