"""The `edge_index` of a converted loader's batch, which knows the full graph's degrees."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import get_default_nowrap_functions

from pyg_spectral._compat import without_subclasses

_COPIES = {"to", "cpu", "cuda", "xpu", "clone", "contiguous", "detach", "pin_memory", "long", "int"}
_DATA = Tensor.data.__get__  # type: ignore[attr-defined]
_SPLITS = {"split", "chunk", "tensor_split"}
_EDITS = {"__setitem__", "add_", "sub_", "copy_", "__iadd__", "__isub__"}
REWRITTEN = (
    "they were rewritten after sampling, other than by selecting columns. Keep the batch's "
    "numbering, and add any loops or reverse edges to the full graph, before you build the loader"
)


class Sample(NamedTuple):
    """What a loader knows of a batch. The tables are `full_degree_table`'s, for its nodes."""

    counts: Tensor | None
    sums: Tensor | None  # of the weights, if the loader has any
    fan_outs: tuple[int, ...] | None  # one for each hop, unless it samples no neighbourhoods
    option: str = "num_neighbors"
    unknown: str = REWRITTEN  # why there are no counts

    def reach(self) -> "Sample":
        return self._replace(counts=None, sums=None)

    def check_reach(self, hops: int | None, user: str) -> None:
        fan_outs = self.fan_outs
        if hops is not None and fan_outs is not None and hops > len(fan_outs):
            more = [*fan_outs, *(fan_outs[-1:] or (-1,)) * (hops - len(fan_outs))]
            raise ValueError(
                f"This {user} reaches {hops} hops, but the loader samples {len(fan_outs)}. Build "
                f"it with {self.option}={hops if self.option == 'depth' else more}."
            )


class SampledIndex(Tensor):
    """An ordinary tensor to other code. Its copies and selections of columns are of this class.

    So is any other edge list that is computed from it, but without the degrees, so that a layer
    that needs them raises.
    """

    sample: Sample
    weight: Tensor | None  # the loader's, for each column
    graphs: dict[Any, Any]  # prepared for the layers

    @staticmethod
    def of(index: Tensor, sample: Sample, weight: Tensor | None = None) -> "SampledIndex":
        with without_subclasses():
            made = index.as_subclass(SampledIndex)
        made.sample, made.weight, made.graphs = sample, weight, {}
        return made

    def as_tensor(self) -> Tensor:
        with without_subclasses():
            return self.as_subclass(Tensor)

    def degrees(self, edge_weight: Tensor | None) -> Tensor:
        """The table that belongs to a call with these weights."""
        counts, sums = self.sample[:2]
        if counts is None:
            raise ValueError(f"The true degrees of these edges are unknown: {self.sample.unknown}.")
        if edge_weight is None or (
            sums is None and not edge_weight.requires_grad and (edge_weight == 1).all()
        ):
            return counts.to(self.device)
        given, own = edge_weight.flatten(), self.weight
        if sums is None or own is None:
            raise ValueError(
                "The loader has no weights, so it does not know their sums at each node. Name them "
                "with convert(loader, weight_attr=...)."
            )
        close = given.shape == own.shape and torch.allclose(given, own.to(given), 1e-6, 0)
        if not close or (given.requires_grad and torch.is_grad_enabled()):
            raise ValueError(
                "The true degrees belong to the loader's weights, but these are learned or differ. "
                "Convert the loader after any change to them, and select them along with edges."
            )
        return sums.to(self.device)

    @classmethod
    @torch.compiler.disable
    def __torch_function__(cls, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        first: Any = args[0] if args else None
        with without_subclasses():
            out, is_own = func(*args, **kwargs), isinstance(first, cls)
            if is_own and name in _EDITS:
                first.sample = first.sample._replace(counts=None)

            def of_weights() -> Any:
                """The same selection of columns, from two rows of the weights."""
                weight = first.weight.to(first.device).expand(2, -1)
                return func(weight, *args[1:], **kwargs)

            if is_own and name in _SPLITS and (*args, kwargs.get("dim"))[2] in (1, -1):
                weights = (
                    [None] * len(out) if first.weight is None else [w[0] for w in of_weights()]
                )
                return tuple(map(cls.of, out, [first.sample] * len(out), weights))
            is_edges = type(out) is Tensor and out.dim() == 2 and out.size(0) == 2
            if not is_edges or out.dtype not in (torch.int32, torch.int64):
                return out
            if func in get_default_nowrap_functions():
                return out
            if is_own and (name in _COPIES or func == _DATA):
                return cls.of(out, first.sample, first.weight)
            if is_own and _selects_columns(name, args, kwargs):
                return cls.of(out, first.sample, None if first.weight is None else of_weights()[0])
            return cls.of(out, Sample(None, None, None))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return SampledIndex.of, (self.as_tensor(), self.sample, self.weight)

    def __deepcopy__(self, memo: Any) -> "SampledIndex":
        return SampledIndex.of(deepcopy(self.as_tensor(), memo), self.sample, self.weight)


def _selects_columns(name: str, args: tuple, kwargs: dict[str, Any]) -> bool:
    if name == "__getitem__":
        key = args[1]
        rows = key[0] if isinstance(key, tuple) and len(key) == 2 else None
        return rows is ... or (isinstance(rows, slice) and rows == slice(None))
    dim = args[1] if len(args) > 1 else kwargs.get("dim")
    return name in ("narrow", "index_select") and dim in (1, -1)
