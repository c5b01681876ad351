"""The edges of a converted loader's batch, which lead back to its `Sample` even if rebuilt.

Every integer or sparse tensor that torch computes from them is marked as coming from that batch.
The mark only says where to look: a layer compares the edges that it gets with those drawn.
"""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._torch.handles import from_handle, opaque, to_handle
from pyg_spectral._torch.modes import Mode
from pyg_spectral._torch.tensors import (
    FakeTensor,
    assert_later,
    no_torch_function,
    subclass_on,
    without_dispatch,
)
from pyg_spectral.graph.edges import SAMPLED_BACKWARDS
from pyg_spectral.graph.samples.sample import Sample
from pyg_spectral.kernels.degree_table import LOADER_COLUMNS

_INTEGERS = torch.int32, torch.int64


class Mark(NamedTuple):
    """What a `SampledIndex` knows beyond its values."""

    handle: Tensor  # of the Sample
    nodes: Tensor  # has a row for each node of the batch, so that their number compiles as dynamic
    renumbered: bool  # whether the values were looked up in a table of nodes, as pooling does

    @property
    def sample(self) -> Sample:
        return from_handle(self.handle)

    def on(self, plain: Tensor, renumbered: bool) -> Tensor:
        return SampledIndex(plain, self.handle, self.nodes, renumbered)

    def is_pooled(self, num_nodes: int) -> bool:
        """Whether these edges join other nodes than the batch's, and so are a new graph."""
        return self.renumbered and num_nodes < self.nodes.size(0)

    def true_degrees(
        self,
        index: Tensor,
        weight: Tensor | None,
        num_nodes: int,
        hops: int | None,
        user: str,
        mode: Mode,
    ) -> Tensor:
        """The table of degrees for a call with these edges, which carry this mark."""
        learned = weight is not None and weight.requires_grad and mode.grad
        weight = None if weight is None else weight.detach()
        dtype = (
            torch.float32 if weight is None else torch.promote_types(weight.dtype, torch.float32)
        )
        return _true_degrees(
            self.handle,
            index,
            weight,
            learned,
            num_nodes,
            dtype,
            hops,
            user,
            watched=mode.watched or mode.plain_ops,
        )

    def check_use_without_degrees(
        self,
        index: Tensor,
        weight: Tensor | None,
        reverse: bool,
        hops: int | None,
        user: str,
        mode: Mode,
    ) -> None:
        """The checks of a layer that uses no degrees."""
        constant = None if weight is None or weight.requires_grad else weight
        passed = _check_use_without_degrees(
            self.handle,
            index,
            constant,
            reverse,
            hops,
            user,
            watched=mode.watched or mode.plain_ops,
        )
        if mode.compiling:
            assert_later(passed, "A compiler would drop a check whose result nobody reads")


