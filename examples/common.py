"""What the examples share: loading data, and reporting results."""

import statistics
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import dense_to_sparse, from_scipy_sparse_matrix, to_undirected

CITATION_GRAPHS = "Cora", "CiteSeer", "PubMed"

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def digits() -> Data:
    """scikit-learn's 1,797 digits, each joined to its 8 nearest, with 5 labels for a class."""
    images, labels = load_digits(return_X_y=True)
    edge_index = to_undirected(from_scipy_sparse_matrix(kneighbors_graph(images, 8))[0])
    y, order = torch.from_numpy(labels), torch.randperm(1797, generator=torch.manual_seed(0))
    train_mask = torch.zeros(len(y), dtype=torch.bool)
    for digit in range(10):
        train_mask[order[y[order] == digit][:5]] = True
    x = torch.from_numpy(images).float() / 16
    return Data(x, edge_index, y=y, train_mask=train_mask, test_mask=~train_mask)


def planetoid(name: str, root: Path) -> Data:
    """A citation graph with row-normalised features, or a one-line exit."""
    try:
        return Planetoid(str(root), name, transform=NormalizeFeatures())[0]
    except Exception as error:  # a failed download raises whatever the network library does
        sys.exit(
            f"Cannot load {name} ({type(error).__name__}): give --root a writable folder that "
            f"holds {name}/raw, or allow PyG to download it."
        )


def existing(path: Path) -> Path:
    if not path.exists():
        sys.exit(f"{path} is missing. docs/results.md says where to get it; then give --root.")
    return path


def los_loop(root: Path) -> tuple[Tensor, Tensor, Tensor]:
    """The sensors' edges and weights, and their speeds as `[times, sensors]`."""
    raw = existing(root / "los_loop" / "raw")
    adjacency = np.loadtxt(raw / "los_adj.csv", "f", delimiter=",")
    speeds = np.loadtxt(raw / "los_speed.csv", "f", delimiter=",", skiprows=1)
    return *dense_to_sparse(torch.from_numpy(adjacency)), torch.from_numpy(speeds)


def read_mesh(path: Path) -> Data:
    """An OBJ file of triangles. PyG's reader fails on trailing spaces."""
    rows = [line.split() for line in path.read_text().splitlines()]
    pos = [list(map(float, row[1:4])) for row in rows if row[:1] == ["v"]]
    face = [[int(word.split("/")[0]) - 1 for word in row[1:]] for row in rows if row[:1] == ["f"]]
    return Data(pos=torch.tensor(pos), face=torch.tensor(face).T)


def mean_and_spread(values: Iterable[float], digits: int = 1) -> str:
    values = list(values)
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"


def print_table(header: list[str], rows: list[list[object]]) -> None:
    """Markdown that is also aligned for a terminal."""
    lines = [[str(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print("|", " | ".join(map(str.ljust, line, widths)), "|")
