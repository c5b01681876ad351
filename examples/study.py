"""How the task examples train, choose their settings on validation data, and report."""

import argparse
import copy
import json
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch_geometric.data import Data

from common import mean_and_spread

Settings = dict[str, float | int | str | bool]


class Score(NamedTuple):
    validation: float
    test: float
    model: torch.nn.Module
    details: tuple[float, ...] = ()  # further figures, for the task's own table


Run = Callable[[Settings, int], Score]


class TaskParser(argparse.ArgumentParser):
    """The options of every task. `datasets` and `models` are those to choose from, if any."""

    def __init__(
        self, description: str, datasets: Iterable[str], runs: int, models: Iterable[str] = ()
    ) -> None:
        super().__init__(description=description)
        self.shortenings: list[argparse.Action] = []
        self.add_argument("--root", type=Path, default="data", help="a writable folder of datasets")
        for option, names in (("--datasets", list(datasets)), ("--models", list(models))):
            if names:
                self.add_argument(option, nargs="+", choices=names, default=names)
        self.add_argument(
            "--runs", type=int, choices=range(1, 11), default=runs, help="seeds or splits"
        )
        self.add_argument("--tune", action="store_true", help="choose and store the settings anew")
        self.add_shortening("--epochs", type=int, help="instead of the stored number")

    def add_shortening(self, option: str, **how: object) -> None:
        """An option for a quick run, whose choice of settings must not replace the stored one."""
        self.shortenings.append(self.add_argument(option, **how))

    def parse_args(self) -> argparse.Namespace:
        args = super().parse_args()
        for action in self.shortenings:
            if args.tune and getattr(args, action.dest) != action.default:
                self.error(f"--tune is not allowed with --{action.dest}")
        return args


def evaluate(
    name: str,
    run: Run,
    candidates: list[Settings],
    args: argparse.Namespace,
    tuning_runs: int = 1,
    runs: Sequence[int] | None = None,
    trial: Run | None = None,
) -> list[Score]:
    """`run(settings, number)` for each run, with the settings stored as `dataset/model`.

    With `--tune`, the candidate with the best validation score on the first runs is stored.
    `trial` is a cheaper stand-in for `run` during that search.
    """
    dataset, model = name.split("/")
    path, runs = Path(__file__).parent / "settings" / f"{dataset}.json", runs or range(args.runs)

    def seeded(run: Run, settings: Settings, number: int) -> Score:
        torch.manual_seed(number)
        return run(settings | ({"epochs": args.epochs} if args.epochs else {}), number)

    scores = []
    if args.tune:
        trials = [[seeded(trial or run, c, n) for n in runs[:tuning_runs]] for c in candidates]
        means = [statistics.mean(score.validation for score in tried) for tried in trials]
        print(f"{name}: validation {[round(mean, 2) for mean in means]}", file=sys.stderr)
        best = means.index(max(means))
        scores = [] if trial else trials[best]
        stored = (json.loads(path.read_text()) if path.exists() else {}) | {model: candidates[best]}
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    settings = json.loads(path.read_text())[model]
    scores += [seeded(run, settings, number) for number in runs[len(scores) :]]
    print(name, *summary(scores, digits=2), file=sys.stderr)
    return scores


def evaluate_splits(
    name: str, run: Run, candidates: list[Settings], args: argparse.Namespace
) -> list[Score]:
    """One split's validation nodes are another's test nodes, so each is tuned by itself."""
    return [
        evaluate(f"{name}, split {split}", run, candidates, args, runs=[split])[0]
        for split in range(args.runs)
    ]


def summary(scores: list[Score], digits: int = 1) -> list[str]:
    """Validation, then test."""
    return [mean_and_spread((score[part] for score in scores), digits) for part in (0, 1)]


def accuracy(out: Tensor, y: Tensor) -> float:
    return 100 * (out.argmax(1) == y).float().mean().item()


def roc_auc(out: Tensor, y: Tensor) -> float:
    return 100 * roc_auc_score(y, out[:, 1] - out[:, 0])


def fit_nodes(
    model: torch.nn.Module,
    inputs: tuple,
    data: Data,
    split: int | None,
    settings: Settings,
    metric: Callable[[Tensor, Tensor], float] = accuracy,
) -> Score:
    """Full-batch training with Adam, tested at the best of every fifth epoch."""
    masks = data.train_mask, data.val_mask, data.test_mask
    train, validation, test = (mask if split is None else mask[:, split] for mask in masks)
    named = list(model.named_parameters())
    filters = {"params": [p for n, p in named if "filter." in n], "weight_decay": 0.0}
    optimizer = torch.optim.Adam(
        [
            {"params": [p for n, p in named if "filter." not in n]},
            filters | {"lr": settings.get("filter_lr", settings["lr"])},
        ],
        lr=settings["lr"],
        weight_decay=settings.get("weight_decay", 0.0),
    )
    epochs, best = settings["epochs"], Score(-1.0, 0.0, model)
    # The rate falls to zero over the last third of the epochs.
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda e: min(1, 3 - 3 * e / epochs))
    for epoch in range(1, epochs + 1):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(*inputs)[train], data.y[train]).backward()
        optimizer.step()
        schedule.step()
        if epoch % 5 == 0 or epoch == epochs:
            with torch.no_grad():
                out = model.eval()(*inputs)
            score = metric(out[validation], data.y[validation])
            if score >= best.validation:
                best = Score(score, metric(out[test], data.y[test]), copy.deepcopy(model))
    return best
