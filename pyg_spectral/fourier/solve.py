"""The lowest modes of a Laplacian, in float64, one connected component at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_spectral.fourier.block_iteration import block_iteration, block_size
from pyg_spectral.fourier.problem import Problem
from pyg_spectral.fourier.shift_invert import separator_size, shift_invert
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.matrix import GraphMatrix
from pyg_spectral.graph.specs import Spec
from pyg_spectral.graph.symmetry import check_symmetric
from pyg_spectral.kernels.memory import require_memory

DENSE_NODES = 400  # up to here a dense solve is the faster one
_DIRECT_NODES = 8000  # a dense matrix or a separator of this size takes about a minute
_FEW_ROUNDS, _MOST_ROUNDS = 40, 500
_STACK_ELEMENTS = 1 << 22


class Stack(NamedTuple):
    """The modes of several components of one size."""

    first: int  # the number of its first component
    values: Tensor  # [components, modes]
    vectors: Tensor  # [components, nodes, modes]


def to_scipy(edges: Edges, spec: Spec) -> scipy.sparse.csr_array:
    """The spec's matrix in float64, without stored zeros."""
    values = GraphMatrix(edges, spec).values(torch.float64).detach().cpu().numpy()
    diagonal = np.tile(np.arange(edges.num_nodes), (2, 1))
    source, target = np.concatenate([edges.edge_index.cpu().numpy(), diagonal], axis=1)
    matrix = scipy.sparse.csr_array((values, (target, source)), (edges.num_nodes,) * 2)
    matrix.eliminate_zeros()
    return matrix


def solve(edges: Edges, spec: Spec, k: int | None, dtype: torch.dtype) -> dict[str, Tensor]:
    """One graph's basis, in the tensors that `storage` describes."""
    check_symmetric(edges, "An eigenbasis")
    laplacian = to_scipy(edges, spec)
    laplacian = (laplacian + laplacian.T) / 2
    problem = Problem(k, *_interval(laplacian))

    # Number the components by size, so that those of one size lie side by side.
    _, label = connected_components(laplacian, directed=False)
    sizes = np.bincount(label)
    by_size = sizes.argsort(kind="stable")
    component = by_size.argsort()[label]
    if len(sizes) > 1:
        order = component.argsort(kind="stable")
        laplacian = laplacian[order][:, order]

    stacks = _solve_components(laplacian, sizes[by_size], problem, dtype)
    return {"component": torch.from_numpy(component), **_merge(stacks, problem, dtype)}


def _interval(laplacian: scipy.sparse.csr_array) -> tuple[float, float]:
    """Bounds of the spectrum: Gershgorin's, sharpened where no weight is negative."""
    diagonal = laplacian.diagonal()
    radii = abs(laplacian).sum(axis=1) - abs(diagonal)
    low, high = (diagonal - radii).min(initial=0.0), (diagonal + radii).max(initial=0.0)
    if (laplacian.data > 0).sum() == (diagonal > 0).sum():
        low, high = 0.0, min(high, 2 * diagonal.max(initial=0.0))
    return float(low), float(high)


def _solve_components(
    laplacian: scipy.sparse.csr_array, sizes: np.ndarray, problem: Problem, dtype: torch.dtype
) -> list[Stack]:
    k = problem.k
    starts = np.concatenate([[0], sizes.cumsum()])
    dense = (
        len(sizes) if k is None else int((sizes <= max(DENSE_NODES, 3 * block_size(k + 1))).sum())
    )
    kept = sizes[:dense] * np.minimum(sizes[:dense], sizes[:dense] if k is None else k + 1)
    _require_dense(int(sizes[:dense].max(initial=0)), 2 * dtype.itemsize * float(kept.sum()), k)

    stacks = []
    for first, last in _equal_runs(sizes[:dense]):
        block = _diagonal_block(laplacian, starts[first], starts[last])
        values, vectors = _dense_modes(block, last - first)
        modes = values.size(1) if k is None else _most_wanted(values, problem)
        stacks.append(Stack(first, values[:, :modes], vectors[..., :modes].to(dtype, copy=True)))

    # An eigenspace too large to hold may yet fall beyond the cut, so it gets a second turn.
    queue = [(number, False) for number in range(dense, len(sizes))]
    for number, last_turn in queue:
        block = _diagonal_block(laplacian, starts[number], starts[number + 1])
        ceiling = problem.cut(_all_values(stacks).sort().values)
        try:
            values, vectors = _sparse_modes(block, problem._replace(ceiling=ceiling))
        except MemoryError:
            if last_turn or number == queue[-1][0]:
                raise
            queue.append((number, True))
        else:
            stacks.append(Stack(number, values[None], vectors[None].to(dtype)))
    return sorted(stacks, key=lambda stack: stack.first)


