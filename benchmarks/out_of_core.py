"""Precompute and train on the Florida roads, with terms far larger than the memory used."""

import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from benchmarks.graphs import Graphs
from benchmarks.measure import status_bytes, table
from pyg_spectral import filters
from pyg_spectral.nn import FilterProp, TermProp
from pyg_spectral.transforms import AddChebyshevTerms

COLUMNS, DEGREE = 256, 10


def run(edge_index: Tensor, nodes: int) -> list[float]:
    """Learn which filter made the labels, in one pass over all rows in random order."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], status_bytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    data = Data(torch.randn(nodes, COLUMNS), edge_index)
    teacher = FilterProp(filters.BandPass(0.3, 0.9), degree=DEGREE)
    y = teacher(data.x @ torch.randn(COLUMNS, 4), edge_index).argmax(1)
    model = torch.nn.Sequential(TermProp(filters.Chebyshev(DEGREE)), torch.nn.Linear(COLUMNS, 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    held_out, *batches = torch.randperm(nodes).split(1024)

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        terms = AddChebyshevTerms(DEGREE, path=folder)(data).terms
        middle = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(terms[batch]), y[batch]).backward()
            optimizer.step()
        end = time.perf_counter()
        accuracy = (model(terms[held_out]).argmax(1) == y[held_out]).float().mean().item()
    done.set()
    return [terms.shape.numel() * 4, peak[0], middle - start, end - middle, accuracy]


def report(graphs: Graphs) -> str:
    roads, rows, totals = graphs.get("Florida"), [], []
    for nodes in (roads.num_nodes // 10, roads.num_nodes):
        edge_index = subgraph(torch.arange(nodes), roads.edge_index)[0]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            size, peak, precompute, train, accuracy = fresh.submit(run, edge_index, nodes).result()
        totals.append(precompute + train)
        rows.append(
            [
                f"{nodes:,}",
                f"{size / 1e9:.1f} GB",
                f"{peak / 1e9:.2f} GB",
                f"{precompute:.1f} s",
                f"{train:.1f} s",
                f"{accuracy:.0%}",
            ]
        )
    header = [
        "Nodes",
        "Terms on disk",
        "Peak anonymous memory",
        "Precompute",
        "One epoch",
        "Held-out accuracy",
    ]
    verdict = "met" if peak <= 3e9 else "**missed**"
    return (
        f"{table(header, rows)}\n\nThe target of 3 GB is {verdict}. Ten times the nodes take "
        f"{totals[1] / totals[0]:.1f} times as long."
    )
