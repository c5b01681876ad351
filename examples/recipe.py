"""Kipf and Welling's two-layer model and training recipe, for any layer."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.nn import dropout

MakeLayer = Callable[[int, int], torch.nn.Module]


class TwoLayers(torch.nn.Module):
    def __init__(self, make: MakeLayer, data: Data, input_dropout: float = 0.5) -> None:
        super().__init__()
        self.conv1, self.conv2 = make(data.num_features, 16), make(16, int(data.y.max()) + 1)
        self.input_dropout = input_dropout

    def forward(self, x: Tensor, *graph: object) -> Tensor:
        x = self.conv1(self.drop_input(x), *graph).relu()
        return self.conv2(dropout(x, 0.5, self.training), *graph)

    def drop_input(self, x: Tensor) -> Tensor:
        return dropout(x, self.input_dropout, self.training)


class Run(NamedTuple):
    accuracy: float  # on the test nodes, in percent
    epoch_seconds: float  # the median training step


def train(
    model: TwoLayers, x: Tensor, graph: tuple, data: Data, epochs: int = 200, patience: int = 0
) -> Run:
    """Adam at 0.01 (0.001 for a filter), and L2 on the first layer's matrices only.

    With `patience`, it stops once the validation loss exceeds the mean of that many
    before it. The last weights are tested.
    """
    named = list(model.named_parameters())
    decayed = [p for name, p in named if name.startswith("conv1.lin")]
    optimizer = torch.optim.Adam(
        [
            {"params": decayed, "weight_decay": 5e-4},
            {"params": [p for name, p in named if name.startswith("conv2.lin")]},
            {"params": [p for name, p in named if ".filter." in name], "lr": 1e-3},
        ],
        lr=0.01,
    )
    seconds, losses = [], []
    for _ in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        out = model.train()(x, *graph)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        if patience:
            with torch.no_grad():
                out = model.eval()(x, *graph)
                penalty = 5e-4 / 2 * sum(p.square().sum() for p in decayed)
                losses.append(
                    float(F.cross_entropy(out[data.val_mask], data.y[data.val_mask]) + penalty)
                )
            if len(losses) > patience + 1 and losses[-1] > statistics.mean(
                losses[-patience - 1 : -1]
            ):
                break
    with torch.no_grad():
        correct = model.eval()(x, *graph).argmax(1) == data.y
    return Run(100 * correct[data.test_mask].float().mean().item(), statistics.median(seconds))
