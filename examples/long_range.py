"""Predict each node's distance from a source, and each graph's diameter, in a fixed time."""

import copy
import math
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_spectral import Eigenbasis, Graph, convert, filters, nn
from pyg_spectral.transforms import AddEigenbasis

from baselines import Residual, Unweighted
from common import mean_and_spread, print_table
from graph_properties import PARTS, generate
from study import Score, Settings, TaskParser, evaluate

HIDDEN, BATCH_SIZE, CHECKS = 40, 32, 20


def blocks(first: tuple[int, int], second: tuple[int, int]) -> list[Settings]:
    """Two numbers of layers and sizes with either norm, and the first at two more rates."""
    grid = [
        {"layers": layers, "size": size, "norm": norm, "lr": 3e-3}
        for layers, size in (first, second)
        for norm in ("batch", "layer")
    ]
    return [*grid, grid[0] | {"lr": 1e-3}, grid[0] | {"lr": 1e-2}]


# Six for each model. The size is a layer's hops, or the number of a Spline's coefficients.
CANDIDATES = {
    "ChebConv": blocks((4, 16), (8, 4)),
    "StableChebConv": [
        {"layers": layers, "size": size, "epsilon": epsilon, "lr": lr}
        for layers, size in ((4, 16), (8, 4))
        for epsilon, lr in ((0.5, 1e-2), (0.5, 3e-3), (0.1, 3e-3))
    ],
    "ResidualGNN": blocks((4, 16), (8, 8)),
    "FourierConv": blocks((4, 32), (8, 16)),
    "PyG GCNConv": blocks((20, 1), (12, 1)),
}


class StableChebNet(torch.nn.Module):
    def __init__(self, layers: int, hops: int, epsilon: float) -> None:
        super().__init__()
        self.encoder = torch.nn.Linear(2, HIDDEN)
        self.convs = torch.nn.ModuleList(
            nn.StableChebConv(HIDDEN, K=hops + 1, epsilon=epsilon) for _ in range(layers)
        )

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        x = self.encoder(x)
        for conv in self.convs:
            x = conv(x, graph)
        return x


def body(name: str, settings: Settings) -> torch.nn.Module:
    layers, size = settings["layers"], settings["size"]
    if name == "StableChebConv":
        return StableChebNet(layers, size, settings["epsilon"])
    norm = (torch.nn.BatchNorm1d if settings["norm"] == "batch" else torch.nn.LayerNorm)(HIDDEN)
    if name == "ResidualGNN":
        filter = filters.Chebyshev(size, channels=HIDDEN)
        return nn.ResidualGNN(2, HIDDEN, layers, norm=norm, filter=filter)
    convs = {
        "ChebConv": partial(nn.ChebConv, K=size + 1),
        "FourierConv": lambda i, o: Unweighted(
            nn.FourierConv(i, o, filters.Spline(size, channels=o))
        ),
        # Converted, it gives the same numbers, and takes more steps in its time.
        "PyG GCNConv": lambda i, o: convert(pyg.GCNConv(i, o)),
    }
    return Residual(2, HIDDEN, layers, norm=norm, conv=convs[name])


class Prepared(NamedTuple):
    data: Batch
    graph: Graph | Eigenbasis


class Predictor(torch.nn.Module):
    def __init__(self, body: torch.nn.Module) -> None:
        super().__init__()
        self.body = body
        self.distance = pyg.MLP([HIDDEN, HIDDEN, 1], norm=None)
        self.diameter = pyg.MLP([2 * HIDDEN, HIDDEN, 1], norm=None)

    def forward(self, batch: Prepared) -> Tensor:
        """Each graph's mean squared error on the distance and on the diameter, `[graphs, 2]`."""
        data, x = batch.data, self.body(batch.data.x, batch.graph)
        mean, top = (
            partial(pool, batch=data.batch, size=data.num_graphs)
            for pool in (pyg.global_mean_pool, pyg.global_max_pool)
        )
        distance = self.distance(x) - data.distance[:, None]
        diameter = self.diameter(torch.cat([mean(x), top(x)], 1)) - data.diameter[:, None]
        return torch.cat([mean(distance.square()), diameter.square()], 1)


