"""What a call costs where the graph is small or new, so that Python's share of it shows."""

import gc
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import cycle
from statistics import geometric_mean

import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_undirected

from benchmarks.contenders import Contenders, cheb, features, gcn, on_edges, sparse_appnp
from benchmarks.eigenbases import fourier_layers
from benchmarks.graphs import Graphs
from benchmarks.measure import Step, race, status_bytes, table, training_step, with_peak
from benchmarks.targets import HEADER, Target
from pyg_spectral import convert, filters, nn

WIDTHS = (10, 27), (24, 24), (52, 19), (33, 45)


def over_widths(
    what: str, name: str, make: Callable[[int, int], Contenders], **goal: float
) -> Target:
    """The best peer's time over that of "ours", or for a goal of `most` its inverse."""
    ratios, times = [], []
    for widths in WIDTHS:
        results = race(make(*widths), 9, agree="APPNP" not in what and "Heat" not in what)
        ours = results.pop("ours")
        ratio = min(result.over(ours) for result in results.values())
        ratios.append(1 / ratio if "most" in goal else ratio)
        times.append(ours.seconds * 1e6)
    figures = f"{min(times):.0f} to {max(times):.0f} µs; {min(ratios):.2f} to {max(ratios):.2f}"
    return Target(what, name, figures, geometric_mean(ratios), **goal)


def known_graphs(graphs: Graphs) -> Iterator[Target]:
    def layer(
        make: Callable[..., Contenders], graph: Data, training: bool, i: int, o: int
    ) -> Contenders:
        return make(graph, features(graph, i), o, training=training)

    for name, goals in (("Los-loop", (1.2, 1.4)), ("Roads", (1.5, 2))):
        for training, goal in zip((False, True), goals, strict=True):
            what = f"PyG's best `GCNConv` / ours, {'training' if training else 'inference'}"
            yield over_widths(
                what, name, partial(layer, gcn, graphs.get(name), training), least=goal
            )
    roads = graphs.get("Roads")
    what = "PyG's best `ChebConv(K=4)` / ours, training"
    yield over_widths(what, "Roads", partial(layer, cheb, roads, True), least=3)

    def learnable(width: int, _: int) -> Contenders:
        x, layer = features(roads, width), nn.FilterProp(filters.Chebyshev(10))
        return {"ours": on_edges(layer, x, roads), "APPNP": sparse_appnp(roads, x)}

    yield over_widths(
        "PyG's best `APPNP` / a learnable filter of degree 10", "Roads", learnable, least=6
    )

    def heat(training: bool, learns: bool, width: int, _: int) -> Contenders:
        x, own = features(roads, width), nn.FilterProp(filters.Heat(1.0, learnable=learns))
        given = nn.FilterProp(filters.Chebyshev(own.num_hops, learnable=learns))

        def moving(layer: nn.FilterProp) -> Step:
            step, parameters = on_edges(layer, x, roads, training=training)(), [*layer.parameters()]

            def run() -> torch.Tensor:
                for parameter in parameters if training else ():
                    parameter.data.add_(1e-6)  # as an optimiser would, so that nothing is reused
                return step()

            return run

        return {"ours": partial(moving, own), "Chebyshev": partial(moving, given)}

    for label, case in {
        "inference": (False, True),
        "training with a fixed time": (True, False),
        "training the time": (True, True),
    }.items():
        what = f"`Heat` with its own degree / `Chebyshev` of that degree, {label}"
        yield over_widths(what, "Roads", partial(heat, *case), most=1.15)


def new_batches(graphs: Graphs) -> Iterator[Target]:
    batches = graphs.mutag_batches()

    def stream(model: torch.nn.Module, batches: list[Batch]) -> Step:
        following = cycle(batches)

        def step() -> torch.Tensor:
            batch = next(following)
            return training_step(model, batch.x, batch.edge_index.clone())()  # never seen before

        return step

    for kind, goal in ((pyg.GCN, 2.2), (pyg.GraphSAGE, 1.4), (pyg.GIN, 1.15)):

        def sides(width: int, _: int, kind: type = kind) -> Contenders:
            model = kind(7, width, 3)
            ours = convert(deepcopy(model))
            return {"ours": partial(stream, ours, batches), "PyG": partial(stream, model, batches)}

        what = f"Three layers of `{kind.__name__}`, training: PyG / converted"
        yield over_widths(what, "new MUTAG batches", sides, least=goal)
    yield from fourier_layers("new MUTAG batches", batches, True)


def kept_memory(count: int = 20_000) -> Target:
    """How far the resident memory grows when a layer trains on many graphs that all stay alive."""
    layer, x = nn.GCNConv(8, 8), torch.randn(20, 8, requires_grad=True)
    ring = torch.stack([torch.arange(20), torch.arange(20).roll(1)])
    indices = [to_undirected(ring) for _ in range(count + 1)]
    layer(x, indices.pop()).sum().backward()

    def train() -> int:
        before = status_bytes("VmRSS")
        for index in indices:
            layer(x, index).sum().backward()
        gc.collect()
        return status_bytes("VmRSS") - before

    kilobytes = with_peak(train)[0] / count / 1000
    return Target("kB kept for each graph", "a ring of 20 nodes", "", kilobytes, most=3)


def report(graphs: Graphs) -> str:
    torch.compiler.config.recompile_limit = 100
    targets = [kept_memory(), *known_graphs(graphs), *new_batches(graphs)]
    return table(HEADER, [target.row() for target in targets])
