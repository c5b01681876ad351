"""GCN on Cora or CiteSeer: a script to copy. Run `python examples/citation.py Cora data`."""

import sys

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.transforms import NormalizeFeatures

from pyg_spectral.nn import GCNConv, dropout

name = sys.argv[1] if len(sys.argv) > 1 else "Cora"
root = sys.argv[2] if len(sys.argv) > 2 else "data"
dataset = Planetoid(root, name, transform=NormalizeFeatures())
data = dataset[0]
x = data.x.to_sparse_csr()  # bags of words are mostly zeros, so their dropout is cheap


class GCN(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = GCNConv(dataset.num_features, 16)
        self.conv2 = GCNConv(16, dataset.num_classes)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        x = self.conv1(dropout(x, 0.5, self.training), edge_index).relu()
        return self.conv2(dropout(x, 0.5, self.training), edge_index)


torch.manual_seed(0)
model = GCN()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(200):
    optimizer.zero_grad()
    out = model(x, data.edge_index)
    F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()

correct = model.eval()(x, data.edge_index).argmax(1) == data.y
print(f"{name}: test accuracy {correct[data.test_mask].float().mean():.1%}")
