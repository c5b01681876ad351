"""Run the CPU benchmarks, print their tables, and write the first into the performance page."""

import argparse
import re
import warnings
from pathlib import Path

import torch

from benchmarks import calls, drop_ins, eigenbases, out_of_core, scaling, speedups, targets
from benchmarks.graphs import Graphs
from benchmarks.measure import machine
from pyg_spectral.nn import GCNConv

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PARTS = {
    "speedups": lambda g: speedups.report(g, PAGE.parent / "images" / "speed.png"),
    "dense": speedups.dense_share,
    "drop-ins": drop_ins.report,
    "calls": calls.report,
    "targets": targets.report,
    "eigenbases": eigenbases.report,
    "scaling": scaling.report,
    "out-of-core": out_of_core.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder of datasets, which is only read")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.set_num_threads(2)
    graphs = Graphs(args.root)
    # Loading Numba would otherwise count towards the first peak of memory.
    GCNConv(1, 1)(torch.ones(1, 1), torch.zeros(2, 1, dtype=torch.int64))
    for part in args.parts:
        text = f"{PARTS[part](graphs)}\n\nMeasured on: {machine()}."
        print(text, end="\n\n", flush=True)
        if part == "speedups":
            before, _, after = re.split("<!-- /?speedups -->", PAGE.read_text())
            PAGE.write_text(f"{before}<!-- speedups -->\n\n{text}\n\n<!-- /speedups -->{after}")


if __name__ == "__main__":
    main()
