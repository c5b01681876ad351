"""The fields that each compiled loop takes. Its caller and the loop both use these names.

A job is a C structure of 64-bit fields. A field that is not given is 0, which for an address means
that there is no such array. mypy reports a missing field that has no default.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_type_hints

Address = int
LANES = 16  # the rows that are factorised at once, and the columns that a `Solve` takes at once
_C_TYPES = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}
_Declaration = TypeVar("_Declaration", bound=type)


@dataclass(kw_only=True)
class Job:
    """The fields that all jobs have."""

    loop: ClassVar[str]  # `module.function`, which makes the loop for the types that it is given
    tasks: int
    next_task: int = 0  # Threads take tasks from this counter, so that none waits for another.
    result: int = 0


@dataclass_transform(kw_only_default=True)
def _job_of(loop: str) -> Callable[[_Declaration], _Declaration]:
    """Turn a declaration into a `ctypes.Structure`, which is filled without a Python call."""

    def structure(declared: type) -> Any:
        hints = get_type_hints(declared)
        fields = [(name, _C_TYPES[kind]) for name, kind in hints.items() if name != "loop"]
        # Without slots, a misspelt field would become an ordinary attribute.
        members = {"_fields_": fields, "__slots__": (), "loop": loop}
        return type(declared.__name__, (ctypes.Structure,), members)

    return structure


@_job_of("products.step")
class Step(Job):
    """An `Update`. Row `i` has the entries from `starts[i]` up to `starts[i + to_ends]`."""

    starts: Address
    to_ends: int
    col: Address
    values: Address
    x: Address
    x_size: int
    out: Address
    rows: int
    width: int
    a: float
    b: float
    c: float
    segment_sums: Address = 0
    previous: Address = 0
    term: Address = 0
    term_size: int = 0
    coefficient: Address = 0
    coefficient_size: int = 0
    total: Address = 0
    share: Address = 0
    share_size: int = 0
    other: Address = 0
    dot: Address = 0
    dot_size: int = 0
    task_dots: Address = 0
    finished_tasks: int = 0


@_job_of("products.entry_products")
class EntryProducts(Job):
    row: Address
    col: Address
    left: Address
    right: Address
    out: Address
    count: int
    width: int


@_job_of("dense_products.multiply")
class DenseProduct(Job):
    """`start + left · right`. `right` and `out` are contiguous."""

    left: Address
    left_row_stride: int
    left_stride: int
    right: Address
    out: Address
    rows: int
    depth: int
    width: int
    start: Address = 0
    start_row_stride: int = 0
    splits_depth: bool = False


@_job_of("dense_products.transpose")
class Transpose(Job):
    given: Address
    row_stride: int
    stride: int
    out: Address
    rows: int
    columns: int


@_job_of("preparation.differs")
class Compare(Job):
    private: Address
    private_row_stride: int
    given: Address
    given_row_stride: int
    given_stride: int
    rows: int
    count: int


@_job_of("preparation.sort")
class Sort(Job):
    row: Address
    col: Address
    values: Address
    starts: Address
    sorted_col: Address
    sorted_values: Address
    rows: int
    count: int


@_job_of("preparation.copy")
class CopyEdges(Job):
    private: Address
    given: Address
    given_row_stride: int
    given_stride: int
    count: int
    sources: int
    targets: int


@_job_of("normalization.build")
class BuildMatrix(Job):
    """A `Recipe` on a graph's edges. The matrix, or its transpose, goes into zeroed memory."""

    source: Address
    target: Address
    weight: Address
    count: int
    nodes: int
    starts: Address
    sorted_col: Address
    sorted_values: Address
    rows: int
    transposed: bool
    normalization: int  # its place in `NORMALIZATIONS`
    self_loops: float  # negative for None
    given_loops: int  # its place in `GIVEN_LOOPS`
    laplacian: bool
    by_sender: bool
    as_given: bool
    scale: float
    shift: float
    largest: float  # the largest finite number of the values' type
    mass: Address = 0
    table: Address = 0  # of a full graph's degrees
    table_columns: int = 0


@_job_of("factors.step")
class Solve(Job):
    """An `Update` with an `Inverse` as its matrix, on a range of the columns of `x`.

    It runs both substitutions in full, or one of them on a range of the factor's columns.
    """

    order: Address
    starts: Address
    rows: Address
    values: Address
    pivots: Address
    x: Address
    out: Address
    previous: Address
    term: Address
    coefficient: Address
    scratch: Address
    nodes: int
    width: int
    a: float
    b: float
    c: float
    first_column: int = 0
    stop_column: int = 0
    forward_first: int = 0
    forward_stop: int = 0
    back_first: int = 0
    back_stop: int = 0
