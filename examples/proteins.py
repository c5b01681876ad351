"""Classify PROTEINS' graphs in 10 folds: FourierConv with splines, ChebConv, and PyG's GCN."""

from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from sklearn.model_selection import StratifiedKFold
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader

from pyg_spectral import Eigenbasis, filters, nn
from pyg_spectral.transforms import AddEigenbasis

from common import print_table
from study import Score, Settings, TaskParser, accuracy, evaluate, summary

LAYERS = {
    "FourierConv": lambda i, o: nn.FourierConv(i, o, filters.Spline(channels=o)),
    "ChebConv": lambda i, o: nn.ChebConv(i, o, 3),
    "PyG GCNConv": pyg.GCNConv,
}
# One setting for all: in cross-validation, tuning on any fold would see the others' test graphs.
CANDIDATES = [{"epochs": 30, "lr": 3e-3, "hidden": 32}]


class Classifier(torch.nn.Module):
    def __init__(self, layer: str, hidden: int) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(
            LAYERS[layer](size, hidden) for size in (3, hidden, hidden)
        )
        self.head = pyg.MLP([3 * hidden, hidden, 2], dropout=0.2)

    def forward(self, batch: Batch) -> Tensor:
        takes_basis = isinstance(self.convs[0], nn.FourierConv)
        x, graph, pooled = (
            batch.x,
            Eigenbasis.from_data(batch) if takes_basis else batch.edge_index,
            [],
        )
        for conv in self.convs:
            x = conv(x, graph).relu()
            pooled.append(pyg.global_add_pool(x, batch.batch))
        return self.head(torch.cat(pooled, dim=1).log1p())


def run(layer: str, settings: Settings, fold: int) -> Score:
    test, validation = (Batch.from_data_list(folds[(fold + i) % 10]) for i in (0, 1))
    loader = DataLoader([g for i in range(2, 10) for g in folds[(fold + i) % 10]], 64, shuffle=True)
    model = Classifier(layer, settings["hidden"])
    optimizer, best = torch.optim.Adam(model.parameters(), settings["lr"]), Score(-1, 0, model)
    for _ in range(settings["epochs"]):
        for batch in loader:
            optimizer.zero_grad()
            F.cross_entropy(model.train()(batch), batch.y).backward()
            optimizer.step()
        with torch.no_grad():
            if (score := accuracy(model.eval()(validation), validation.y)) >= best.validation:
                best = best._replace(validation=score, test=accuracy(model(test), test.y))
    return best


args = TaskParser(__doc__, [], runs=10).parse_args()
dataset = TUDataset(args.root, "PROTEINS", transform=AddEigenbasis(k=32))
splits = StratifiedKFold(10, shuffle=True, random_state=0).split(dataset.y, dataset.y)
folds = [list(dataset[held_out]) for _, held_out in splits]
rows = [[n, *summary(evaluate(f"PROTEINS/{n}", partial(run, n), CANDIDATES, args))] for n in LAYERS]
print_table(["Layer", "Validation", "Test"], rows)
