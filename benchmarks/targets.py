"""Each speed and memory target, beside its measured figure."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import dropout_edge
from tqdm.auto import tqdm

from benchmarks.contenders import (
    cheb,
    features,
    gcn,
    on_edges,
    only,
    seeded,
)
from benchmarks.graphs import Graphs
from benchmarks.measure import Result, Step, milliseconds, race, table, training_step
from pyg_spectral import convert, filters, nn


class Target(NamedTuple):
    what: str
    graph: str
    figures: str
    ratio: float
    least: float = 0.0
    most: float = math.inf

    def row(self) -> list[str]:
        goal = f"≥ {self.least:g}" if self.least else f"≤ {self.most:g}"
        verdict = "met" if self.least <= self.ratio <= self.most else "**missed**"
        return [self.what, self.graph, self.figures, f"{self.ratio:.3g}", goal, verdict]


HEADER = ["Comparison", "Graph", "Measured", "Ratio", "Target", ""]


def ratio(what: str, graph: str, top: Result, bottom: Result, **goal: float) -> Target:
    figures = f"{milliseconds(top.seconds)} / {milliseconds(bottom.seconds)} ms"
    return Target(what, graph, figures, top.over(bottom), **goal)


def appnp_twin(degree: int = 10) -> nn.FilterProp:
    """A learnable Chebyshev filter that starts as APPNP's polynomial, so that outputs agree."""

    def response(eigenvalues: Tensor) -> Tensor:
        step = 0.9 * (1 - eigenvalues)
        return 0.1 * sum(step**k for k in range(degree)) + step**degree

    return nn.FilterProp(filters.Chebyshev(degree, init=response))


def memory_and_batches(graphs: Graphs) -> Iterator[Target]:
    graph = graphs.get("Twitter")
    x = features(graph, 64)
    for layer, make, peer in (("GCNConv", gcn, "PyG cached"), ("ChebConv", cheb, "PyG")):
        ours, theirs = race(only(make(graph, x), "ours", peer), 1).values()
        figures = f"{theirs.peak / 1e6:,.0f} / {ours.peak / 1e6:,.0f} MB"
        what = f"Peak memory, PyG's `{layer}` / ours"
        yield Target(what, "Twitter", figures, theirs.peak / ours.peak, 10)

    graph = graphs.get("Los-loop")
    found = race(only(cheb(graph, features(graph, 32, 32, 12), terms=3), "ours", "PyG"))
    what = "PyG's `ChebConv(K=3)` / ours, `x` of `[32, 12, 207, 32]`"
    yield ratio(what, "Los-loop", found["PyG"], found["ours"], least=10)


def new_graphs(graphs: Graphs) -> Iterator[Target]:
    pubmed = graphs.get("PubMed")
    thinned = [
        Data(edge_index=dropout_edge(pubmed.edge_index, 0.2)[0], num_nodes=pubmed.num_nodes)
        for _ in range(4)
    ]
    for name, stream, deep_goal in (
        ("MUTAG batches", graphs.mutag_batches(), 2),
        ("PROTEINS batches", graphs.protein_batches(), 2),
        ("PubMed, edge dropout", thinned, 3),
    ):
        inputs = [(features(graph, 64), graph.edge_index) for graph in stream]

        def contender(
            layer: type, options: tuple[int, ...], depth: int, inputs: list = inputs
        ) -> Step:
            torch.manual_seed(0)
            convs = [(layer(64, 64, *options), "x, e -> x") for _ in range(depth)]
            model = pyg.Sequential(
                "x, e", [m for conv in convs for m in (conv, torch.nn.ReLU())][:-1]
            )
            pairs = cycle(inputs)

            def step() -> Tensor:
                x, edge_index = next(pairs)
                return training_step(model, x, edge_index.clone())()  # a tensor never seen before

            return step

        for layer, options in (("GCNConv", ()), ("ChebConv", (3,))):
            for depth, goal in ((1, 1), (3, deep_goal)):
                sides = {"ours": getattr(nn, layer), "PyG": getattr(pyg, layer)}
                found = race(
                    {k: partial(contender, v, options, depth) for k, v in sides.items()}, 7
                )
                what = f"A new graph each step, {depth} × `{layer}`: PyG / ours"
                yield ratio(what, name, found["PyG"], found["ours"], least=goal)


