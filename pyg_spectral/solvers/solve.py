"""The lowest modes of a Laplacian, in float64, one connected component at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.laplacians.laplacian import Laplacian
from pyg_spectral.graph.symmetry import check_symmetric
from pyg_spectral.kernels.memory import require_memory
from pyg_spectral.solvers.components import Components, nonzero_entries
from pyg_spectral.solvers.eigenspaces import Quota, eigenspaces
from pyg_spectral.solvers.hermitian import lowest_complex_modes
from pyg_spectral.solvers.iteration import DENSE_SHARE, block_size, lowest_modes

DENSE_NODES = 400  # up to here a dense solve is the faster one
_STACK_ELEMENTS = 1 << 22
_ROUNDING = 2.0**-52


class Stack(NamedTuple):
    """The modes of several components of one size."""

    first: int  # the number of its first component
    values: ndarray  # [components, modes]
    slack: ndarray  # likewise
    vectors: ndarray  # [components, nodes, modes]


def solve(edges: Edges, spec: Laplacian, quota: Quota, dtype: torch.dtype) -> dict[str, ndarray]:
    """One graph's basis, in the arrays that `storage` describes."""
    if spec.normalization == "rw":  # whose vectors are those of "sym", over the root of the mass
        modes = solve(edges, replace(spec, normalization="sym"), quota, dtype)
        mass, component = spec.degree(edges.for_float64()).cpu().numpy(), modes["component"]
        nodes = component.argsort(kind="stable")
        widths = np.bincount(modes["mode_component"], minlength=len(nodes))[component[nodes]]
        modes["vectors"] *= (mass[nodes] ** -0.5).repeat(widths)
        return modes | {"mass": mass.astype(modes["values"].dtype)}
    if not spec.is_complex:
        check_symmetric(edges, "An eigenbasis")
    parts = Components(*nonzero_entries(edges, spec, not spec.is_complex), edges.num_nodes)
    sizes, k = parts.sizes, quota.k
    stored = np.dtype(f"c{2 * dtype.itemsize}" if spec.is_complex else f"f{dtype.itemsize}")
    dense = len(sizes)
    if k is not None:
        dense = sizes.searchsorted(max(DENSE_NODES, DENSE_SHARE * block_size(k + 1)), "right")
    if dense:
        kept = sizes[:dense] @ np.minimum(sizes[:dense], np.inf if k is None else k + 1)
        _require_dense(sizes[dense - 1], kept, k, stored)

    stacks, first = [Stack(0, np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0, 0), stored))], 0
    while first < dense:
        most = first + max(1, _STACK_ELEMENTS // sizes[first] ** 2)
        stop = min(sizes.searchsorted(sizes[first], "right"), most)
        stacks.append(_dense_modes(parts, first, stop, quota, stored))
        if quota.k is not None and stacks[-1].values.shape[-1] > quota.k + 1:
            kept = sum(stack.vectors.size for stack in stacks)
            what = f"Keeping the {kept:,} entries of eigenvalues that repeat at the cut"
            require_memory(2 * stored.itemsize * kept, what, "Choose a smaller k.")
        first = stop

    # An eigenspace too large to hold may yet fall beyond the cut, so it gets a second turn.
    queue = [(number, False) for number in range(dense, len(sizes))]
    for number, last_turn in queue:
        try:
            rest = quota._replace(ceiling=quota.cut(*_all_values(stacks)))
            definite = spec.takes_signs or not edges.has_negative_weight()
            stacks.append(_sparse_modes(parts, number, rest, stored, definite))
        except MemoryError:
            if last_turn or number == queue[-1][0]:
                raise
            queue.append((number, True))
    stacks.sort(key=lambda stack: stack.first)
    return {"component": parts.of_node, **_merge(stacks, quota, stored)}


def _require_dense(nodes: int, kept: float, k: int | None, stored: np.dtype) -> None:
    fix = "Pass k, such as k=64, for the lowest modes only." if k is None else "Choose a smaller k."
    what = f"A dense eigenbasis, of components with up to {nodes:,} nodes,"
    working = 4 * np.promote_types(stored, float).itemsize * float(nodes) ** 2
    require_memory(working + 2 * stored.itemsize * kept, what, fix)


def _dense_modes(parts: Components, first: int, stop: int, quota: Quota, stored: np.dtype) -> Stack:
    matrices = torch.from_numpy(parts.dense(first, stop))
    found = torch.linalg.eigh(matrices)
    values = found[0].numpy()
    unit = _ROUNDING * abs(values).max(1, keepdims=True)
    most = (64 + 8 * values.shape[-1]) * unit
    modes = np.count_nonzero((values - most <= quota.cut(values, most)).any(0))
    values, vectors, slack = values[:, :modes], found[1].numpy()[..., :modes], most.repeat(modes, 1)
    values[:, :1] *= abs(values[:, :1]) > most  # rounding in a degree also moves the one zero
    gaps = np.concatenate([abs(values), values[:, 1:] - values[:, :-1]], axis=1)
    if ((gaps > 16 * unit) & (gaps <= most)).any():
        # Residuals bound the errors, which on a star are a hundred times those on a path.
        residuals = (matrices @ found[1][..., :modes]).numpy() - vectors * values[:, None]
        slack = (16 + 2 * np.linalg.norm(residuals / unit[:, None].clip(min=1e-300), axis=1)) * unit
    return Stack(first, values, slack, vectors.astype(stored))


def _sparse_modes(
    parts: Components, number: int, quota: Quota, stored: np.dtype, definite: bool
) -> Stack:
    with torch.device("cpu"), torch.autocast("cpu", enabled=False):
        solver = lowest_complex_modes if stored.kind == "c" else lowest_modes
        found = solver(parts.sparse(number), quota, definite)
    if found is None:  # they are too many for an iteration to pay
        _require_dense(parts.sizes[number], 0, quota.k, stored)
        return _dense_modes(parts, number, number + 1, quota, stored)
    values, slack, vectors = found
    return Stack(number, values[None], slack[None], vectors[None].astype(stored))


def _all_values(stacks: list[Stack]) -> tuple[ndarray, ndarray]:
    values = np.concatenate([stack.values for stack in stacks], axis=None)
    return values, np.concatenate([stack.slack for stack in stacks], axis=None)


def _merge(stacks: list[Stack], quota: Quota, stored: np.dtype) -> dict[str, ndarray]:
    """Keep the graph's lowest modes, and number their eigenspaces."""
    values, slack = _all_values(stacks)
    beyond_null = abs(values) > slack
    values, slack = values * beyond_null + 0.0, slack * beyond_null
    order = values.argsort(kind="stable")
    # One value for each eigenspace, so that no filter can split it.
    space, values = eigenspaces(values[order], slack[order])
    cut = quota.cut(values, np.zeros(1))
    order = order[: values.searchsorted(cut, "right")]
    space, values = space[: len(order)], values[: len(order)]
    space = (space - (values > 0) * (not values.all())) * (values != 0)

    kept, owners, vectors, start = np.zeros(len(slack), bool), [], [], 0
    kept[order] = True
    for stack in stacks:
        keep = kept[start : start + stack.values.size].reshape(stack.values.shape)
        owners.append(
            np.arange(stack.first, stack.first + len(keep)).repeat(stack.values.shape[-1])
        )
        mask = ... if keep.all() else np.broadcast_to(keep[:, None], stack.vectors.shape)
        vectors.append(stack.vectors[mask])
        start += keep.size
    return {
        "values": values.astype(np.finfo(stored).dtype),
        "space": space,
        "mode_component": np.concatenate(owners)[order],
        "vectors": np.concatenate(vectors, axis=None),
    }
