"""What a converted loader knows of one batch, and whether given edges are still that batch's."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.graph.entries import degree_table
from pyg_spectral.kernels.cpu.graphs import starts_with
from pyg_spectral.kernels.degree_table import DIRECTED, EDGE_COUNT, INCOMING

_UNKNOWN = "The true degrees of these edges are unknown"
_REWRITTEN = (
    "they were rewritten after sampling, other than by dropping or reordering some. Keep the "
    "batch's numbering, and add any loops or reverse edges to the full graph, before you build the "
    "loader. If you have pooled the batch, keep fewer nodes than it has"
)


class Reach(NamedTuple):
    """How far a loader samples along one relation."""

    fan_outs: tuple[int, ...] | None  # one for each hop, unless it samples no neighbourhoods
    option: str = "num_neighbors"  # the loader's argument that sets them
    exact_hops: float = float("inf")  # how many hops have the full graph's edges and no others
    fault: str = ""  # what is wrong after those

    def check(self, hops: int | None, user: str) -> None:
        fan_outs = self.fan_outs
        if hops is not None and hops > self.exact_hops:
            raise ValueError(f"This {user} would not give the full graph's result: {self.fault}.")
        if hops is not None and fan_outs is not None and hops > len(fan_outs):
            more = [*fan_outs, *(fan_outs[-1:] or (-1,)) * (hops - len(fan_outs))]
            raise ValueError(
                f"This {user} reaches {hops} hops, but the loader samples {len(fan_outs)}. Build "
                f"it with {self.option}={hops if self.option == 'depth' else more}."
            )


class Sample(NamedTuple):
    """A batch as the loader drew it. The tables are those of `loader_table`, for its nodes."""

    reach: Reach
    edge_index: Tensor  # a private copy
    weight: Tensor | None  # the loader's, for each of them
    counts: Tensor | None  # the table without weights
    sums: Tensor | None  # the table with the loader's weights, if it has any
    unknown: str = ""  # why there are no tables

    def true_degrees(
        self, index: Tensor, weight: Tensor | None, learned: bool, nodes: int
    ) -> Tensor:
        """The table for a call with these edges and weights, which have to be the sample's."""
        if self.counts is None:
            raise ValueError(f"{_UNKNOWN}: {self.unknown}.")
        own = self.edge_index.to(index.device)
        is_start = _starts(own, index)  # as drawn, or trimmed for a later layer
        if nodes > len(self.counts) or not (is_start or _includes(own, index)):
            raise ValueError(f"{_UNKNOWN}: {_REWRITTEN}.")
        table = self._table(own, index, weight, learned, is_start)[:nodes].to(index.device)
        if is_start:
            return table
        # Loops come from the table, so a dropped one must leave the edge count, or the other
        # edges would be scaled up to stand in for it.
        drawn, loops, kept = (
            torch.bincount(ends, minlength=len(self.counts))[:nodes]
            for ends in (own[1], own[1, own[0] == own[1]], index[1, index[0] == index[1]])
        )
        table = table.clone()
        table[:, EDGE_COUNT] *= (drawn - loops + kept).clamp(min=1)
        table[:, EDGE_COUNT] /= drawn.clamp(min=1)
        return table

    def _table(
        self, own: Tensor, index: Tensor, weight: Tensor | None, learned: bool, is_start: bool
    ) -> Tensor:
        assert self.counts is not None
        if weight is None:
            return self.counts
        if self.sums is not None and self.weight is not None and not learned:
            drawn, given = _in_narrower_type(self.weight.to(weight.device), weight)
            if (is_start and drawn[: len(given)].equal(given)) or _includes(
                own, index, drawn, given
            ):
                return self.sums
        if not learned and (weight == 1).all():
            return self.counts
        if self.sums is None:
            raise ValueError(
                "The loader has no weights, so it does not know their sums at each node. Name them "
                "with convert(loader, weight_attr=...)."
            )
        raise ValueError(
            "The true degrees belong to the loader's weights, but these are learned or differ. "
            "Convert the loader after any change to them, and select them along with edges."
        )

    def check_use_without_degrees(self, index: Tensor, weight: Tensor | None) -> None:
        """Refuse edges that were reversed, and weights that were normalised on the sample."""
        if self.counts is None or index.numel() == 0:
            return
        directed = self.reach.fan_outs is not None and self.counts[0, DIRECTED]
        if directed and _are_reversed(self.edge_index.to(index.device), index):
            raise ValueError(
                "These edges were reversed after sampling, but the loader has followed only the "
                "edges into each node. Reverse the full graph's edges, before you build the loader."
            )
        if weight is not None and self._normalizes_by_own_degrees(index, weight):
            raise ValueError(
                "These weights were normalised with a sample's own degrees, as by gcn_norm. Let "
                "the layer normalise, call pyg_spectral.normalize, or normalise the full graph."
            )

    def _normalizes_by_own_degrees(self, index: Tensor, weight: Tensor) -> bool:
        drawn = None if self.weight is None else self.weight.to(weight)
        if drawn is not None and drawn.equal(weight):
            return False
        sizes = weight[index[0] != index[1]].abs().cpu().double()
        if _are_normalized(sizes, index, None, self.counts):
            return True
        if drawn is None or len(drawn) == 0:
            return False
        # The weights that these edges were drawn with, where added loops have 1.
        keys, order = _keys(own := self.edge_index.to(index.device)).sort()
        place = torch.searchsorted(keys, _keys(index)).clamp(max=len(keys) - 1)
        before = drawn[order[place]].where(keys[place] == _keys(index), 1.0)
        return any(
            _are_normalized(sizes, *given, self.sums) for given in ((own, drawn), (index, before))
        )


