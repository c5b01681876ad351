"""Small random graphs, labelled with the distance from a source and with the diameter.

The task is that of Corso et al. (2020), at the sizes that Gravina et al. (2023) chose.
"""

import math
from collections.abc import Callable

import networkx as nx
import numpy as np
import torch
from numpy.random import Generator
from scipy.sparse.csgraph import shortest_path
from torch_geometric.data import Data

# The numbers of nodes, and how many graphs each has.
PARTS = {
    "train": (range(25, 35), 512),
    "validation": (range(25, 30), 128),
    "test": (range(25, 30), 256),
}


def sides(n: int) -> tuple[int, int]:
    """The two factors of `n` that are closest to each other."""
    short = max(a for a in range(1, math.isqrt(n) + 1) if n % a == 0)
    return short, n // short


def tree(n: int, rng: Generator) -> nx.Graph:
    while True:
        try:
            return nx.random_powerlaw_tree(n, 3, int(rng.integers(2**31)), tries=10_000)
        except nx.NetworkXError:  # no try gave the degrees of a tree
            continue


def with_leaves(graph: nx.Graph, hosts: range, leaves: range, rng: Generator) -> nx.Graph:
    graph.add_edges_from((leaf, int(rng.choice(hosts))) for leaf in leaves)
    return graph


def caterpillar(n: int, rng: Generator) -> nx.Graph:
    spine = int(rng.integers(1, n))
    return with_leaves(nx.path_graph(spine), range(spine), range(spine, n), rng)


def lobster(n: int, rng: Generator) -> nx.Graph:
    spine = int(rng.integers(1, n))
    legs = range(spine, int(rng.integers(spine + 1, n + 1)))
    body = with_leaves(nx.path_graph(spine), range(spine), legs, rng)
    return with_leaves(body, legs, range(legs.stop, n), rng)


def ladder(n: int, rng: Generator) -> nx.Graph:
    return with_leaves(nx.ladder_graph(n // 2), range(1), range(n - n % 2, n), rng)


FAMILIES: list[tuple[float, Callable[[int, Generator], nx.Graph]]] = [
    (0.20, lambda n, rng: nx.gnp_random_graph(n, rng.random(), rng)),
    (0.20, lambda n, rng: nx.barabasi_albert_graph(n, int(rng.integers(1, n)), rng)),
    (0.15, tree),
    (0.10, caterpillar),
    (0.10, lobster),
    (0.05, lambda n, rng: nx.grid_2d_graph(*sides(n))),
    (0.05, lambda n, rng: nx.caveman_graph(*sides(n))),
    (0.05, ladder),
    (0.05, lambda n, rng: nx.path_graph(n)),
    (0.05, lambda n, rng: nx.star_graph(n - 1)),
]


def perturbed(adjacency: np.ndarray, rng: Generator) -> np.ndarray:
    """With the nodes shuffled, and a few edges dropped and added."""
    n = len(adjacency)
    order = rng.permutation(n)
    edges = adjacency.sum() / 2
    gaps = n * (n - 1) / 2 - edges
    keep, add = (0.9, 0.1 * edges / gaps) if edges <= gaps else (1 - 0.1 * gaps / edges, 0.1)
    draws = rng.uniform(0, 0.5, (n, n))
    result = draws + draws.T < np.where(adjacency[order][:, order], keep, add)
    np.fill_diagonal(result, False)
    return result


def draw(n: int, rng: Generator) -> Data:
    """`x` holds a flag on the source and a random number. An unreachable node's distance is 0."""
    weights, families = zip(*FAMILIES, strict=True)
    family = families[rng.choice(len(families), p=weights)]
    while not (adjacency := perturbed(nx.to_numpy_array(family(n, rng)), rng)).any(0).all():
        pass
    hops = np.nan_to_num(shortest_path(adjacency, unweighted=True), posinf=0)
    source = rng.integers(n)
    return Data(
        torch.tensor(np.stack([np.arange(n) == source, rng.random(n)], 1), dtype=torch.float32),
        torch.from_numpy(np.stack(adjacency.nonzero())),
        distance=torch.tensor(hops[source], dtype=torch.float32),
        diameter=torch.tensor([hops.max()], dtype=torch.float32),
    )


def generate(part: str, share: float = 1.0) -> list[Data]:
    """That share of one part's graphs, in shuffled order. Each call gives the same ones."""
    (sizes, count), rng = PARTS[part], np.random.default_rng(list(PARTS).index(part))
    every_size = rng.permutation(np.repeat(sizes, count))
    return [draw(int(n), rng) for n in every_size[: math.ceil(share * len(every_size))]]
