"""Make a loader mark each batch's edges with what it knows of the full graph.

For a neighbour loader, all of this lives in arguments of its constructor. So it survives when
Lightning builds the loader anew from its attributes.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import SamplerOutput

from pyg_spectral._torch.modules import stop_workers
from pyg_spectral._torch.pyg import with_sampling
from pyg_spectral.graph.formats import sample_mark
from pyg_spectral.graph.samples.sampled_index import SampledIndex, unmarked
from pyg_spectral.nn.hops import named_relations, required_hops
from pyg_spectral.sampling.full_graph import FullGraph, full_graphs
from pyg_spectral.sampling.relations import (
    NEIGHBOUR_LOADERS,
    SUBGRAPH_LOADERS,
    Key,
    data_of,
    sampler_name,
    sampler_of,
)
from pyg_spectral.sampling.uniform import sample_neighbours, would_use_torch_sparse

_NODE, _WEIGHT = "node_in_full_graph", "edge_weight_in_full_graph"  # which the loader slices for us


def convert_loader(loader: Any, model: torch.nn.Module | None, weight_attr: str | None) -> None:
    _check(loader, weight_attr)
    hops = 0 if model is None else required_hops(model)
    graphs = full_graphs(loader, weight_attr, hops)
    if model is not None:
        _check_model(model, hops, graphs)
    revert_loader(loader)
    if isinstance(loader, SUBGRAPH_LOADERS):
        numbers = torch.arange(data_of(loader).num_nodes, device="cpu")
        loader.collate_fn = _MarkSubgraph(loader.collate_fn, loader, graphs, numbers)
        return
    loader.transform_sampler_output = _MarkNeighbours(loader.transform_sampler_output, graphs)
    if loader.transform is not None:
        loader.transform = _KeepMarks(loader.transform)
    if would_use_torch_sparse(sampler := sampler_of(loader)):
        setattr(loader, sampler_name(loader), with_sampling(sampler, sample_neighbours))


def revert_loader(loader: Any) -> None:
    for name in ("collate_fn", "transform_sampler_output", "transform"):
        if isinstance(step := getattr(loader, name, None), _Step):
            setattr(loader, name, step.original)
            if isinstance(step, _MarkNeighbours):
                setattr(loader, sampler_name(loader), with_sampling(sampler_of(loader), None))
    stop_workers(loader)


def _check(loader: Any, weight_attr: str | None) -> None:
    data = data_of(loader) if isinstance(loader, NEIGHBOUR_LOADERS + SUBGRAPH_LOADERS) else None
    if not isinstance(data, Data | HeteroData | tuple):
        raise TypeError(
            f"This {type(loader).__name__} does not sample from one graph. Convert a "
            "NeighborLoader, a LinkNeighborLoader or a subgraph sampler, before any wrapper such "
            "as PrefetchLoader. A loader of whole graphs needs no conversion."
        )
    stores = [] if isinstance(data, tuple) else data.edge_stores
    if any("adj_t" in store or "adj" in store for store in stores):
        raise ValueError(
            "convert reads a loader's degrees from its graph's 'edge_index'. Keep that in place of "
            "the sparse adjacency: the converted layers run it as fast."
        )
    if weight_attr not in (None, "edge_weight") and not any(weight_attr in s for s in stores):
        raise ValueError(
            f"The loader's graph has no attribute {weight_attr!r} to take weights from."
        )


def _check_model(model: torch.nn.Module, hops: int, graphs: dict[Key, FullGraph]) -> None:
    """Where a model does not name the relations that it uses, its layers check them."""
    named = named_relations(model, [key for key in graphs if key is not None])
    for key, graph in graphs.items():
        used = key is None or key in named
        reach = graph.reach if used else graph.reach._replace(exact_hops=hops)
        reach.check(hops, type(model).__name__)


@dataclass(eq=False, repr=False)
class _Step:
    """What takes the place of one of a loader's functions."""

    original: Any  # or None, where the loader had no such function


@dataclass(eq=False, repr=False)
class _MarkNeighbours(_Step):
    """Marks the sampler's sources, from which the loader then builds the batch's edges."""

    graphs: dict[Key, FullGraph]

    def __call__(self, drawn: Any) -> Any:
        drawn = copy(drawn if self.original is None else self.original(drawn))
        if isinstance(drawn, SamplerOutput):
            drawn.row = self._marked(None, drawn.row, drawn.col, drawn.edge, drawn.node)
            return drawn
        edges = drawn.edge or {}
        drawn.row = {
            key: self._marked(key, row, drawn.col[key], edges.get(key), drawn.node[key[0]])
            for key, row in drawn.row.items()
        }
        return drawn

    def _marked(
        self, key: Key, row: Tensor, col: Tensor, edges: Tensor | None, nodes: Tensor
    ) -> Tensor:
        graph = self.graphs[key]
        sample = graph.sample(torch.stack([row, col]), graph.weights_of(edges), nodes)
        return SampledIndex.of(row, sample, len(nodes))


@dataclass(eq=False, repr=False)
class _KeepMarks(_Step):
    """Whatever edges a transform returns are held to the sample, and never pass as a new graph."""

    def __call__(self, batch: Any) -> Any:
        marks = {key: sample_mark(index) for key, index in _edges_of(batch).items()}
        batch = self.original(batch)
        for key, index in _edges_of(batch).items():
            if (mark := marks.get(key)) is not None and type(index) in (Tensor, SampledIndex):
                (batch if key is None else batch[key]).edge_index = mark.on(unmarked(index), False)
        return batch


def _edges_of(batch: Any) -> dict[Key, Any]:
    if isinstance(batch, HeteroData):
        return {key: store.get("edge_index") for key, store in batch.edge_items()}
    return {None: batch.edge_index} if isinstance(batch, Data) else {}


@dataclass(eq=False, repr=False)
class _MarkSubgraph(_Step):
    """Has the loader slice each node's number and each edge's weight, and then marks the edges."""

    loader: Any
    graphs: dict[Key, FullGraph]
    numbers: Tensor

    def __call__(self, drawn: Any) -> Any:
        # On copies, so that the user's data gets no new attribute, and may still be edited.
        loader = holder = copy(self.loader)
        if isinstance(loader, pyg.ClusterLoader):
            holder = loader.cluster_data = copy(loader.cluster_data)
        data = holder.data = copy(holder.data)
        for store in data.node_stores:
            store[_NODE] = self.numbers[: store.num_nodes]
        for key, graph in self.graphs.items():
            (data if key is None else data[key])[_WEIGHT] = graph.weight
        batch = self.original.__func__(loader, drawn)

        for key, graph in self.graphs.items():
            store, nodes = (batch, batch) if key is None else (batch[key], batch[key[0]])
            index = unmarked(store.edge_index)
            sample = graph.sample(index, store.pop(_WEIGHT, None), nodes[_NODE])
            store.edge_index = SampledIndex.of(index, sample, len(nodes[_NODE]))
        for store in batch.node_stores:
            del store[_NODE]
        return batch
