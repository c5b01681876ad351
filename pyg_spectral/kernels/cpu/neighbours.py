"""The loops of neighbour sampling: one that draws edges, and one that numbers their nodes."""

import numpy as np
from numpy import ndarray


def draw(
    firsts: ndarray, degrees: ndarray, counts: ndarray, chances: ndarray, replace: bool
) -> ndarray:
    """For each target, `count` of its `degree` edges, which are numbered from `first` on.

    The result's last two rows hold each target's place and each edge. Without replacement this is
    Floyd's algorithm, under which all subsets are equally likely.
    """
    out, at, used = np.empty((3, counts.sum()), np.int64), 0, 0
    taken = np.zeros(degrees.max() if len(degrees) else 0, np.bool_)
    for target in range(len(firsts)):
        degree, count = degrees[target], counts[target]
        for step in range(count):
            if replace:
                edge, used = int(chances[used] * degree), used + 1
            elif count == degree:
                edge = step
            else:
                last = degree - count + step
                edge, used = int(chances[used] * (last + 1)), used + 1
                edge = last if taken[edge] else edge
                taken[edge] = True
            out[1, at + step], out[2, at + step] = target, firsts[target] + edge
        for step in range(count):
            taken[out[2, at + step] - firsts[target]] = False
        at += count
    return out


def renumber(known: ndarray, met: ndarray) -> ndarray:
    """Append the new nodes of `met` to those `known`, and overwrite `met` with places in there."""
    nodes, count, bits = np.concatenate((known, met)), len(known), 4
    while 1 << bits < 2 * len(nodes):
        bits += 1
    places = np.full(1 << bits, -1, np.int32)  # a hash table with linear probing
    for at in range(len(nodes)):
        node = nodes[at]
        slot = np.int64((np.uint64(node) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while places[slot] >= 0 and nodes[places[slot]] != node:
            slot = (slot + 1) & (len(places) - 1)
        if at < len(known):
            places[slot] = at if places[slot] < 0 else places[slot]
            continue
        if places[slot] < 0:
            places[slot], nodes[count], count = count, node, count + 1
        met[at - len(known)] = places[slot]
    return nodes[:count].copy()
