"""Make a loader's batches carry the degrees of its own graph."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.index import ptr2index
from torch_geometric.sampler import NeighborSampler

from pyg_spectral._compat import stop_workers
from pyg_spectral.graph.checks import check_weight_shape, check_weight_values
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.formats import read_edges
from pyg_spectral.graph.sampled_index import Sample, SampledIndex
from pyg_spectral.graph.sampling import table_with_directions
from pyg_spectral.nn.hops import required_hops

_NEIGHBOURS = pyg.NodeLoader, pyg.LinkLoader
_SUBGRAPHS = pyg.GraphSAINTSampler, pyg.ShaDowKHopSampler, pyg.RandomNodeLoader, pyg.ClusterLoader
_NODE, _WEIGHT = "node_in_full_graph", "edge_weight_in_full_graph"  # which the loader slices for us


def convert_loader(loader: Any, model: torch.nn.Module | None, weight_attr: str | None) -> None:
    data = _data(loader) if isinstance(loader, _NEIGHBOURS + _SUBGRAPHS) else None
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            f"This {type(loader).__name__} does not sample from one Data or HeteroData. Convert a "
            "NeighborLoader, a LinkNeighborLoader or a subgraph sampler, before any wrapper such "
            "as PrefetchLoader. A loader of whole graphs needs no conversion."
        )
    if any("adj_t" in store or "adj" in store for store in data.edge_stores):
        raise ValueError(
            "A sparse adjacency cannot carry degrees. Give the loader a graph with 'edge_index', "
            "which the converted layers run as fast."
        )
    if weight_attr not in (None, "edge_weight") and weight_attr not in data:
        raise ValueError(
            f"The loader's graph has no attribute {weight_attr!r} to take weights from."
        )
    reach = _reach(loader)
    if model is not None:
        reach.check_reach(required_hops(model), type(model).__name__)
    samples, weights = {}, {}
    for key, index, places in _relations(loader):
        weight = (data if key is None else data[key]).get(weight_attr) if weight_attr else None
        # An `edge_weight` with several columns is some other layer's business.
        if weight is not None and (weight_attr != "edge_weight" or weight.numel() == len(weight)):
            check_weight_shape(weight, index.to(weight.device))
            check_weight_values(weight)
            weights[key] = weight.detach().flatten().clone()  # so that a later edit shows
        weight = weights.get(key)
        weight = weight if weight is None or places is None else weight[places.to(weight.device)]
        samples[key] = _with_degrees(loader, reach, key, index, weight)
    name = "filter_fn" if isinstance(loader, _NEIGHBOURS) else "collate_fn"
    method = getattr(loader, name)
    build = method.build if isinstance(method, _Batches) else method.__func__
    setattr(
        loader,
        name,
        _Batches(loader, build, samples, weights, torch.arange(data.num_nodes, device="cpu")),
    )
    stop_workers(loader)


def _data(loader: Any) -> Any:
    return loader.cluster_data.data if isinstance(loader, pyg.ClusterLoader) else loader.data


def _sampler(loader: Any) -> Any:
    sampler = loader.node_sampler if isinstance(loader, pyg.NodeLoader) else loader.link_sampler
    if (
        not isinstance(sampler, NeighborSampler)
        or getattr(sampler, "sample_direction", None) != "forward"
    ):
        raise TypeError(
            f"convert knows only a plain NeighborSampler, not this {type(sampler).__name__}."
        )
    return sampler


def _reach(loader: Any) -> Sample:
    if isinstance(loader, pyg.ShaDowKHopSampler):
        if loader.num_neighbors < 1:
            raise ValueError("ShaDowKHopSampler then takes no neighbour. Pass num_neighbors > 0.")
        return Sample(None, None, (loader.num_neighbors,) * loader.depth, "depth")
    if not isinstance(loader, _NEIGHBOURS):
        return Sample(None, None, None)
    sampler = _sampler(loader)
    fan_outs = sampler.num_neighbors.get_values(getattr(sampler, "edge_types", None))
    if isinstance(fan_outs, dict):
        fan_outs = [max(hop, key=abs) for hop in zip(*fan_outs.values(), strict=True)]
    return Sample(None, None, tuple(takewhile(bool, fan_outs)))


def _relations(loader: Any) -> Iterator[tuple[Any, Tensor, Tensor | None]]:
    """Each edge type, the edges that the loader samples from, and their places in its data."""
    data = _data(loader)
    if isinstance(loader, _NEIGHBOURS):
        sampler = _sampler(loader)
        if isinstance(data, Data):
            yield None, torch.stack([sampler.row, ptr2index(sampler.colptr)]), sampler.perm
        for key in data.edge_types if isinstance(data, HeteroData) else ():
            row, ptr = sampler.row_dict["__".join(key)], sampler.colptr_dict["__".join(key)]
            yield key, torch.stack([row, ptr2index(ptr)]), sampler.perm[key]
    elif isinstance(loader, pyg.ClusterLoader):
        parts = loader.cluster_data.partition
        index = torch.stack([ptr2index(parts.indptr), parts.index])
        yield None, index if parts.sparse_format == "csr" else index.flip(0), None
    elif isinstance(loader, pyg.GraphSAINTSampler):
        row, col, places = loader.adj.coo()
        yield None, torch.stack([row, col]), places
    else:
        stores = data.edge_items() if isinstance(data, HeteroData) else [(None, data)]
        yield from ((key, store.edge_index, None) for key, store in stores)


def _with_degrees(
    loader: Any,
    reach: Sample,
    key: Any,
    index: Tensor,
    weight: Tensor | None,
) -> Sample:
    """For all nodes of the graph."""
    if key is not None and key[0] != key[-1]:
        return reach._replace(
            unknown=f"{key} joins two types of nodes. Use a layer that takes a sum or mean"
        )
    data, sampler = _data(loader), _sampler(loader) if isinstance(loader, _NEIGHBOURS) else None
    if sampler is not None and sampler.is_temporal:
        return reach._replace(
            unknown="they depend on each seed's time. Use a layer that takes a sum or mean"
        )
    edges, sums = Edges(index.long(), None, (data if key is None else data[key[0]]).num_nodes), None
    counts = table_with_directions(edges, torch.float32)
    if weight is not None:
        weight = weight.to(index.device)
        sums = table_with_directions(
            edges._replace(edge_weight=weight), working_dtype(weight.dtype)
        )
    if sampler is not None and sampler.subgraph_type.value == "bidirectional":
        directed = any(table is not None and table.size(1) > 4 for table in (counts, sums))
        if directed or len(
            (edges.edge_index[0] * edges.num_nodes + index[1]).unique()
        ) < index.size(1):
            return reach._replace(
                unknown="'bidirectional' adds or merges edges. Use the default subgraph_type"
            )
    return reach._replace(counts=counts, sums=sums)


@dataclass(eq=False, repr=False)
class _Batches:
    """A loader's own way to build a batch, with the degrees attached before any transform."""

    loader: Any
    build: Callable[[Any, Any], Any]
    samples: dict[Any, Sample]
    weights: dict[Any, Tensor]
    numbers: Tensor

    def __call__(self, drawn: Any) -> Any:
        # On copies, so that the user's data gets no new attribute, and may still be edited.
        loader = holder = copy(self.loader)
        if isinstance(loader, pyg.ClusterLoader):
            holder = loader.cluster_data = copy(loader.cluster_data)
        data = holder.data = copy(holder.data)
        for store in data.node_stores:
            store[_NODE] = self.numbers[: store.num_nodes]
        for key in self.weights:
            (data if key is None else data[key])[_WEIGHT] = self.weights[key]
        transform, loader.transform = getattr(loader, "transform", None), None
        batch = self.build(loader, drawn)

        for key, sample in self.samples.items():
            store, nodes = (batch, batch) if key is None else (batch[key], batch[key[0]])
            counts, sums = (t if t is None else t[nodes[_NODE].to(t.device)] for t in sample[:2])
            weight = store.pop(_WEIGHT) if key in self.weights else None
            store.edge_index = SampledIndex.of(
                store.edge_index, sample._replace(counts=counts, sums=sums), weight
            )
        for store in batch.node_stores:
            del store[_NODE]
        return batch if transform is None else _checked(transform(batch))


def _checked(batch: Any) -> Any:
    """A transform that builds new edges must not make a sample look like a whole graph."""
    for store in batch.edge_stores if isinstance(batch, Data | HeteroData) else ():
        if "adj_t" in store:
            raise ValueError(
                "A sparse adjacency cannot carry degrees. Drop the loader's transform to one."
            )
        if "edge_index" in store and not isinstance(store.edge_index, SampledIndex):
            store.edge_index = SampledIndex.of(
                read_edges(store.edge_index, None, None)[0], Sample(None, None, None)
            )
    return batch