def _starts(own: Tensor, index: Tensor) -> bool:
    if index.size(1) > own.size(1):
        return False
    return starts_with(own, index) if index.is_cpu else own[:, : index.size(1)].equal(index)


def _keys(index: Tensor) -> Tensor:
    """One integer for each edge."""
    return (index[0].long() << 32) + index[1]


def _includes(own: Tensor, index: Tensor, *weights: Tensor) -> bool:
    """Whether each edge of `index`, with any weight, occurs at least as often in `own`."""
    kinds = torch.cat([_keys(own), _keys(index)])
    if weights:
        numbered = [part.unique(return_inverse=True)[1] for part in (kinds, torch.cat(weights))]
        kinds = _keys(torch.stack(numbered))
    distinct, kinds = kinds.unique(return_inverse=True)
    parts = kinds.split([own.size(1), index.size(1)])
    drawn, given = (torch.bincount(part, minlength=len(distinct)) for part in parts)
    return bool((given <= drawn).all())


def _in_narrower_type(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    floating = [t.dtype for t in (first, second) if t.is_floating_point()] or [torch.int64]
    dtype = min(floating, key=lambda dtype: dtype.itemsize)
    return first.to(dtype), second.to(dtype)


def _are_reversed(own: Tensor, index: Tensor) -> bool:
    """Whether `index` has edges that `own` lacks, and all are reverses of edges in `own`."""
    if _starts(own, index):
        return False
    added = index[:, ~torch.isin(_keys(index), _keys(own)) & (index[0] != index[1])]
    return added.numel() > 0 and bool(torch.isin(_keys(added.flip(0)), _keys(own)).all())


def _are_normalized(
    sizes: Tensor, index: Tensor, weight: Tensor | None, table: Tensor | None
) -> bool:
    """Whether these are the entries of `D^-½ A D^-½` off its diagonal, for a `D` that is not true.

    Two moments are compared, since the entries may have been sorted or given loops since.
    """
    assert table is not None
    source, target = index.cpu().long()
    other, nodes = source != target, len(table)
    if len(sizes) != other.sum() or max(source.max(), target.max()) >= nodes:
        return False
    weight = torch.ones_like(source).double() if weight is None else weight.cpu().double()
    ends, between = (source[other], target[other]), weight[other].abs()
    for summed_over in ((source, target), (target, source)):
        others, loops, count = degree_table(*summed_over, weight, nodes, torch.float64)
        true = table.cpu()[:, INCOMING].double()
        if all(torch.allclose(others[end], true[end], rtol=1e-5, atol=0) for end in ends):
            continue
        for degree in (
            others,
            others + loops,
            others + 1,
            others + 2,
            others + loops + (count == 0),
        ):
            factor = degree.rsqrt().nan_to_num(0.0, 0.0)
            expected = between * factor[ends[0]] * factor[ends[1]]
            if all(abs(expected.norm(p) - sizes.norm(p)) <= 1e-6 * sizes.norm(p) for p in (1, 2)):
                return True
    return False
