"""Graphs to test on, and each of them in every format."""

from typing import NamedTuple

import torch
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_undirected

from pyg_spectral import Graph


class Sample(NamedTuple):
    edge_index: torch.Tensor
    edge_weight: torch.Tensor | None
    n: int

    def features(self, *leading, channels=3, dtype=torch.float64):
        return torch.randn(*leading, self.n, channels, dtype=dtype)

    def symmetric(self):
        weight = None if self.edge_weight is None else self.edge_weight.repeat(2)
        return Sample(torch.cat([self.edge_index, self.edge_index.flip(0)], 1), weight, self.n)


PATH = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
SIX_NODES = to_undirected(torch.tensor([[0, 0, 1, 1, 2, 3, 3], [1, 4, 2, 4, 3, 4, 5]]))


def here(thing):
    """A constant of a test, on the device that the test runs on."""
    movable = isinstance(thing, torch.Tensor | Graph) and thing.device.type == "cpu"
    return thing.to(torch.get_default_device()) if movable else thing


def path(n):
    return to_undirected(torch.stack([torch.arange(n - 1), torch.arange(1, n)]))


def ring(n):
    """Directed."""
    return torch.stack([torch.arange(n), torch.arange(n).roll(-1)])


def star(leaves):
    return to_undirected(torch.stack([torch.zeros(leaves).long(), torch.arange(1, leaves + 1)]))


def messy(n=7, edges=9, weighted=True, symmetric=True, seed=0):
    """Unsorted, with a repeated edge, a repeated loop and an isolated last node."""
    # Drawn on the CPU, so that every device gets the same graph.
    alike = {"generator": torch.Generator("cpu").manual_seed(seed), "device": "cpu"}
    index = here(torch.randint(n - 1, (2, edges), **alike))
    index = torch.cat([index, index[:, :1], torch.ones(2, 2).long()], dim=1)
    weight = here(torch.rand(index.size(1), dtype=torch.float64, **alike)) + 0.5
    sample = Sample(index, weight if weighted else None, n)
    return sample.symmetric() if symmetric else sample


@st.composite
def samples(draw, symmetric=False, weighted=None, signed=False):
    n = draw(st.integers(0, 8))
    node = st.integers(0, max(n - 1, 0))
    pairs = draw(st.lists(st.tuples(node, node), max_size=20 if n else 0))
    weight = None
    if draw(st.booleans()) if weighted is None else weighted:
        size = st.sampled_from([0.0, 0.25, 1.0, 1.5, 3.0, *[-1.0, -2.0] * signed])
        weight = torch.tensor([draw(size) for _ in pairs], dtype=torch.float64)
    sample = Sample(torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T, weight, n)
    return sample.symmetric() if symmetric or draw(st.booleans()) else sample


def index_formats(sample):
    index, weight, n = sample
    return {
        "int64": (index, weight),
        "int32": (index.int(), weight),
        "EdgeIndex": (EdgeIndex(index.contiguous(), sparse_size=(n, n)), weight),
        "Graph": (Graph(index, weight, n),),
        "Graph without a size": (Graph(index, weight),),
        "Graph and weights": (Graph(index, None, n), weight),
        "Graph on torch.sparse": (Graph(index, weight, n, kernel="sparse"),),
    }


def matrix_formats(sample):
    index, weight, n = sample
    coo = torch.sparse_coo_tensor(index.flip(0), weight, (n, n))
    found = {"COO": (coo,), "coalesced COO": (coo.coalesce(),)}
    found |= {"CSR": (coo.to_sparse_csr(),), "CSC": (coo.to_sparse_csc(),)}
    found["Graph of CSR"] = (Graph(coo.detach().to_sparse_csr()),)
    if WITH_TORCH_SPARSE:
        matrix = SparseTensor(row=index[1], col=index[0], value=weight, sparse_sizes=(n, n))
        found["SparseTensor"] = (matrix,)
    return found
