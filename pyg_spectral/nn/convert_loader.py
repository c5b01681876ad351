"""Make a loader's batches carry the degrees of its own graph."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData

from pyg_spectral._compat import stop_workers
from pyg_spectral.graph.checks import check_weight_shape, check_weight_values
from pyg_spectral.graph.formats import read_edges
from pyg_spectral.graph.loaders import (
    NEIGHBOURS,
    SUBGRAPHS,
    data_of,
    reach_of,
    relations_of,
    with_degrees,
)
from pyg_spectral.graph.sampled_index import Sample, SampledIndex
from pyg_spectral.nn.hops import required_hops

_NODE, _WEIGHT = "node_in_full_graph", "edge_weight_in_full_graph"  # which the loader slices for us


def convert_loader(loader: Any, model: torch.nn.Module | None, weight_attr: str | None) -> None:
    data = data_of(loader) if isinstance(loader, NEIGHBOURS + SUBGRAPHS) else None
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
    if model is not None:
        reach_of(loader).check_reach(required_hops(model), type(model).__name__)
    samples, weights = {}, {}
    for key, index, places in relations_of(loader):
        weight = (data if key is None else data[key]).get(weight_attr) if weight_attr else None
        # An `edge_weight` with several columns is some other layer's business.
        if weight is not None and (weight_attr != "edge_weight" or weight.numel() == len(weight)):
            check_weight_shape(weight, index.to(weight.device))
            check_weight_values(weight)
            weights[key] = weight.detach().flatten().clone()  # so that a later edit shows
        weight = weights.get(key)
        weight = weight if weight is None or places is None else weight[places.to(weight.device)]
        samples[key] = with_degrees(loader, key, index, weight)
    name = "filter_fn" if isinstance(loader, NEIGHBOURS) else "collate_fn"
    method = getattr(loader, name)
    build = method.build if isinstance(method, _Batches) else method.__func__
    numbers = torch.arange(data.num_nodes, device="cpu")
    setattr(loader, name, _Batches(loader, build, samples, weights, numbers))
    stop_workers(loader)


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
