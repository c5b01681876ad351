"""An order in which a symmetric matrix factorises sparsely, and the shape of that factor."""

import math

import numpy as np
from numpy import ndarray


def minimum_degree(ptr: ndarray, col: ndarray, prices: tuple, budget: float) -> ndarray:
    """Approximate minimum degree (Amestoy, Davis and Duff), or nothing if it exceeds the budget.

    An eliminated node stays as a clique, which lists its neighbours in place of the edges
    between them. `prices` are those of a list entry here, of an entry of the factor, and of a
    multiplication in factorising. The first is held to the budget by itself.
    """
    n, (scan_price, entry_price, product_price) = len(ptr) - 1, prices
    weight = np.ones(n, np.int32)  # how many nodes one stands for: 0 once merged or absorbed
    order, hubs = np.empty(n, np.int32), 0
    for v in range(n):  # hubs come last, since each elimination would scan their lists
        if ptr[v + 1] - ptr[v] > 10 * math.sqrt(n):
            hubs += 1
            order[n - hubs], weight[v] = v, 0
    pool, top = np.empty(2 * len(col) + n, np.int32), 0
    start, end = np.empty(n, np.int64), np.empty(n, np.int64)
    degree, outside = np.empty(n, np.int32), np.empty(n, np.int32)  # of a clique, its size
    is_clique, met_by = np.zeros(n, np.bool_), np.full(n, -1, np.int32)
    hashes, by_hash = np.zeros(n, np.int64), np.zeros(1 << 14, np.int32)
    follower, last = np.full(n, -1, np.int32), np.empty(n, np.int32)  # chains of merged nodes
    after, before = np.empty(2 * n, np.int32), np.empty(2 * n, np.int32)  # a ring for each degree

    def link(v: int) -> None:
        ring = n + degree[v]
        after[v], before[v], before[after[ring]], after[ring] = after[ring], ring, v, v

    def unlink(v: int) -> None:
        after[before[v]], before[after[v]] = after[v], before[v]

    def merge(v: int, into: int) -> None:
        follower[last[into]], last[into] = v, last[v]
        weight[into], weight[v] = weight[into] + weight[v], 0

    for v in range(n):
        after[n + v] = before[n + v] = n + v
    for v in range(n):
        start[v], last[v] = top, v
        if weight[v]:
            for at in range(ptr[v], ptr[v + 1]):
                pool[top] = col[at]
                top += col[at] != v and weight[col[at]] > 0
            end[v], degree[v] = top, top - start[v]
            link(v)

    done, lowest, scanned, cost = 0, 0, 0, 0.0
    while done < n - hubs:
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
        left = n - hubs - done
        for place in range(first, top):
            v = pool[place]
            if weight[v]:
                degree[v] = min(degree[v] + size - weight[v], left - 1)
                pool[kept], kept, lowest = v, kept + 1, min(lowest, degree[v])
                link(v)
        start[pivot], end[pivot], degree[pivot], is_clique[pivot], top = (
            first,
            kept,
            size,
            True,
            kept,
        )

        height = size + weight[pivot] / 2
        cost += weight[pivot] * height * (entry_price + height * product_price / 2)
        # Each node that is left has about as many neighbours as this one, or more.
        least = cost + left * size * (entry_price / 2 + size * product_price / 6)
        if max(least, scanned * scan_price) > budget:
            return order[:0]
    return order


def elimination_tree(ptr: ndarray, col: ndarray, order: ndarray) -> tuple:
    """That order with each subtree contiguous, and in it each node's parent and column count."""
    n = len(order)
    place, met_by = np.empty(n, np.int32), np.empty(n, np.int32)
    parent, count = np.empty(n, np.int32), np.zeros(n, np.int64)
    for k in range(n):
        place[order[k]], parent[k] = k, n
    for k in range(n):
        met_by[k] = k
        for at in range(ptr[order[k]], ptr[order[k] + 1]):
            j = place[col[at]]
            while j < k and met_by[j] != k:  # row k has an entry in each column on the way up
                parent[j], met_by[j], count[j] = min(parent[j], k), k, count[j] + 1
                j = parent[j]

    size, free = np.ones(n + 1, np.int32), np.empty(n + 1, np.int32)
    for k in range(n):
        size[parent[k]] += size[k]
    free[n], moved = n - 1, np.full(n + 1, n, np.int32)
    new_order, new_parent, new_count = (
        np.empty_like(order),
        np.empty_like(parent),
        np.empty_like(count),
    )
    for k in range(n - 1, -1, -1):
        to = moved[k] = free[parent[k]]
        free[parent[k]], free[k] = to - size[k], to - 1
        new_order[to], new_parent[to], new_count[to] = order[k], moved[parent[k]], count[k]
    return new_order, new_parent, new_count
