"""Both drop-ins against every way to run PyG's, on every graph and width."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from tqdm.auto import tqdm

from benchmarks.contenders import SPARSE_PEERS, cheb, features, gcn, only
from benchmarks.graphs import NAMES, Graphs
from benchmarks.measure import Result, milliseconds, race, table

COLUMNS = 16, 64, 256
LAYERS = {"GCNConv": gcn, "ChebConv(K=4)": cheb}
MOST_MESSAGE_BYTES = 1e9  # PyG holds several such tensors, and takes seconds for each
Grid = dict[tuple[str, str, int], dict[str, Result]]


def measure(graphs: Graphs) -> Grid:
    found = {}
    for layer, columns in tqdm([(layer, c) for layer in LAYERS for c in COLUMNS], leave=False):
        torch.compiler.reset()
        for name in NAMES:
            graph = graphs.get(name)
            contenders = LAYERS[layer](graph, features(graph, columns))
            if (graph.num_edges + graph.num_nodes) * columns * 4 > MOST_MESSAGE_BYTES:
                contenders = only(contenders, "ours", *SPARSE_PEERS)
            if len(contenders) > 1:
                found[layer, name, columns] = race(contenders, rounds=3)
    return found


def report(found: Grid, picture: Path) -> str:
    figure, axes = plt.subplots(2, figsize=(10, 7), layout="constrained")
    text = [f"![PyG's time over ours]({picture.parent.name}/{picture.name})"]
    for layer, ax in zip(LAYERS, axes, strict=True):
        cases = [(n, c) for n in NAMES for c in COLUMNS if (layer, n, c) in found]
        results = [found[layer, *case] for case in cases]
        peers = list(dict.fromkeys(peer for result in results for peer in result))[1:]
        rows = [
            [*case, *(_cell(r, who) for who in ("ours", *peers))]
            for case, r in zip(cases, results, strict=True)
        ]
        text += [f"### `{layer}`", table(["Graph", "Columns", "Ours", *peers], rows)]
        for peer, marker in zip(peers, "osD^v", strict=False):
            points = [(i, r[peer].over(r["ours"])) for i, r in enumerate(results) if peer in r]
            ax.plot(*zip(*points, strict=True), marker, label=peer, alpha=0.8)
        ax.axhline(1, color="black", linewidth=0.8)
        ax.set_xticks(range(len(cases)), [f"{n} {c}" for n, c in cases], rotation=40, ha="right")
        ax.set(yscale="log", ylabel="PyG's time / ours", title=layer)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.grid(alpha=0.3)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(picture, dpi=100)
    return "\n\n".join(text)


def _cell(results: dict[str, Result], who: str) -> str:
    if who not in results:
        return "–"
    result = results[who]
    ratio = "" if who == "ours" else f"**{result.over(results['ours']):.1f}×** "
    return f"{ratio}{milliseconds(result.seconds)} ms, {result.peak / 1e6:,.0f} MB"
