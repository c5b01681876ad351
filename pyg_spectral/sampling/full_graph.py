"""One relation of a loader's full graph, from which each batch takes its `Sample`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral._torch.devices import working_dtype
from pyg_spectral.graph.checks import check_weight_shape, check_weight_values
from pyg_spectral.graph.edges import Edges
from pyg_spectral.graph.samples.full_degree import loader_table
from pyg_spectral.graph.samples.sample import Reach, Sample
from pyg_spectral.kernels.degree_table import DIRECTED
from pyg_spectral.sampling.reach import BIDIRECTIONAL, reaches_of
from pyg_spectral.sampling.relations import (
    NEIGHBOUR_LOADERS,
    Key,
    Relation,
    data_of,
    relations_of,
    sampler_of,
)

_INSTEAD = "Use a layer that takes a sum or mean"


class FullGraph(NamedTuple):
    """The fields are as in `Sample`, but for all nodes and edges."""

    reach: Reach
    weight: Tensor | None = None  # in the order of the loader's data
    places: Tensor | None = None  # as in `Relation`
    counts: Tensor | None = None
    sums: Tensor | None = None
    unknown: str = ""

    def sample(self, index: Tensor, weight: Tensor | None, nodes: Tensor) -> Sample:
        """For the batch with these edges and weights, whose `nodes` have these numbers here."""
        counts, sums = (
            table if table is None else table.index_select(0, nodes.to(table.device))
            for table in (self.counts, self.sums)
        )
        return Sample(
            self.reach,
            index.to(torch.int32, copy=True).contiguous(),
            weight,
            counts,
            sums,
            self.unknown,
        )

    def weights_of(self, edges: Tensor | None) -> Tensor | None:
        """Those of the edges that a neighbour sampler has drawn."""
        if self.weight is None or edges is None:
            return None
        return self.weight[
            (edges if self.places is None else self.places[edges]).to(self.weight.device)
        ]


def full_graphs(loader: Any, weight_attr: str | None, model_hops: int) -> dict[Key, FullGraph]:
    relations = relations_of(loader)
    reaches = reaches_of(loader, relations, model_hops)
    sampler = sampler_of(loader) if isinstance(loader, NEIGHBOUR_LOADERS) else None
    graphs = {}
    for key, relation in relations.items():
        weight = _weight(data_of(loader), key, relation, weight_attr)
        graph = FullGraph(reaches[key], weight, relation.places)
        if key is not None and key[0] != key[-1]:
            graph = graph._replace(unknown=f"{key} joins two types of nodes. {_INSTEAD}")
        elif sampler is not None and sampler.is_temporal:
            graph = graph._replace(unknown=f"they depend on each seed's time. {_INSTEAD}")
        else:
            graph = _with_tables(graph, relation)
            both_ways = sampler is not None and sampler.subgraph_type.value == "bidirectional"
            if both_ways and graph.sums is not None and graph.sums[:, DIRECTED].any():
                graph = graph._replace(counts=None, sums=None, unknown=BIDIRECTIONAL)
        graphs[key] = graph
    return graphs


def _weight(data: Any, key: Key, relation: Relation, name: str | None) -> Tensor | None:
    if name is None or isinstance(data, tuple):  # a feature store gives a batch no edge attributes
        return None
    weight = (data if key is None else data[key]).get(name)
    # An `edge_weight` with several columns is some other layer's business.
    if weight is None or (name == "edge_weight" and weight.numel() != len(weight)):
        return None
    check_weight_shape(weight, relation.edge_index.to(weight.device))
    check_weight_values(weight)
    return weight.detach().flatten().clone()  # so that a later edit shows


def _with_tables(graph: FullGraph, relation: Relation) -> FullGraph:
    index, weight = relation.edge_index.long(), graph.weight
    graph = graph._replace(
        counts=loader_table(Edges(index, None, relation.num_targets), torch.float32)
    )
    if weight is None:
        return graph
    weight = weight.to(index.device)
    if relation.places is not None:  # in the data's order, which says which loop is a node's last
        index = torch.empty_like(index).index_copy_(1, relation.places.long(), index)
    edges = Edges(index, weight, relation.num_targets)
    return graph._replace(sums=loader_table(edges, working_dtype(weight.dtype)))
