"""An order in which a symmetric matrix factorises sparsely, and the shape of that factor.

A loop that takes an `allowance` stops once it has visited about that many entries, and returns
where to go on from.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from pyg_spectral.kernels.cpu.vectors import pointer


@numba.njit(inline="always")
def _bare(array: ndarray) -> Any:
    """A pointer to an array that the caller holds. It saves the test for a negative index."""
    return pointer(array.ctypes.data, array.dtype)


def start_minimum_degree(ptr: ndarray, col: ndarray) -> tuple:
    """The order, of which only the hubs are filled in, and the arguments of `minimum_degree`."""
    n = len(ptr) - 1
    weight = np.ones(n, np.int32)  # how many nodes one stands for: 0 once merged or absorbed
    order, hubs = np.empty(n, np.int32), 0
    for v in range(n):  # Hubs come last, since each elimination would scan their lists.
        if ptr[v + 1] - ptr[v] > 10 * math.sqrt(n):
            hubs += 1
            order[n - hubs], weight[v] = v, 0
    pool, top = np.empty(2 * len(col) + n, np.int32), 0  # every node's list of neighbours
    start, end = np.empty(n, np.int64), np.empty(n, np.int64)
    degree, outside = np.empty(n, np.int32), np.empty(n, np.int32)  # A clique's degree is its size.
    is_clique, met_by = np.zeros(n, np.bool_), np.full(n, -1, np.int32)
    hashes, by_hash = np.zeros(n, np.int64), np.zeros(1 << 14, np.int32)
    follower, last = np.full(n, -1, np.int32), np.empty(n, np.int32)  # chains of merged nodes
    after, before = np.empty(2 * n, np.int32), np.empty(2 * n, np.int32)  # a ring for each degree
    for v in range(n):
        after[n + v] = before[n + v] = n + v
    for v in range(n):
        start[v], last[v] = top, v
        if weight[v]:
            for at in range(ptr[v], ptr[v + 1]):
                pool[top] = col[at]
                top += col[at] != v and weight[col[at]] > 0
            end[v], degree[v] = top, top - start[v]
            ring = n + degree[v]
            after[v], before[v], before[after[ring]], after[ring] = after[ring], ring, v, v
    nodes = weight, start, end, degree, outside, is_clique, met_by
    links = hashes, by_hash, follower, last, after, before
    return order, (order[: n - hubs], nodes, links), (pool, top, 0, 0, 0, 0.0)


def minimum_degree(
    graph: tuple, progress: tuple, prices: tuple, budget: float, allowance: int
) -> tuple:
    """Go on with an approximate minimum degree order (Amestoy, Davis and Duff).

    Return whether it is complete, whether it exceeds the budget, and the progress.

    An eliminated node stays as a clique, which lists its neighbours in place of the edges
    between them. `prices` are those of a list entry here, of an entry of the factor, and of a
    multiplication in factorising. The search may cost the budget, and so may the factor.
    """
    order, nodes, links = graph
    weight, start, end, degree, outside, is_clique, met_by = nodes
    hashes, by_hash, follower, last, after, before = links
    pool, top, done, lowest, scanned, cost = progress
    n, (scan_price, entry_price, product_price) = len(weight), prices
    weight, start, end, met_by = _bare(weight), _bare(start), _bare(end), _bare(met_by)
    degree, outside, after, before = _bare(degree), _bare(outside), _bare(after), _bare(before)

    def link(v: int) -> None:
        ring = n + degree[v]
        after[v], before[v], before[after[ring]], after[ring] = after[ring], ring, v, v

    def unlink(v: int) -> None:
        after[before[v]], before[after[v]] = after[v], before[v]

    def merge(v: int, into: int) -> None:
        follower[last[into]], last[into] = v, last[v]
        weight[into], weight[v] = weight[into] + weight[v], 0

    pause, too_costly = scanned + done + allowance, False
    while done < len(order) and scanned + done < pause and not too_costly:
        while after[n + lowest] == n + lowest:
            lowest += 1
        pivot = after[n + lowest]
        unlink(pivot)
        if top + n > len(pool):
            pool = np.concatenate((pool, pool))
        first, size, met_by[pivot] = top, 0, pivot
        for at in range(start[pivot], end[pivot]):
            other = pool[at]
            if weight[other]:
                low, high = (start[other], end[other]) if is_clique[other] else (at, at + 1)
                for place in range(low, high):
                    v = pool[place]
                    if weight[v] and met_by[v] != pivot:
                        pool[top], met_by[v], top, size = v, pivot, top + 1, size + weight[v]
                        unlink(v)
                weight[other] *= not is_clique[other]

        for place in range(first, top):  # how much of each other clique lies outside the new one
            v = pool[place]
            scanned += end[v] - start[v]
            for at in range(start[v], end[v]):
                other = pool[at]
                if is_clique[other]:
                    known = met_by[other] == pivot
                    outside[other] = (outside[other] if known else degree[other]) - weight[v]
                    met_by[other] = pivot
        for place in range(first, top):
            v = pool[place]
            kept, beyond, code = start[v], 0, 0
            for at in range(start[v], end[v]):
                other = pool[at]
                more = (
                    outside[other] if is_clique[other] else weight[other] * (met_by[other] != pivot)
                )
                if weight[other] and more > 0:
                    pool[kept], kept, beyond = other, kept + 1, beyond + more
                    mixed = (other + 1) * 0x2545F4914F6CDD1D
                    code += (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D
                elif is_clique[other]:
                    weight[other] = 0
            pool[kept], end[v], degree[v] = pivot, kept + 1, min(degree[v], beyond)
            # Nodes with the same neighbours go together. A false match would only cost fill.
            twin, hashes[v] = by_hash[(code >> 40) & 0x3FFF], code
            if beyond == 0:
                size -= weight[v]
                merge(v, pivot)
            elif (
                twin != v
                and twin != pivot
                and hashes[twin] == code
                and met_by[twin] == pivot
                and weight[twin]
                and not is_clique[twin]
            ):
                merge(v, twin)
            else:
                by_hash[(code >> 40) & 0x3FFF] = v

        v, kept = pivot, first
        while v >= 0:
            order[done], done, v = v, done + 1, follower[v]
        left = len(order) - done
        for place in range(first, top):
            v = pool[place]
            if weight[v]:
                degree[v] = min(degree[v] + size - weight[v], left - 1)
                pool[kept], kept, lowest = v, kept + 1, min(lowest, degree[v])
                link(v)
        start[pivot], end[pivot], top = first, kept, kept
        degree[pivot], is_clique[pivot] = size, True

        height = size + weight[pivot] / 2
        cost += weight[pivot] * height * (entry_price + height * product_price / 2)
        # Each node that is left has about as many neighbours as this one, or more.
        least = cost + left * size * (entry_price / 2 + size * product_price / 6)
        too_costly = max(least, scanned * scan_price) > budget
    return done == len(order), too_costly, (pool, top, done, lowest, scanned, cost)


def elimination_tree(
    matrix: tuple, order: ndarray, place: ndarray, tree: tuple, k: int, allowance: int
) -> int:
    """Add the rows from `k` on to each node's parent and column count. Return the next row."""
    (ptr, col), (parent, count, met_by), n = matrix, tree, len(order)
    while k < n and allowance > 0:
        parent[k], count[k], met_by[k] = n, 0, k
        allowance -= 1 + ptr[order[k] + 1] - ptr[order[k]]
        for at in range(ptr[order[k]], ptr[order[k] + 1]):
            j = place[col[at]]
            while j < k and met_by[j] != k:  # Row k has an entry in each column on the way up.
                parent[j], met_by[j], count[j] = min(parent[j], k), k, count[j] + 1
                j, allowance = parent[j], allowance - 1
        k += 1
    return k


def postorder(order: ndarray, parent: ndarray, count: ndarray) -> tuple:
    """The same three, renumbered so that each subtree is contiguous."""
    n = len(order)
    size, free = np.ones(n + 1, np.int32), np.empty(n + 1, np.int32)
    for k in range(n):
        size[parent[k]] += size[k]
    free[n], moved = n - 1, np.full(n + 1, n, np.int32)
    new_order, new_parent = np.empty_like(order), np.empty_like(parent)
    new_count = np.empty_like(count)
    for k in range(n - 1, -1, -1):
        to = moved[k] = free[parent[k]]
        free[parent[k]], free[k] = to - size[k], to - 1
        new_order[to], new_parent[to], new_count[to] = order[k], moved[parent[k]], count[k]
    return new_order, new_parent, new_count
