"""Our layers against PyG as it comes and at its best, over graphs, widths and kinds of step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib.pyplot as plt
import torch
from torch import Tensor
from torch_geometric.data import Data
from tqdm.auto import tqdm

from benchmarks import drop_ins
from benchmarks.contenders import (
    SPARSE_PEERS,
    Contenders,
    cheb,
    features,
    gcn,
    on_edges,
    only,
    sparse_appnp,
)
from benchmarks.graphs import Graphs
from benchmarks.measure import milliseconds, race, table, training_step
from pyg_spectral import filters, nn
from pyg_spectral.nn.models.parts import Encoder

GRAPHS = "Los-loop", "Cora", "PROTEINS", "PubMed", "Twitter", "New York", "Hubs", "Cliques"
WIDTHS = (16, 7), (20, 52), (64, 64), (100, 47)
FAMILIES = {
    "Chebyshev": lambda width: filters.Chebyshev(10),
    "GPR": lambda width: filters.GPR(10),
    "Monomial": lambda width: filters.Monomial(10),
    "Bernstein": lambda width: filters.Bernstein(10),
    "ChebyshevInterpolant": lambda width: filters.ChebyshevInterpolant(10),
    "Jacobi, per channel": lambda width: filters.Jacobi(10, channels=width),
    "Spline": lambda width: filters.Spline(),
    "Heat": lambda width: filters.Heat(1.0, learnable=True),
}


class Cell(NamedTuple):
    """Ratios of PyG's time over ours, one for each case."""

    default: list[float]
    best: list[float]


Rows = dict[str, Callable[[Data], Iterator[tuple[Contenders, bool]]]]


def messages_fit(graph: Data, width: int) -> bool:
    """PyG holds several tensors of messages, and on a CPU takes seconds for each."""
    return (graph.num_edges + graph.num_nodes) * width * 4 <= (1e10 if graph.is_cuda else 8e8)


def drop_in(
    make: Callable[..., Contenders], widths: tuple, gradients: tuple[bool | None, ...], graph: Data
) -> Iterator[tuple[Contenders, bool]]:
    """`gradients` says whether `x` needs one; `None` is inference."""
    for number, (inputs, outputs) in enumerate(widths):
        gradient = gradients[number % len(gradients)]
        x = features(graph, inputs).requires_grad_(bool(gradient))
        contenders = make(graph, x, outputs, training=gradient is not None)
        if not messages_fit(graph, max(inputs, outputs)):
            contenders = only(contenders, "ours", *SPARSE_PEERS)
        yield contenders, True


def sage(graph: Data, x: Tensor, outputs: int, training: bool) -> Contenders:
    return drop_ins.contenders("SAGEConv", graph, x, outputs, training)


def learnable_filters(graph: Data) -> Iterator[tuple[Contenders, bool]]:
    for number, make in enumerate(FAMILIES.values()):
        x = features(graph, (7, 47, 64, 20)[number % 4])
        layer = nn.FilterProp(make(x.size(1)), degree=10)
        yield {"ours": on_edges(layer, x, graph), "APPNP": sparse_appnp(graph, x)}, False


def rows(widths: tuple = WIDTHS) -> Rows:
    mixed = False, True, True, False
    return {
        "`GCNConv`, training": partial(drop_in, gcn, widths, mixed),
        "`GCNConv`, training, 256 columns": partial(drop_in, gcn, ((256, 256),), (True,)),
        "`GCNConv`, inference": partial(drop_in, gcn, widths, (None,)),
        "`ChebConv(K=3)`, training": partial(drop_in, partial(cheb, terms=3), widths, mixed),
        "`SAGEConv`, training": partial(drop_in, sage, widths, mixed),
        "A learnable filter of degree 10, training": learnable_filters,
    }


def measure(
    load: Callable[[str], Data], names: Sequence[str], rows: Rows
) -> dict[str, dict[str, Cell]]:
    found: dict[str, dict[str, Cell]] = {}
    torch.compiler.config.recompile_limit = 100  # beyond it, a compiled peer would run uncompiled
    for row, cases in rows.items():
        torch.compiler.reset()
        for name in tqdm(names, row, leave=False):
            cell = found.setdefault(row, {})[name] = Cell([], [])
            for contenders, agree in cases(load(name)):
                if len(contenders) > 1:
                    results = race(contenders, agree=agree)
                    ours = results.pop("ours")
                    ratios = {peer: result.over(ours) for peer, result in results.items()}
                    cell.best.append(min(ratios.values()))
                    cell.default.extend([ratios["PyG"]] if "PyG" in ratios else [])
                    tqdm.write(f"{row}, {name}: {ours.seconds * 1e3:.2f} ms, {_rounded(ratios)}")
    return found


def dense_share(graphs: Graphs, names: tuple[str, ...] = GRAPHS[1:6]) -> str:
    """A `GCNConv`'s training step at 256 columns, beside its three dense products alone."""
    found = []
    for name in names:
        graph = graphs.get(name)
        x, layer, alone = features(graph, 256), nn.GCNConv(256, 256), Encoder(256, 256, bias=False)
        sides = {"ours": on_edges(layer, x, graph), "dense": partial(training_step, alone, x)}
        whole, dense = race(sides, agree=False).values()
        times = f"{milliseconds(whole.seconds)} / {milliseconds(dense.seconds)} ms"
        found.append(f"{times}, {whole.over(dense):.2f}×")
    return table(["256 columns", *names], [["`GCNConv` / its dense products alone", *found]])


def _rounded(ratios: dict[str, float]) -> str:
    return ", ".join(f"{peer} {ratio:.2f}×" for peer, ratio in ratios.items())


def report(graphs: Graphs, picture: Path) -> str:
    found = measure(graphs.get, GRAPHS, rows())
    figure, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
    for number, (row, cells) in enumerate(found.items()):
        points = [(i + (number - 2.5) / 9, r) for i, n in enumerate(GRAPHS) for r in cells[n].best]
        ax.plot(*zip(*points, strict=True), "o", label=row.replace("`", ""), alpha=0.7)
    ax.axhline(1, color="black", linewidth=0.8)
    ax.set_xticks(range(len(GRAPHS)), GRAPHS)
    ax.set(yscale="log", ylabel="PyG's best time / ours, for each case")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.3)
    ax.legend(loc="upper left", fontsize="small")
    figure.savefig(picture, dpi=100)
    image = f"![PyG's best time over ours]({picture.parent.name}/{picture.name})"
    return f"{image}\n\n{ratio_table(found)}"


def ratio_table(found: dict[str, dict[str, Cell]]) -> str:
    lines = [[row, *map(_both, cells.values())] for row, cells in found.items()]
    return table(["Speed-up", *next(iter(found.values()))], lines)


def _both(cell: Cell) -> str:
    default = f" ({geometric_mean(cell.default):.1f})" if cell.default else ""
    return f"{geometric_mean(cell.best):.1f}×{default}" if cell.best else ""