def learned_weights(graphs: Graphs) -> Iterator[Target]:
    graph = graphs.get("Twitter")
    x, weight = features(graph, 64), torch.rand(graph.num_edges).add_(0.5).requires_grad_()

    def contender(layer: type) -> Step:
        return training_step(seeded(layer, 64, 64), x, graph.edge_index.clone(), weight)

    found = race(
        {"ours": partial(contender, nn.GCNConv), "PyG": partial(contender, pyg.GCNConv)}, 3
    )
    what = "Weights that need a gradient: PyG's `GCNConv` / ours"
    yield ratio(what, "Twitter", found["PyG"], found["ours"], least=5)


def magnetic(graphs: Graphs) -> Iterator[Target]:
    """Each pair of nodes keeps one direction, so that every entry is complex."""
    for name, columns in (("Cora", 16), ("PubMed", 64), ("Twitter", 32)):
        graph = graphs.get(name)
        one_way = graph.edge_subgraph(graph.edge_index[0] < graph.edge_index[1])
        x = features(graph, columns)
        sides = {
            label: on_edges(nn.FilterConv(columns, columns, filters.Chebyshev(10), q=q), x, edges)
            for label, q, edges in (("magnetic", 0.1, one_way), ("real", None, graph))
        }
        what = f"`FilterConv` of degree 10 at {columns} columns, magnetic / real"
        yield ratio(what, name, *race(sides, agree=False).values(), most=3)


def compiled(graphs: Graphs) -> Iterator[Target]:
    layers = {
        "`GCNConv`": nn.GCNConv(64, 64),
        "`ChebConv(K=4)`": nn.ChebConv(64, 64, 4),
        "The filter": appnp_twin(),
        "Three `GCNConv`s with ReLU": convert(pyg.GCN(64, 64, 3)),
    }
    for label, layer in layers.items():
        torch.compiler.reset()
        for name in ("Twitter", "PubMed"):
            graph = graphs.get(name)
            x = features(graph, 64)
            found = race(
                {"eager": on_edges(layer, x, graph), "compiled": on_edges(layer, x, graph, True)},
                15,
            )
            yield ratio(
                f"{label}, compiled / eager", name, found["compiled"], found["eager"], most=1
            )


def kept_for_backward(layer: torch.nn.Module, x: Tensor, graph: Data) -> int:
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), lambda _: None):
        layer(x, graph.edge_index)
    return sum(sizes)


def scaling(graphs: Graphs) -> Iterator[Target]:
    graph = graphs.get("Tolokers")
    kept = [kept_for_backward(appnp_twin(degree), features(graph, 64), graph) for degree in (30, 3)]
    figures = f"{kept[0] / 1e6:.3f} / {kept[1] / 1e6:.3f} MB"
    yield Target(
        "Kept for backward, degree 30 / 3", "Tolokers", figures, round(kept[0] / kept[1], 3), most=1
    )

    # Both sizes exceed the CPU's cache, whose edge would otherwise show as a jump.
    roads = graphs.get("New York")
    copies = Batch.from_data_list([roads] * 10)
    for what, small, large in (
        ("edges", (roads, 64, 3), (copies, 64, 3)),
        ("columns", (roads, 64, 3), (roads, 640, 3)),
        ("degree", (roads, 64, 3), (roads, 64, 30)),
    ):
        sizes = {"small": small, "large": large}
        found = race(
            {k: on_edges(appnp_twin(d), features(g, c), g) for k, (g, c, d) in sizes.items()},
            3,
            agree=False,
        )
        # Linear growth gives 10 and quadratic 100. 15 leaves room for the memory hierarchy.
        yield ratio(
            f"Time at ten times the {what}", "New York", found["large"], found["small"], most=15
        )
        top, bottom = found["large"].peak, found["small"].peak
        figures = f"{top / 1e6:,.0f} / {bottom / 1e6:,.0f} MB"
        yield Target(f"Memory at ten times the {what}", "New York", figures, top / bottom, most=15)


def report(graphs: Graphs) -> str:
    groups = memory_and_batches, new_graphs, learned_weights, magnetic, compiled, scaling
    return table(
        HEADER, [target.row() for group in tqdm(groups, leave=False) for target in group(graphs)]
    )
