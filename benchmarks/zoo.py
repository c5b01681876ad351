"""Graphs whose low spectra are hard to compute. The tests use small ones of each kind."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch
from scipy.spatial import KDTree
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected


class Kind(NamedTuple):
    make: Callable[[int], Data]  # of about that many nodes
    nodes: int  # in the benchmark
    normalization: str | None = "sym"


def undirected(pairs: np.ndarray, weight: np.ndarray | None = None) -> Data:
    given = None if weight is None else torch.from_numpy(weight).float()
    index, given = to_undirected(torch.from_numpy(pairs), given, reduce="mean")
    return Data(edge_index=index, edge_weight=given, num_nodes=int(pairs.max()) + 1)


def of_networkx(graph: nx.Graph) -> Data:
    return undirected(np.array(nx.convert_node_labels_to_integers(graph).edges).T)


def gaussian_neighbours(dimensions: int, nodes: int, law: str = "normal") -> Data:
    """Eight for each point. Normal points have outliers, which hang on by vanishing weights."""
    points = getattr(np.random.default_rng(0), law)(size=(nodes, dimensions))
    distances, nearest = (found[:, 1:].flatten() for found in KDTree(points).query(points, 9))
    weight = np.exp(-((distances / np.median(distances)) ** 2))
    return undirected(np.stack([np.arange(nodes).repeat(8), nearest]), weight)


def path(nodes: int, virtual_node: bool = False) -> Data:
    steps = np.arange(nodes)
    spokes = [np.stack([steps, np.full(nodes, nodes)])] * virtual_node
    return undirected(np.concatenate([np.stack([steps[:-1], steps[1:]]), *spokes], axis=1))


def twelve_orders(graph: nx.Graph) -> Data:
    pairs = np.array(nx.convert_node_labels_to_integers(graph).edges).T
    return undirected(pairs, 10 ** np.random.default_rng(0).uniform(-6, 6, pairs.shape[1]))


def grid(nodes: int, periodic: bool = False) -> nx.Graph:
    return nx.grid_2d_graph(math.isqrt(nodes), math.isqrt(nodes), periodic)


ZOO = {
    "Gaussian weights, uniform in 2D": Kind(partial(gaussian_neighbours, 2, law="uniform"), 10_000),
    "Gaussian weights, 2D": Kind(partial(gaussian_neighbours, 2), 10_000),
    "Gaussian weights, 3D": Kind(partial(gaussian_neighbours, 3), 20_000),
    "Gaussian weights, 50D": Kind(partial(gaussian_neighbours, 50), 10_000),
    "Path": Kind(path, 400_000),
    "Ladder": Kind(lambda n: of_networkx(nx.ladder_graph(n // 2)), 100_000),
    "Tree with hubs": Kind(lambda n: of_networkx(nx.barabasi_albert_graph(n, 1, 0)), 100_000),
    "Path with a virtual node": Kind(partial(path, virtual_node=True), 10_000),
    "Barbell": Kind(lambda n: of_networkx(nx.barbell_graph(n // 20, n - n // 10)), 10_000),
    "Weights over 12 orders, random": Kind(
        lambda n: twelve_orders(nx.random_regular_graph(6, n, 0)), 10_000
    ),
    "Weights over 12 orders, grid, `None`": Kind(lambda n: twelve_orders(grid(n)), 40_000, None),
    "Hypercube": Kind(lambda n: of_networkx(nx.hypercube_graph(round(math.log2(n)))), 16_384),
    "Torus": Kind(lambda n: of_networkx(grid(n, periodic=True)), 90_000),
}
