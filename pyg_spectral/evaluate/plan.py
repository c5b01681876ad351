"""`plan`: the route by which `apply` evaluates `Σ c_k P_k(L) x W + bias`.

It is a pure function of plain values. None of them is a number of nodes or edges, so a new batch
finds the plan of the last one, and a remembered plan cannot go stale.
"""

from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

_NARROW = 32  # One pass over this many columns takes about as long as two over very few.


class Maps(IntEnum):
    """The form in which a call has its linear maps `W`."""

    NONE = auto()
    MATRIX = auto()  # one plain matrix, which commutes with the operator
    MATRICES = auto()  # a plain matrix for each term
    MODULE = auto()  # one map that has to be called as it is, since it is hooked or replaced
    MODULES = auto()  # such a map for each term


class Order(IntEnum):
    FILTER_ONLY = auto()
    FILTER_THEN_MAP = auto()
    MAP_THEN_FILTER = auto()
    CALL_THEN_FILTER = auto()  # as MAP_THEN_FILTER, but calling the module
    MAP_WITHIN_SERIES = auto()  # each term meets its matrix as the recurrence makes it
    MAP_ALL_THEN_SUM = auto()  # one product with all matrices, and then Clenshaw's sum
    TERM_BY_TERM = auto()  # as the formula is written, with a call of each map


class Plan(NamedTuple):
    order: Order
    bias_in_step: bool = False  # The last sparse product may add the bias as it goes.
    copies_input: bool = False  # Autograd gets a copy of `x` to keep.


def plan(
    *,
    maps: Maps,
    inputs: int,
    outputs: int,
    terms: int,
    coefficient_axes: int,
    reorderable: bool,
    holds_all_nodes: bool,
    is_2d: bool,
    is_plain: bool,
    bipartite_preference: int,
    backward_needs_only_weights: bool,
    editable: bool,
) -> Plan:
    """Choose the order that gives the sparse products the least work.

    Args:
        maps: The form of the linear maps.
        inputs: The width of `x`.
        outputs: The width of each map's result.
        terms: The number of terms, which is the degree plus one.
        coefficient_axes: 0 without coefficients, 1 if all channels share them, and more otherwise.
        reorderable: As in `Operator`.
        holds_all_nodes: As in `Operator`.
        is_2d: Whether `x` has no axes but those of nodes and channels.
        is_plain: Whether `x` is dense, and the maps are real if there is one for each term.
        bipartite_preference: For a bipartite graph, 1 if it has more targets than sources. It is -1
            if it has so few that filtering first is the cheaper order, and 0 otherwise.
        backward_needs_only_weights: Whether only `W` needs a gradient, so that filtering first
            would keep the sparse products out of the backward pass, and is safe from overflow.
        editable: Whether autograd would keep `x`, although the caller may edit it in place.
    """
    if maps is Maps.NONE:
        return Plan(Order.FILTER_ONLY)
    if maps is Maps.MODULES or (maps is Maps.MATRICES and not reorderable):
        return Plan(Order.TERM_BY_TERM)
    if maps is Maps.MODULE or not reorderable:
        return Plan(Order.CALL_THEN_FILTER)
    if maps is Maps.MATRICES:
        # Where all the results together are narrow, one pass over `x` beats one for each term.
        within = terms * outputs > inputs and is_plain and holds_all_nodes
        return Plan(Order.MAP_WITHIN_SERIES if within else Order.MAP_ALL_THEN_SUM)

    cheaper_first = inputs < outputs or bipartite_preference < 0
    if bipartite_preference <= 0:
        similar = 2 * inputs <= 3 * outputs or (inputs <= _NARROW and is_2d)
        cheaper_first |= (similar and backward_needs_only_weights) or (
            editable and inputs == outputs
        )
    # Coefficients for each channel belong to the map's outputs, so they cannot come first.
    if cheaper_first and coefficient_axes <= 1 and is_plain:
        return Plan(Order.FILTER_THEN_MAP)
    bias_in_step = coefficient_axes == 0 and terms > 1 and is_2d and holds_all_nodes
    return Plan(Order.MAP_THEN_FILTER, bias_in_step, editable and is_plain)


remembered_plan = lru_cache(maxsize=1024)(plan)
