"""The Triton kernel and cached cuSPARSE against each other, and against PyG.

python -m benchmarks.gpu --edges 10000 2000000 100000000
"""

import argparse
from functools import partial
from itertools import product

import torch
import torch_geometric.nn as pyg

from benchmarks.contenders import seeded
from benchmarks.graphs import skewed_graph
from benchmarks.measure import race, table, training_step
from benchmarks.targets import HEADER, appnp_twin, ratio
from pyg_spectral import Graph, nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[10_000, 2_000_000, 100_000_000])
    parser.add_argument(
        "--device", default="cuda", help="'cpu' is a dry run, for TRITON_INTERPRET=1 and few edges"
    )
    args = parser.parse_args()
    rows = []
    for edges, dtype in product(args.edges, (torch.float32, torch.bfloat16)):
        torch.manual_seed(0)
        nodes, name = edges // 30, f"{edges:,} edges, {dtype}"
        timed = partial(race, agree=dtype == torch.float32)  # PyG sums bfloat16 as it is
        edge_index = skewed_graph(edges, nodes, args.device)
        x = torch.randn(nodes, 64, dtype=dtype, device=args.device, requires_grad=True)
        graphs = {
            kernel: Graph(edge_index, None, nodes, kernel=kernel) for kernel in ("sparse", "triton")
        }

        layer = appnp_twin().to(args.device, dtype)
        found = timed({kernel: partial(training_step, layer, x, g) for kernel, g in graphs.items()})
        rows.append(
            ratio("Degree 10: cuSPARSE / Triton", name, found["sparse"], found["triton"], least=2)
        )
        for kind, sizes in (("GCNConv", (64, 64)), ("ChebConv", (64, 64, 4))):
            ours, theirs = (
                seeded(getattr(m, kind), *sizes).to(args.device, dtype) for m in (nn, pyg)
            )
            contenders = {
                kernel: partial(training_step, ours, x, g) for kernel, g in graphs.items()
            }
            alone = timed(contenders)
            rows.append(
                ratio(
                    f"`{kind}`: cuSPARSE / Triton", name, alone["sparse"], alone["triton"], least=1
                )
            )
            try:
                found = timed(contenders | {"PyG": partial(training_step, theirs, x, edge_index)})
            except torch.OutOfMemoryError:
                print(f"PyG's {kind} does not fit at {name}.")
                continue
            rows += [
                ratio(
                    f"`{kind}`: PyG / {k}",
                    name,
                    found["PyG"],
                    found[k],
                    least=1 if edges < 1e5 else 5,
                )
                for k in graphs
            ]
    print(torch.cuda.get_device_name() if args.device == "cuda" else args.device)
    print(table(HEADER, [row.row() for row in rows]))


if __name__ == "__main__":
    main()
