"""Neighbour sampling in which every edge into a node has the same chance.

It takes the place of torch-sparse's, which favours a node's first neighbours. The batches have the
same form: seeds first, and then the nodes in the order in which they are met.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric import typing as pyg_typing
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from pyg_spectral._torch.pyg import overrides_sampling
from pyg_spectral.kernels.cpu.launch import jitted
from pyg_spectral.sampling.relations import columns_of, fan_outs_of


def would_use_torch_sparse(sampler: Any) -> bool:
    """PyG itself refuses the options that only pyg-lib has."""
    uses_pyg_lib = pyg_typing.WITH_PYG_LIB and sampler.subgraph_type.value != "induced"
    return not (uses_pyg_lib or sampler.disjoint or overrides_sampling(sampler))


def sample_neighbours(
    sampler: Any, seeds: Tensor | dict[str, Tensor], *_: object, **__: object
) -> SamplerOutput | HeteroSamplerOutput:
    columns: dict[Any, Any] = {
        key: tuple(part.numpy() for part in parts) for key, parts in columns_of(sampler).items()
    }
    nodes: dict[Any, ndarray] = defaultdict(lambda: np.empty(0, np.int64))
    for kind, given in (seeds if isinstance(seeds, dict) else {None: seeds}).items():
        nodes[kind] = given.cpu().long().contiguous().numpy()
    fan_outs = fan_outs_of(sampler)
    first: dict[Any, int] = defaultdict(int)  # of the nodes whose edges are drawn next
    found: dict[Any, list[ndarray]] = {key: [np.empty((3, 0), np.int64)] for key in columns}
    ends = {key: (None, None) if key is None else (key[0], key[-1]) for key in columns}

    for hop in range(sampler.num_neighbors.num_hops):
        stop = {target: len(nodes[target]) for _, target in ends.values()}
        for key, (source, target) in ends.items():
            frontier = nodes[target][first[target] : stop[target]]
            edges = _draw(columns[key], frontier, fan_outs[key][hop], sampler.replace)
            nodes[source] = jitted("neighbours.renumber")(nodes[source], edges[0])
            edges[1] += first[target]
            found[key].append(edges)
        first.update(stop)
    if sampler.subgraph_type.value == "induced":
        for key, (source, target) in ends.items():
            edges = _draw(columns[key], nodes[target], -1, False)
            jitted("neighbours.renumber")(nodes[source], edges[0])
            found[key] = [edges[:, edges[0] < len(nodes[source])]]

    joined = {key: torch.from_numpy(np.concatenate(parts, axis=1)) for key, parts in found.items()}
    if not isinstance(seeds, dict):
        return SamplerOutput(torch.from_numpy(nodes[None]), *joined[None])
    rows, cols, numbers = ({key: t[part] for key, t in joined.items()} for part in range(3))
    by_kind = {kind: torch.from_numpy(nodes[kind]) for kind in sampler.node_types}
    return HeteroSamplerOutput(by_kind, rows, cols, numbers)


def _draw(
    columns: tuple[ndarray, ndarray], targets: ndarray, fan_out: int, replace: bool
) -> ndarray:
    """Edges into `targets`, in three rows: the source, the place in `targets`, and the edge."""
    starts, sources = columns
    if len(targets) and not 0 <= targets.min() <= targets.max() < len(starts) - 1:
        raise IndexError(f"The loader's seeds must lie between 0 and {len(starts) - 2}.")
    firsts = starts[targets].astype(np.int64)
    degrees = starts[targets + 1] - firsts
    replace = replace and fan_out > 0
    counts = (
        degrees
        if fan_out < 0
        else (degrees > 0) * fan_out
        if replace
        else degrees.clip(max=fan_out)
    )
    # torch's generator follows the user's seed, and differs between a loader's workers.
    chances = torch.rand(
        int(counts[replace | (counts < degrees)].sum()), dtype=torch.float64, device="cpu"
    )
    edges = jitted("neighbours.draw")(firsts, degrees, counts, chances.numpy(), replace)
    edges[0] = sources[edges[2]]
    return edges