def batches(name: str, graphs: list[Data]) -> list[Prepared]:
    """Collated once, so that the time goes to the model."""
    takes_basis = name == "FourierConv"
    graphs = list(map(AddEigenbasis(), graphs)) if takes_basis else graphs
    starts = range(0, len(graphs), BATCH_SIZE)
    collated = [Batch.from_data_list(graphs[start : start + BATCH_SIZE]) for start in starts]
    return [Prepared(b, (Eigenbasis if takes_basis else Graph).from_data(b)) for b in collated]


@torch.no_grad()
def log_errors(model: Predictor, part: list[Prepared]) -> Tensor:
    return torch.cat([model.eval()(batch) for batch in part]).mean(0).log10()


def fit(
    name: str, parts: dict[str, list[Prepared]], minutes: float, settings: Settings, seed: int
) -> Score:
    """Train for so many minutes of CPU time, and keep the best weights on validation."""
    model, train = Predictor(body(name, settings)), parts["train"]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    most_steps = settings.get("epochs", math.inf) * len(train)
    start, steps, order, progress, best = time.process_time(), 0, [], 0.0, None
    for check in range(1, CHECKS + 1):
        model.train()
        while progress < check / CHECKS:
            order = order or torch.randperm(len(train)).tolist()
            # A short warm-up, then a straight line down to zero.
            optimizer.param_groups[0]["lr"] = settings["lr"] * min(50 * progress, 1 - progress)
            optimizer.zero_grad()
            model(train[order.pop()]).mean(0).log().sum().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            steps += 1
            progress = max((time.process_time() - start) / (60 * minutes), steps / most_steps)
        validation = -log_errors(model, parts["validation"]).mean().item()
        if best is None or validation >= best.validation:
            best = Score(validation, math.nan, copy.deepcopy(model))
    spent = (time.process_time() - start) / 60, steps / len(train)
    errors = log_errors(best.model, parts["test"])
    return best._replace(test=-errors.mean().item(), details=(*errors.tolist(), *spent))


def errors_of_the_mean(graphs: dict[str, list[Data]]) -> Iterator[str]:
    for target in ("distance", "diameter"):
        mean = torch.cat([graph[target] for graph in graphs["train"]]).mean()
        errors = [(graph[target] - mean).square().mean() for graph in graphs["test"]]
        yield f"{torch.stack(errors).mean().log10():.2f}"


parser = TaskParser(__doc__, [], runs=3, models=CANDIDATES)
parser.add_shortening("--minutes", type=float, default=10, help="of CPU time, for each run")
parser.add_shortening("--share", type=float, default=1, help="of the graphs, for a quick run")
args = parser.parse_args()
torch.set_num_threads(1)
torch.set_flush_denormal(True)
graphs, rows = {part: generate(part, args.share) for part in PARTS}, []
for name in args.models:
    parts = {part: batches(name, graphs[part]) for part in PARTS}
    fifth = parts | {"train": parts["train"][::5]}
    run, trial = (
        partial(fit, name, parts, args.minutes),
        partial(fit, name, fifth, args.minutes / 10),
    )
    scores = evaluate(f"GraphProperties/{name}", run, CANDIDATES[name], args, trial=trial)
    *errors, minutes, epochs = zip(*(score.details for score in scores), strict=True)
    rows.append(
        [
            name,
            *(mean_and_spread(column, 2) for column in errors),
            f"{sum(p.numel() for p in scores[0].model.parameters()):,}",
            f"{statistics.mean(minutes):.1f}",
            f"{statistics.mean(epochs):.0f}",
        ]
    )
rows.append(["The training mean", *errors_of_the_mean(graphs), "", "", ""])
print_table(["Model", "Distance", "Diameter", "Parameters", "Minutes", "Epochs"], rows)
