"""Forecast Los-loop's speeds 15 minutes ahead, with ChebConv over batch and time axes."""

import statistics
import time
from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from pyg_spectral import nn

from common import los_loop, mean_and_spread, print_table
from study import Score, Settings, TaskParser, evaluate

HISTORY, HORIZON = 12, 3  # in steps of five minutes
LAYERS = {
    "ChebConv": partial(nn.ChebConv, K=3),
    "PyG ChebConv": partial(pyg.ChebConv, K=3),
    "No graph (K=1)": partial(nn.ChebConv, K=1),
}
CANDIDATES = [{"epochs": 3, "lr": 3e-3, "hidden": 16}]


class Forecaster(torch.nn.Module):
    """From `[batch, time, sensors]`, the change of each sensor's speed."""

    def __init__(self, layer: str, hidden: int) -> None:
        super().__init__()
        self.embed, self.conv = torch.nn.Linear(2, hidden), LAYERS[layer](hidden, hidden)
        self.head = torch.nn.Linear(HISTORY * hidden, 1)

    def forward(self, history: Tensor) -> Tensor:
        last = history[:, -1]
        x = torch.stack([history - 60, history - last[:, None]], dim=-1) / 10
        x = self.conv(self.embed(x).relu(), edge_index, edge_weight).relu()
        return last + 10 * self.head(x.transpose(1, 2).flatten(2)).squeeze(-1)


def windows(speeds: Tensor) -> tuple[Tensor, Tensor]:
    cut = speeds.unfold(0, HISTORY + HORIZON, 1).transpose(1, 2)[: args.windows]
    return cut[:, :HISTORY], cut[:, -1]


@torch.no_grad()
def error(model: Forecaster, history: Tensor, future: Tensor) -> float:
    return F.l1_loss(torch.cat([model(part) for part in history.split(32)]), future).item()


def run(layer: str, settings: Settings, seed: int) -> Score:
    model, start = Forecaster(layer, settings["hidden"]), time.perf_counter()
    batches = [
        b for _ in range(settings["epochs"]) for b in torch.randperm(len(train[0])).split(32)
    ]
    optimizer = torch.optim.Adam(model.parameters(), settings["lr"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        F.l1_loss(model(train[0][batch]), train[1][batch]).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - start
    return Score(-error(model, *validation), -error(model, *test), model, (seconds,))


parser = TaskParser(__doc__, [], runs=3, models=LAYERS)
parser.add_shortening("--windows", type=int, help="use only so many of each part, for a quick run")
args = parser.parse_args()
edge_index, edge_weight, speeds = los_loop(args.root)
train, validation, test = map(windows, speeds.tensor_split([len(speeds) * n // 10 for n in (7, 8)]))

rows = []
for layer in args.models:
    scores = evaluate(f"Los-loop/{layer}", partial(run, layer), CANDIDATES, args)
    errors = [mean_and_spread((-score[part] for score in scores), 3) for part in (0, 1)]
    rows.append([layer, *errors, f"{statistics.median(score.details[0] for score in scores):.1f}"])
rows.append(["Last value", *(f"{F.l1_loss(h[:, -1], f):.3f}" for h, f in (validation, test)), ""])
print_table(["Model", "Validation MAE, mph", "Test MAE, mph", "Seconds to train"], rows)