def _most_wanted(values: Tensor, problem: Problem) -> int:
    """How many columns of a stack's eigenvalues reach below the cut of the stack alone."""
    cut = problem.cut(values.flatten().sort().values)
    return int((values <= cut + problem.tolerance).sum(1).max())


def _equal_runs(sizes: np.ndarray) -> Iterator[tuple[int, int]]:
    for size, first, count in zip(
        *np.unique(sizes, return_index=True, return_counts=True), strict=True
    ):
        stride = max(1, _STACK_ELEMENTS // int(size) ** 2)
        for start in range(first, first + count, stride):
            yield start, min(start + stride, int(first + count))


def _diagonal_block(
    matrix: scipy.sparse.csr_array, start: int, stop: int
) -> scipy.sparse.csr_array:
    return matrix if stop - start == matrix.shape[0] else matrix[start:stop, start:stop]


def _require_dense(nodes: int, stored: float, k: int | None) -> None:
    fix = "Pass k, such as k=64, for the lowest modes only." if k is None else "Choose a smaller k."
    what = f"A dense eigenbasis, of components with up to {nodes:,} nodes,"
    require_memory(4 * 8 * nodes**2 + stored, what, fix)


def _dense_modes(blocks: scipy.sparse.csr_array, count: int) -> tuple[Tensor, Tensor]:
    """All modes of `count` equally large diagonal blocks."""
    size, entries = blocks.shape[0] // count, blocks.tocoo()
    dense = np.zeros((count * size, size))
    dense[entries.row, entries.col % size] = entries.data
    return torch.linalg.eigh(torch.from_numpy(dense).view(count, size, size))


def _sparse_modes(laplacian: scipy.sparse.csr_array, problem: Problem) -> tuple[Tensor, Tensor]:
    nodes, separator = laplacian.shape[0], separator_size(laplacian)
    generator = torch.Generator().manual_seed(0)
    # Roads and meshes factorise cheaply, and their low modes are too crowded for polynomials.
    if problem.low == 0 and is_thin(nodes, separator):
        modes = shift_invert(laplacian, problem, generator)
        modes = modes or block_iteration(laplacian, problem, generator, _MOST_ROUNDS)
    elif problem.low == 0 and separator <= _DIRECT_NODES:
        modes = block_iteration(laplacian, problem, generator, _FEW_ROUNDS)
        modes = modes or shift_invert(laplacian, problem, generator)
        if modes is None and nodes > _DIRECT_NODES:
            modes = block_iteration(laplacian, problem, generator, _MOST_ROUNDS)
    else:
        modes = block_iteration(laplacian, problem, generator, _MOST_ROUNDS)
    if modes is not None:
        return modes
    if nodes > _DIRECT_NODES:
        raise RuntimeError(
            f"The eigensolver did not converge on a component with {nodes:,} nodes: very many of "
            "its lowest eigenvalues are equal, or nearly. Try a smaller k. If weights are tiny "
            "beside the added loops, scale them up or pass self_loops=None."
        )
    _require_dense(nodes, 0, problem.k)
    values, vectors = _dense_modes(laplacian, 1)
    wanted = problem.wanted(values[0])
    return values[0, :wanted], vectors[0, :, :wanted].clone()


def is_thin(nodes: int, separator: int) -> bool:
    return separator**2 <= 16 * nodes


def _all_values(stacks: list[Stack]) -> Tensor:
    return torch.cat([torch.empty(0, dtype=torch.float64), *(s.values.flatten() for s in stacks)])


def _merge(stacks: list[Stack], problem: Problem, dtype: torch.dtype) -> dict[str, Tensor]:
    """Keep the graph's lowest modes, and number their eigenspaces."""
    cut = problem.cut(_all_values(stacks).sort().values)
    vectors, owners = [torch.empty(0, dtype=dtype)], [torch.empty(0, dtype=torch.int64)]
    for stack in stacks:
        keep = stack.values <= cut
        owners.append(keep.nonzero()[:, 0] + stack.first)
        mask = np.broadcast_to(keep[:, None].numpy(), stack.vectors.shape)
        vectors.append(torch.from_numpy(stack.vectors.numpy()[mask]))
    values = _all_values(stacks)
    values, order = values[values <= cut].sort(stable=True)

    null = values.abs() <= problem.tolerance
    opens = values.diff(prepend=values.new_full((1,), -torch.inf)) > problem.tolerance
    opens |= null.roll(1) & ~null
    space = (opens & ~null).cumsum(0).masked_fill(null, 0)
    # One value for each eigenspace, so that no filter can split it.
    mean = torch.bincount(space, values) / torch.bincount(space)
    return {
        "values": mean[space].masked_fill(null, 0.0).to(dtype),
        "space": space,
        "mode_component": torch.cat(owners)[order],
        "vectors": torch.cat(vectors),
    }
