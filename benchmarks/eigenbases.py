"""`Eigenbasis` beside other solvers, and what a basis costs on small graphs."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from statistics import geometric_mean

import numpy as np
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.data import Batch, Data
from tqdm.auto import tqdm

from benchmarks.contenders import features
from benchmarks.eigensolvers import PEERS, Matrix, shifted, within
from benchmarks.graphs import Graphs
from benchmarks.measure import Step, inference_step, race, table, timed, training_step
from benchmarks.targets import HEADER, Target, ratio
from benchmarks.zoo import ZOO
from pyg_spectral import Eigenbasis, filters, nn, normalize
from pyg_spectral.solvers.eigenspaces import Quota
from pyg_spectral.solvers.iteration import lowest_modes
from pyg_spectral.transforms import AddEigenbasis, LambdaMax

REAL = "Cora", "CiteSeer", "PubMed", "Tolokers", "Twitter", "New York"
K = 16


def laplacian(graph: Data, normalization: str | None = "sym") -> Matrix:
    edges = graph.edge_index, graph.edge_weight, graph.num_nodes
    index, values = normalize(*edges, normalization=normalization, dtype=torch.float64)
    return scipy.sparse.csr_matrix((values.numpy(), index.numpy()), graph.size())


def solver_row(graph: Data, normalization: str | None, k: int = K) -> tuple[list[str], float]:
    """The cells of one graph, and the fastest right peer's time over ours."""
    edges = graph.edge_index, graph.edge_weight, graph.num_nodes
    ours = partial(
        Eigenbasis.from_graph, *edges, k=k, normalization=normalization, dtype=torch.float64
    )
    largest = partial(LambdaMax(normalization, self_loops=1.0), graph)
    basis, top = ours(), largest().lambda_max
    seconds, matrix = min(timed(ours) for _ in range(3)), laplacian(graph, normalization) / top
    values, vectors = basis.values.numpy() / top, basis.vectors.numpy()
    if abs(matrix @ vectors - vectors * values).max() > 1e-9:
        raise AssertionError("These are no eigenvectors.")

    patience, cells, fastest = max(5.0, 6 * seconds), [], np.inf
    slack = 1e-6 * values + 1e-12
    for set_ups in PEERS.values():
        runs = [run for solver in set_ups for run in within(patience, solver, matrix, len(values))]
        if any(found.sum() < (values - slack).sum() and found[0] > -1e-12 for _, found in runs):
            tqdm.write("A peer found lower eigenvalues, or one of them twice.")
        right = [time for time, found in runs if (abs(found - values) <= slack).all()]
        fastest = min([fastest, *right])
        cells.append(f"{min(right):.2f}" if right else "wrong" if runs else f"over {patience:.0f}")
    gain = f"{fastest / seconds:.1f}×" if fastest < np.inf else "–"
    excess = (
        lowest_modes(scipy.sparse.csr_array(shifted(-matrix, 1.01)), Quota(1, False), False)[0][0]
        - 0.01
    )
    if not -1e-12 <= excess <= 1e-4:
        raise AssertionError(f"LambdaMax is {excess:.1e} too large.")
    sizes = [f"{graph.num_nodes:,}", str(len(values))]
    return [*sizes, f"{seconds:.2f}", *cells, gain, f"{timed(largest):.2f}"], fastest / seconds


def fourier_layers(name: str, batches: list[Batch], training: bool) -> Iterator[Target]:
    stored = [Batch.from_data_list(list(map(AddEigenbasis(K), b.to_data_list()))) for b in batches]
    inputs = [(features(batch, 64), batch) for batch in stored]

    def contender(make: object, read: object) -> Step:
        parts = [part for _ in range(3) for part in ((make(), "x, g -> x"), torch.nn.ReLU())]
        model, pairs = pyg.Sequential("x, g", parts[:-1]), cycle(inputs)

        def step() -> Tensor:
            x, batch = next(pairs)
            return (training_step if training else inference_step)(model, x, read(batch))()

        return step

    for filter in (filters.Free(K), filters.Spline()):
        sides = {
            "ours": partial(
                contender, partial(nn.FourierConv, 64, 64, filter), Eigenbasis.from_data
            ),
            "PyG": partial(contender, partial(pyg.GCNConv, 64, 64), lambda batch: batch.edge_index),
        }
        ours, theirs = race(sides, 9, agree=False).values()
        kind = "training" if training else "inference"
        what = f"3 × PyG's `GCNConv` / 3 × `FourierConv`, `{type(filter).__name__}`, {kind}"
        yield ratio(what, name, theirs, ours, least=1)


def small_graphs(graphs: Graphs) -> Iterator[Target]:
    proteins, transform = list(graphs.proteins()), AddEigenbasis(K)
    matrices = [torch.from_numpy(laplacian(graph).toarray()) for graph in proteins]
    sides = {
        "ours": lambda: lambda: [transform(graph) for graph in proteins][0].x,
        "dense": lambda: lambda: [torch.linalg.eigh(matrix)[0] for matrix in matrices][0],
    }
    found = race(sides, agree=False).values()
    yield ratio("`AddEigenbasis(16)` / its dense solves alone", "PROTEINS", *found, most=3)
    for training in (True, False):
        yield from fourier_layers("PROTEINS batches", graphs.protein_batches(), training)
        yield from fourier_layers("MUTAG batches", graphs.mutag_batches(), training)


def report(graphs: Graphs) -> str:
    rows, gains = [], {}
    for name in tqdm([*ZOO, *REAL], leave=False):
        kind = ZOO.get(name)
        case = (kind.make(kind.nodes), kind.normalization) if kind else (graphs.get(name), "sym")
        cells, gains[name] = solver_row(*case)
        rows.append([name, *cells])
        tqdm.write(str(rows[-1]))
    worst, compared = min(gains, key=gains.__getitem__), [n for n in REAL if gains[n] < np.inf]
    mean = geometric_mean(gains[name] for name in compared)
    targets = [
        Target("Ours / the fastest right peer, at worst", worst, "", 1 / gains[worst], most=1.5),
        Target("The fastest right peer / ours, geometric mean", ", ".join(compared), "", mean, 2),
        *small_graphs(graphs),
    ]
    header = ["Seconds", "Nodes", "Modes", "Ours", *PEERS, "Best peer / ours", "`LambdaMax`"]
    return f"{table(header, rows)}\n\n{table(HEADER, [target.row() for target in targets])}"
