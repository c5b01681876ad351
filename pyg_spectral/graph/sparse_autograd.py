"""The values of a torch sparse matrix, with correct second derivatives.

The backward of torch's sparse constructors detaches its result, so a Hessian through one
silently loses terms. That of the CSR and CSC constructor also builds a dense matrix.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_spectral._torch.tensors import coo_parts, has_gradient_hooks, saved_by

_CONVERSIONS = "CoalesceBackward", "ToSparse"


def compressed_values(matrix: Tensor) -> Tensor | None:
    """The very tensor from which a CSR or CSC matrix was built, if autograd still holds it."""
    node: Any = matrix.grad_fn
    watched = matrix.retains_grad or has_gradient_hooks(matrix)
    if node is not None and node.name().startswith("SparseCompressed") and not watched:
        return saved_by(node, "values")
    return None


def as_coalesced(matrix: Tensor) -> Tensor:
    """The matrix as coalesced COO, whose `values()` can be differentiated twice."""
    node: Any = matrix.grad_fn
    while node is not None and node.name().startswith(_CONVERSIONS):
        node = node.next_functions[0][0]
    if (
        node is not None
        and node.name().startswith("SparseCoo")
        and _differentiable_backward not in node.metadata
        and (built := saved_by(node, "result")) is not None
    ):
        node.metadata[_differentiable_backward] = node.register_hook(
            partial(_differentiable_backward, coo_parts(built)[0])
        )
    return matrix.to_sparse_coo().coalesce()


def _differentiable_backward(
    indices: Tensor, grad_inputs: tuple[Tensor, ...], grad_outputs: tuple[Tensor, ...]
) -> tuple[Tensor] | None:
    """The COO constructor's own gradient, by operations that autograd records."""
    (grad,) = grad_outputs
    if grad is None or not (grad.requires_grad and grad.is_sparse and coo_parts(grad)[1].numel()):
        return None
    grad = grad.coalesce()
    have, want = (index[0] * grad.size(1) + index[1] for index in (grad.indices(), indices))
    slot = torch.searchsorted(have, want).clamp(max=len(have) - 1)
    return (grad.values()[slot] * (have[slot] == want),)
