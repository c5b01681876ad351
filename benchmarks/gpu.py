"""The table of speed-ups on a GPU, and the Triton kernel against cuSPARSE. It needs no dataset."""

import argparse
import warnings
from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch_geometric.data import Data

from benchmarks import speedups
from benchmarks.contenders import Contenders, features, seeded
from benchmarks.graphs import skewed_graph
from benchmarks.measure import race, table, training_step
from benchmarks.targets import appnp_twin
from pyg_spectral import Graph, convert

WIDTHS = (100, 47), (64, 64)


def grid(side: int, device: str) -> torch.Tensor:
    nodes = torch.arange(side * side, device=device).view(side, side)
    ends = [torch.stack([lines[:-1], lines[1:]]).flatten(1) for lines in (nodes, nodes.T)]
    return torch.cat([*ends, *(pairs.flip(0) for pairs in ends)], dim=1)


GRAPHS = {
    "10,000 edges": partial(skewed_graph, 10_000, 2_500),
    "2 million": partial(skewed_graph, 2_000_000, 66_000),
    "20 million": partial(skewed_graph, 20_000_000, 660_000),
    "100 million": partial(skewed_graph, 100_000_000, 3_300_000),
    "Grid": partial(grid, 1_000),
}


def on_new_graphs(graph: Data) -> Iterator[tuple[Contenders, bool]]:
    """As from a loader, so that neither side can reuse anything from the step before."""
    x = features(graph, 64).detach()
    if speedups.messages_fit(graph, 64):
        make = partial(seeded, lambda: pyg.GCN(64, 64, 3).to(x.device))
        models = {"ours": convert(make()), "PyG": make()}
        models["PyG compiled"] = torch.compile(make(), dynamic=True)
        for model in models.values():
            model.register_forward_pre_hook(lambda _, inputs: (inputs[0], inputs[1].clone()))
        yield {n: partial(training_step, m, x, graph.edge_index) for n, m in models.items()}, True


def kernel_ratios(graph: Data) -> Iterator[str]:
    for width, dtype in product((7, 64), (torch.float32, torch.bfloat16)):
        x = features(graph, width).to(dtype).detach().requires_grad_()
        step = partial(training_step, appnp_twin().to(x.device), x)
        sides = {k: partial(step, Graph.from_data(graph, kernel=k)) for k in ("sparse", "triton")}
        sparse, triton = race(sides, agree=dtype == torch.float32).values()
        yield f"{sparse.over(triton):.1f}×"


def main() -> None:
    rows = speedups.rows(WIDTHS) | {"A `GCN` of 3 layers, training on new graphs": on_new_graphs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")

    @cache
    def load(name: str) -> Data:
        torch.manual_seed(0)
        edge_index = GRAPHS[name]("cuda")
        return Data(edge_index=edge_index, num_nodes=int(edge_index.max()) + 1)

    print(speedups.ratio_table(speedups.measure(load, args.graphs, rows)), end="\n\n")
    columns = [f"{width} columns, {name}" for width in (7, 64) for name in ("float32", "bfloat16")]
    ratios = [[name, *kernel_ratios(load(name))] for name in args.graphs]
    print(table(["Degree 10: cuSPARSE / Triton", *columns], ratios))
    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    print(f"\nMeasured on: {torch.cuda.get_device_name()}, {versions}.")


if __name__ == "__main__":
    main()
