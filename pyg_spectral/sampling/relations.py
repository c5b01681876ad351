"""The edges that each of PyG's loaders samples from."""

from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.index import ptr2index
from torch_geometric.sampler import NeighborSampler
from torch_geometric.typing import EdgeType

NEIGHBOUR_LOADERS = pyg.NodeLoader, pyg.LinkLoader
SUBGRAPH_LOADERS = (
    pyg.GraphSAINTSampler,
    pyg.ShaDowKHopSampler,
    pyg.RandomNodeLoader,
    pyg.ClusterLoader,
)
Key: TypeAlias = EdgeType | None  # of a relation. A homogeneous graph has one, without a name.


class Relation(NamedTuple):
    edge_index: Tensor  # in the order in which the loader numbers the edges
    places: Tensor | None  # where each of them stands in the loader's data, if elsewhere
    num_targets: int


def data_of(loader: Any) -> Any:
    return loader.cluster_data.data if isinstance(loader, pyg.ClusterLoader) else loader.data


def sampler_name(loader: Any) -> str:
    return "node_sampler" if isinstance(loader, pyg.NodeLoader) else "link_sampler"


def sampler_of(loader: Any) -> Any:
    sampler = getattr(loader, sampler_name(loader))
    if (
        not isinstance(sampler, NeighborSampler)
        or getattr(sampler, "sample_direction", None) != "forward"
    ):
        raise TypeError(
            f"convert knows only a plain NeighborSampler, not this {type(sampler).__name__}."
        )
    return sampler


def columns_of(sampler: Any) -> dict[Key, tuple[Tensor, Tensor]]:
    """For each relation: where each target's edges start, and all the edges' sources."""
    if not hasattr(sampler, "row_dict"):
        return {None: (sampler.colptr, sampler.row)}
    names = sampler.to_rel_type.items()
    return {key: (sampler.colptr_dict[name], sampler.row_dict[name]) for key, name in names}


def fan_outs_of(sampler: Any) -> dict[Key, list[int]]:
    if not hasattr(sampler, "row_dict"):
        return {None: sampler.num_neighbors.get_values()}
    return sampler.num_neighbors.get_values(sampler.edge_types)


def relations_of(loader: Any) -> dict[Key, Relation]:
    data = data_of(loader)
    if isinstance(loader, NEIGHBOUR_LOADERS):
        sampler = sampler_of(loader)
        places = sampler.perm if isinstance(sampler.perm, dict) else {None: sampler.perm}
        return {
            key: Relation(torch.stack([row, ptr2index(ptr)]), places.get(key), len(ptr) - 1)
            for key, (ptr, row) in columns_of(sampler).items()
        }
    if isinstance(loader, pyg.ClusterLoader):
        parts = loader.cluster_data.partition
        index = torch.stack([ptr2index(parts.indptr), parts.index])
        index = index if parts.sparse_format == "csr" else index.flip(0)
        return {None: Relation(index, None, data.num_nodes)}
    if isinstance(loader, pyg.GraphSAINTSampler):
        row, col, places = loader.adj.coo()
        return {None: Relation(torch.stack([row, col]), places, data.num_nodes)}
    if isinstance(data, HeteroData):
        return {
            key: Relation(s.edge_index, None, data[key[-1]].num_nodes)
            for key, s in data.edge_items()
        }
    assert isinstance(data, Data)
    return {None: Relation(data.edge_index, None, data.num_nodes)}
