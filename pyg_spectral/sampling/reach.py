"""For how many hops a loader's batches hold the full graph's edges, and no others."""

from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.utils import coalesce, sort_edge_index

from pyg_spectral.graph.samples.sample import Reach
from pyg_spectral.sampling.relations import (
    NEIGHBOUR_LOADERS,
    Key,
    Relation,
    fan_outs_of,
    sampler_of,
)

BIDIRECTIONAL = (
    "subgraph_type='bidirectional' adds or merges edges, since the graph is directed or has "
    "repeated edges. Use the default subgraph_type"
)


def reaches_of(loader: Any, relations: dict[Key, Relation], model_hops: int) -> dict[Key, Reach]:
    """A relation that fails within `model_hops` is of no use to any layer of that model."""
    if isinstance(loader, pyg.ShaDowKHopSampler):
        if loader.num_neighbors < 1:
            raise ValueError("ShaDowKHopSampler then takes no neighbour. Pass num_neighbors > 0.")
        return {None: Reach((loader.num_neighbors,) * loader.depth, "depth")}
    if not isinstance(loader, NEIGHBOUR_LOADERS):
        return dict.fromkeys(relations, Reach(None))
    sampler = sampler_of(loader)
    fan_outs = fan_outs_of(sampler)
    widest = [max(hop, key=abs) for hop in zip(*fan_outs.values(), strict=True)]
    reaches = dict.fromkeys(relations, Reach(tuple(takewhile(bool, widest))))
    for key, hop in _skipped_hops(fan_outs, loader.input_data.input_type).items():
        fault = f"num_neighbors is 0 for {key} at hop {hop + 1}. Give that relation a fan-out"
        reaches[key] = reaches[key]._replace(exact_hops=0 if hop < model_hops else hop, fault=fault)
    if sampler.subgraph_type.value == "bidirectional":
        for key in filter(lambda key: _gains_edges(key, relations), relations):
            reaches[key] = reaches[key]._replace(exact_hops=0, fault=BIDIRECTIONAL)
    return reaches


def _skipped_hops(fan_outs: dict[Key, list[int]], seeds: Any) -> dict[Key, int]:
    """For each relation, the first hop that leaves it out although it reaches its targets."""
    skipped: dict[Key, int] = {}
    reached = {seeds[0], seeds[-1]} if isinstance(seeds, tuple) else {seeds}
    for hop, counts in enumerate(zip(*fan_outs.values(), strict=True)):
        met = {
            k: count for k, count in zip(fan_outs, counts, strict=True) if k and k[-1] in reached
        }
        skipped = {key: hop for key, count in met.items() if count == 0} | skipped
        reached = {key[0] for key, count in met.items() if count != 0}
    return skipped


def _gains_edges(key: Key, relations: dict[Key, Relation]) -> bool:
    """Whether PyG's `to_bidirectional` changes this relation of the full graph."""
    partner = _reverse_relation(key, [name for name in relations if name is not None])
    if partner is None and key is not None:
        return False
    own, reverse = relations[key].edge_index.long(), relations[partner].edge_index.long().flip(0)
    merged: Tensor = coalesce(torch.cat([own, reverse], dim=1))
    return not merged.equal(sort_edge_index(own))


def _reverse_relation(key: Key, keys: list[tuple[str, str, str]]) -> Key:
    """The relation whose edges PyG turns around and adds to this one."""
    if key is None:
        return None
    source, name, target = key
    named = target, name.removeprefix("rev_") if name.startswith("rev_") else f"rev_{name}", source
    if named in keys or name.startswith("rev_"):
        return named if named in keys else None
    opposite = [other for other in keys if (other[0], other[-1]) == (target, source)]
    return key if source == target else opposite[0] if len(opposite) == 1 else None