class SampledIndex(Tensor):
    """An ordinary tensor to other code, whose memory even compiled extensions can read."""

    plain: Tensor
    handle: Tensor
    nodes: Tensor
    renumbered: bool

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, plain: Tensor, handle: Tensor, nodes: Tensor, renumbered: bool) -> Any:
        # A view of an ordinary tensor has to stay an ordinary one within inference mode.
        with torch.inference_mode(plain.is_inference()):
            made = subclass_on(cls, plain)
        made.plain, made.handle, made.nodes, made.renumbered = plain, handle, nodes, renumbered
        return made

    @staticmethod
    def of(plain: Tensor, sample: Sample, nodes: int, renumbered: bool = False) -> "SampledIndex":
        sized = torch.empty(nodes, 0, device="cpu")
        return SampledIndex(plain, to_handle(sample), sized, renumbered)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        marked: list[SampledIndex] = []

        def unwrapped(value: Any) -> Any:
            if isinstance(value, (tuple, list)):
                return [unwrapped(part) for part in value]
            if isinstance(value, cls):
                marked.append(value)
                return value.plain
            return value

        out = func(*unwrapped(args), **{k: unwrapped(v) for k, v in (kwargs or {}).items()})
        for tensor in marked:
            if tensor.plain is out:  # it was changed in place, perhaps in its shape too
                if out.layout == torch.strided and tensor.shape != out.shape:
                    with without_dispatch():
                        tensor.set_(out)
                return tensor
        mark = mark_of(marked[0])
        renumbered = mark.renumbered or _renumbers(func, args[0], marked)

        def marking(result: Any) -> Any:
            if isinstance(result, (tuple, list)):
                return type(result)(map(marking, result))
            if isinstance(result, Tensor) and result.layout != torch.strided:
                # The last marked argument of a sparse constructor is its indices.
                return mark.on(result, marked[-1].renumbered)
            if isinstance(result, Tensor) and result.dtype in _INTEGERS and result.dim() > 0:
                return mark.on(result, renumbered)
            return result

        return marking(out)

    def __tensor_flatten__(self) -> tuple[list[str], bool]:
        return ["plain", "handle", "nodes"], self.renumbered

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], renumbered: bool, *_: object) -> Tensor:
        return SampledIndex(inner["plain"], inner["handle"], inner["nodes"], renumbered)

    def set_(self, *args: Any, **kwargs: Any) -> Tensor:
        """torch's compiler sees that `plain` shares our memory, and repeats that on its fake copy.

        A fake copy has no memory to share, and the attempt would fail.
        """
        return self if isinstance(self.plain, FakeTensor) else super().set_(*args, **kwargs)

    def numpy(self, *, force: bool = False) -> np.ndarray:
        return self.plain.numpy(force=force)

    def tolist(self) -> Any:
        return self.plain.tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.plain)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.renumbered and self.dim() == 1:  # such as labels that were looked up, and no edges
            return self.plain.__reduce_ex__(protocol)
        return SampledIndex.of, (
            self.plain,
            mark_of(self).sample,
            self.nodes.size(0),
            self.renumbered,
        )

    def __deepcopy__(self, memo: Any) -> Tensor:
        return mark_of(self).on(deepcopy(self.plain, memo), self.renumbered)


def _renumbers(func: Any, first: Any, marked: list[SampledIndex]) -> bool:
    """Whether an operation's values come from elsewhere than the batch's node numbers.

    `table[edge_index]` renumbers the nodes, whereas `edge_index[:, mask]` only selects edges.
    """
    if func.__name__.startswith("new_"):  # such as new_empty, which takes only the type
        return True
    if not (isinstance(first, Tensor) and first.layout == torch.strided and first.dim() == 1):
        return False
    # A marked table with an entry for each node is, say, a clustering computed from the edges.
    return first is not marked[0] or (len(marked) > 1 and first.size(0) == first.nodes.size(0))


def mark_of(index: SampledIndex) -> Mark:
    return Mark(index.handle, index.nodes, index.renumbered)


def unmarked(tensor: Tensor) -> Tensor:
    return tensor.plain if isinstance(tensor, SampledIndex) else tensor


@opaque(
    lambda handle, index, weight, learned, nodes, dtype, *_: index.new_empty(
        nodes, LOADER_COLUMNS, dtype=dtype
    )
)
def _true_degrees(
    handle: Tensor,
    index: Tensor,
    weight: Tensor | None,
    learned: bool,
    nodes: int,
    dtype: torch.dtype,
    hops: int | None,
    user: str,
) -> Tensor:
    sample = from_handle(handle)
    sample.reach.check(hops, user)
    return sample.true_degrees(index, weight, learned, nodes).to(dtype, copy=True)


@opaque(lambda handle, *_: handle.new_empty((), dtype=torch.bool))
def _check_use_without_degrees(
    handle: Tensor,
    index: Tensor,
    weight: Tensor | None,
    reverse: bool,
    hops: int | None,
    user: str,
) -> Tensor:
    sample = from_handle(handle)
    sample.reach.check(hops, user)
    if reverse and sample.reach.fan_outs is not None:
        raise ValueError(SAMPLED_BACKWARDS)
    sample.check_use_without_degrees(index, weight)
    return torch.ones((), dtype=torch.bool, device="cpu")
