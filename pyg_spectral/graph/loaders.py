"""What PyG's loaders sample from, and how far."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.index import ptr2index
from torch_geometric.sampler import NeighborSampler
from torch_geometric.utils import coalesce

from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.entries import working_dtype
from pyg_spectral.graph.sampled_index import Sample
from pyg_spectral.graph.sampling import table_with_directions

NEIGHBOURS = pyg.NodeLoader, pyg.LinkLoader
SUBGRAPHS = pyg.GraphSAINTSampler, pyg.ShaDowKHopSampler, pyg.RandomNodeLoader, pyg.ClusterLoader


def data_of(loader: Any) -> Any:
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


def reach_of(loader: Any) -> Sample:
    if isinstance(loader, pyg.ShaDowKHopSampler):
        if loader.num_neighbors < 1:
            raise ValueError("ShaDowKHopSampler then takes no neighbour. Pass num_neighbors > 0.")
        return Sample(None, None, (loader.num_neighbors,) * loader.depth, "depth")
    if not isinstance(loader, NEIGHBOURS):
        return Sample(None, None, None)
    sampler = _sampler(loader)
    fan_outs = sampler.num_neighbors.get_values(getattr(sampler, "edge_types", None))
    if isinstance(fan_outs, dict):
        fan_outs = [max(hop, key=abs) for hop in zip(*fan_outs.values(), strict=True)]
    return Sample(None, None, tuple(takewhile(bool, fan_outs)))


def relations_of(loader: Any) -> Iterator[tuple[Any, Tensor, Tensor | None]]:
    """Each edge type, the edges that the loader samples from, and their places in its data."""
    data = data_of(loader)
    if isinstance(loader, NEIGHBOURS):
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


def with_degrees(loader: Any, key: Any, index: Tensor, weight: Tensor | None) -> Sample:
    """For all nodes of the graph."""
    reach, data = reach_of(loader), data_of(loader)
    sampler, instead = (
        _sampler(loader) if isinstance(loader, NEIGHBOURS) else None,
        "Use a layer that takes a sum or mean",
    )
    if key is not None and key[0] != key[-1]:
        return reach._replace(unknown=f"{key} joins two types of nodes. {instead}")
    if sampler is not None and sampler.is_temporal:
        return reach._replace(unknown=f"they depend on each seed's time. {instead}")
    edges, sums = Edges(index.long(), None, (data if key is None else data[key[0]]).num_nodes), None
    counts = table_with_directions(edges, torch.float32)
    if weight is not None:
        weighted = edges._replace(edge_weight=weight.to(index.device))
        sums = table_with_directions(weighted, working_dtype(weight.dtype))
    if sampler is not None and sampler.subgraph_type.value == "bidirectional":
        directed = any(table is not None and table.size(1) > 4 for table in (counts, sums))
        if directed or coalesce(index).size(1) < index.size(1):
            cause = "'bidirectional' adds or merges edges. Use the default subgraph_type"
            return reach._replace(unknown=cause)
    return reach._replace(counts=counts, sums=sums)
