"""Fill in hidden traffic sensors of Los-loop from their neighbours, with nothing to train."""

import argparse
from collections import defaultdict
from pathlib import Path

import torch

from pyg_spectral import interpolate

from common import los_loop, mean_and_spread, print_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", type=Path, default=Path("data"))
parser.add_argument("--runs", type=int, default=5, help="random choices of the hidden sensors")
args = parser.parse_args()
edge_index, edge_weight, speeds = los_loop(args.root)
speeds, shares, errors = speeds.T, (0.1, 0.5, 0.8), defaultdict(list)

for share in shares:
    for seed in range(args.runs):
        known = torch.randperm(len(speeds), generator=torch.manual_seed(seed)) >= share * len(
            speeds
        )
        readings = speeds.masked_fill(~known[:, None], torch.nan)
        mean = readings.nanmean(0)
        filled = interpolate(readings, known, edge_index, edge_weight)
        for name, guess in (("interpolate", filled), ("Mean of the known sensors", mean)):
            errors[name, share].append(float((guess - speeds)[~known].abs().mean()))

names = dict.fromkeys(name for name, _ in errors)
rows = [[name, *(mean_and_spread(errors[name, share], 2) for share in shares)] for name in names]
print_table(["Mean absolute error, mph", *(f"{share:.0%} hidden" for share in shares)], rows)
