"""Features of two sets of nodes, sources and targets, and how many there are of each."""

from typing import Any

from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from pyg_spectral.graph.features import read_features
from pyg_spectral.graph.formats import declared_sizes
from pyg_spectral.graph.prepare import GraphLike


def read_pair(x: Any, node_dim: int) -> tuple[Tensor, OptTensor]:
    """The features of the sources, and any of the targets. One tensor stands for both."""
    if not isinstance(x, (tuple, list)):
        x = read_features(x, node_dim)
        return x, x
    if len(x) != 2:
        raise ValueError(f"'x' has {len(x)} parts. Pass one tensor, or (x_source, x_target).")
    if hasattr(x[0], "device_mesh"):
        raise ValueError("Sharded features need one set of nodes. Pass one DTensor, not a pair.")
    return read_features(x[0], node_dim), None if x[1] is None else read_features(x[1], node_dim)


def bipartite_sizes(
    rows: list[int | None], graph: GraphLike, size: Size, flow: str
) -> tuple[int, int] | None:
    """The numbers of sources and targets, if they differ. `rows` are those of their features."""
    if not (size is None or (isinstance(size, (tuple, list)) and len(size) == 2)):
        raise TypeError(
            f"'size' is a {type(size).__name__}, not (sources, targets). Pass it by name. "
            "Of these layers, only GraphConv takes edge weights."
        )
    found: list[int] = []
    for counts in zip(rows, declared_sizes(graph), size or (None, None)):  # noqa: B905
        known = [count for count in counts if count is not None] or found
        if any(count != known[0] for count in known[1:]):
            raise ValueError(
                f"The number of {'targets' if found else 'sources'} is {counts[0]} by 'x', "
                f"{counts[1]} by the graph and {counts[2]} by 'size'. On a bipartite graph, pass "
                "x=(x_source, x_target)."
            )
        found.append(known[0])
    if found[0] == found[1]:
        return None
    if flow == "target_to_source":
        raise ValueError(
            "On a bipartite graph, flow='target_to_source' leaves open which of the two sets "
            "sends. Keep the default flow, and pass edge_index.flip(0) with the senders first."
        )
    return found[0], found[1]
