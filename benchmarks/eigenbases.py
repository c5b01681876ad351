"""`Eigenbasis` against PyG's `AddLaplacianEigenvectorPE` and PyGSP, at equal numbers of modes."""

import multiprocessing
import statistics
import time
from collections.abc import Callable

import pygsp
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import AddLaplacianEigenvectorPE
from torch_geometric.utils import to_scipy_sparse_matrix

from benchmarks.graphs import Graphs
from benchmarks.measure import table, timed
from pyg_spectral import Eigenbasis, rayleigh_quotient
from pyg_spectral.transforms import AddEigenbasis

PATIENCE = 75  # seconds


def ours(graph: Data, k: int) -> Tensor:
    return Eigenbasis.from_graph(graph.edge_index, k=k, self_loops=None).values


def with_pyg(graph: Data, k: int) -> Tensor:
    return AddLaplacianEigenvectorPE(k, is_undirected=True)(graph).laplacian_eigenvector_pe


def with_pygsp(graph: Data, k: int) -> Tensor:
    other = pygsp.graphs.Graph(
        to_scipy_sparse_matrix(graph.edge_index).astype(float), lap_type="normalized"
    )
    other.compute_fourier_basis(k + 1)
    return torch.from_numpy(other.U)


def _measure(solver: Callable, graph: Data, k: int, pipe: object) -> None:
    torch.set_num_threads(2)
    pipe.send("ready")
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 10:
        start = time.perf_counter()
        out = solver(graph, k)
        seconds.append(time.perf_counter() - start)
    values = out if out.dim() == 1 else rayleigh_quotient(out, graph.edge_index, self_loops=None)
    pipe.send((statistics.median(seconds), float(values.sum())))


def in_own_process(solver: Callable, graph: Data, k: int) -> tuple[float, float | None]:
    """Seconds and the sum of the eigenvalues. A process of its own can be stopped."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=_measure, args=(solver, graph, k, there))
    process.start()
    there.close()
    here.recv()
    result = here.recv() if here.poll(PATIENCE) else (PATIENCE, None)
    process.kill()
    process.join()
    return result


def _pyg_raises(graph: Data) -> bool:
    try:
        with_pyg(graph, 16)
    except RuntimeError:
        return True
    return False


def report(graphs: Graphs) -> str:
    rows = []
    for name, k, goal in (("PubMed", 64, 1), ("Tolokers", 64, 1), ("New York", 32, 10)):
        results = [
            in_own_process(solver, graphs.get(name), k) for solver in (ours, with_pyg, with_pygsp)
        ]
        if any(total is not None and abs(total / results[0][1] - 1) > 1e-3 for _, total in results):
            raise AssertionError(f"The eigenvalues of {name} disagree: {results}")
        cells = [f"over {s} s" if total is None else f"{s:.2f} s" for s, total in results]
        ratio = results[1][0] / results[0][0]
        bound = "over " * (results[1][1] is None)
        rows.append(
            [
                name,
                k,
                *cells,
                f"{bound}{ratio:.1f}",
                f"≥ {goal}",
                "met" if ratio >= goal else "**missed**",
            ]
        )

    proteins = list(graphs.proteins())
    seconds = timed(lambda: [AddEigenbasis(16)(graph) for graph in proteins])
    too_small = sum(map(_pyg_raises, proteins))
    rows.append(
        [
            "PROTEINS, 1,113 graphs",
            16,
            f"{seconds:.2f} s",
            f"raises on {too_small}",
            "–",
            "–",
            "a few s",
            "met" if seconds < 5 else "**missed**",
        ]
    )
    return table(["Graph", "k", "Ours", "PyG", "PyGSP", "PyG / ours", "Target", ""], rows)
