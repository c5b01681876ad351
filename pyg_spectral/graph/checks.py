"""Checks of a graph's tensors. They also run under TorchScript."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from pyg_spectral._torch.modes import Mode, are_plain, is_readable
from pyg_spectral._torch.tensors import MPS_ASSERTS, assert_later

_may_wait: ContextVar[bool] = ContextVar("may_wait", default=True)


@contextmanager
def without_waiting() -> Iterator[None]:
    """Turn checks of values on an accelerator into device-side assertions."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


def violated(bad: Tensor, message: str, may_wait: bool = True) -> bool:
    """Whether any of `bad` is set. Where that cannot be read now, assert it for later."""
    if torch.jit.is_scripting():
        return bool(bad.any())
    else:
        if torch.jit.is_tracing():
            return False
        if not _can_read(bad, may_wait):
            assert_later(~bad.any(), message)
            return False
        return bool(readable(bad).any())


def is_clear(bad: Tensor) -> bool:
    """Whether `bad` can be read, and is all false. A caller may then skip several finer checks."""
    if torch.jit.is_scripting():
        return False
    else:
        return _can_read(bad, True) and not readable(bad).any()


def _can_read(bad: Tensor, may_wait: bool) -> bool:
    return is_readable(bad) and (
        bad.is_cpu or (may_wait and _may_wait.get()) or (bad.is_mps and not MPS_ASSERTS)
    )


def readable(tensor: Tensor) -> Tensor:
    """The values behind a `torch.func` wrapper, for checks and their messages."""
    if torch.jit.is_scripting():
        return tensor
    else:
        return torch.func.debug_unwrap(tensor.detach())


def largest(number: float | Tensor) -> float:
    """A readable number's value. Under `vmap`, the largest in the batch."""
    return float(readable(number).max()) if isinstance(number, Tensor) else number


def constant_number(number: Tensor, mode: Mode) -> float | None:
    """A tensor's one value, if reading it costs nothing and loses nothing."""
    plain = number.numel() == 1 and number.is_cpu and not number.requires_grad
    return (
        number.item()
        if plain and not (mode.watched or mode.plain_ops) and are_plain(number)
        else None
    )


def check_index_type(edge_index: Tensor) -> None:
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        fix = "Stack the sources on the targets."
        if edge_index.dim() == 2 and edge_index.size(1) == 2:
            fix = "Pass edge_index.t()."
        elif edge_index.dim() == 2 and edge_index.size(0) == edge_index.size(1):
            fix = "Pass a dense adjacency matrix A as A.t().to_sparse()."
        raise ValueError(
            f"'edge_index' must have shape [2, edges], but has {list(edge_index.shape)}. {fix}"
        )
    if edge_index.dtype != torch.int64 and edge_index.dtype != torch.int32:
        raise ValueError(
            f"'edge_index' must be int64 or int32, but is {edge_index.dtype}. "
            "Pass edge_index.long()."
        )


def outside(index: Tensor, size: int) -> Tensor:
    """Set somewhere if any of `index` lies outside `range(size)`."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a bare test)
        if is_readable(index) and index.numel():
            index = torch.stack(index.aminmax())  # faster, but undefined if empty
    return (index < 0) | (index >= size)


def check_sides(edge_index: Tensor, sizes: tuple[int, int]) -> None:
    """`check_index_range` for a graph that may be bipartite."""
    if sizes[0] is sizes[1] or sizes[0] == sizes[1]:
        check_index_range(edge_index, sizes[0])
        return
    message = "'edge_index' refers to a node that does not exist"
    for row, size in enumerate(sizes):
        if violated(outside(edge_index[row], size), message):
            found = readable(edge_index[row])
            raise ValueError(
                f"{message}: its row {row} runs from {int(found.min())} to {int(found.max())}, but "
                f"that side has {size} nodes. Pass x=(x_source, x_target) in this order, or 'size'."
            )


def check_index_range(edge_index: Tensor, num_nodes: int) -> None:
    message = "'edge_index' refers to a node that does not exist"
    if violated(outside(edge_index, num_nodes), message):
        found = readable(edge_index)
        raise ValueError(
            f"{message}: its entries run from {int(found.min())} to {int(found.max())}, but "
            f"there are {num_nodes} nodes. Number the nodes from 0 (after taking a subgraph, "
            "with relabel_nodes=True) and give 'x' a row for each."
        )


def check_weight_shape(edge_weight: Tensor, edge_index: Tensor) -> None:
    shape, count = list(edge_weight.shape), edge_index.size(1)
    is_vector = len(shape) == 1 or (len(shape) == 2 and (shape[1] == 1 or shape[0] == 1))
    if not is_vector or edge_weight.numel() != count:
        raise ValueError(
            f"'edge_weight' must have shape [{count}], but has {shape}. Give one number for "
            "each edge, and filter the weights whenever you filter the edges."
        )
    if edge_weight.is_complex():
        raise ValueError("'edge_weight' is complex. Pass real weights.")
    if edge_weight.device != edge_index.device:
        raise ValueError(
            f"'edge_weight' is on {edge_weight.device}, but 'edge_index' is on "
            f"{edge_index.device}. Move both to one device."
        )


def check_weight_values(edge_weight: Tensor) -> None:
    message = "'edge_weight' holds NaN or infinite values"
    bad = ~edge_weight.isfinite()
    if violated(bad, message):
        raise ValueError(
            f"{message} ({int(readable(bad).sum())} of them, as {edge_weight.dtype}). "
            "Drop those edges or give them finite weights."
        )


def check_options(normalization: str | None, self_loops: float | None = None) -> None:
    if normalization not in ("sym", "rw", None):
        raise ValueError(f"'normalization' must be 'sym', 'rw' or None, but is {normalization!r}.")
    if self_loops is not None and not 0 <= self_loops < float("inf"):
        raise ValueError(
            f"'self_loops' is {self_loops}. Pass the positive weight of the loops to add, "
            "0 to leave loops alone, or None to remove them."
        )


def check_count(name: str, value: int, least: int = 0) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"'{name}' must be an integer of at least {least}, but is {value!r}.")
