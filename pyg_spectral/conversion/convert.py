"""`convert` and `revert`, the two public calls."""

from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from pyg_spectral.conversion import scripting
from pyg_spectral.conversion.loaders import convert_loader, revert_loader
from pyg_spectral.conversion.models import convert_model, revert_model

Target = TypeVar("Target", bound=torch.nn.Module | DataLoader)

scripting.install()


def convert(
    target: Target | None = None,
    /,
    *,
    model: torch.nn.Module | None = None,
    strict: bool = True,
    verbose: bool = False,
    weight_attr: str | None = "edge_weight",
) -> Target:
    """Speed up a model that is built on PyG's layers, or make a loader's samples exact.

    In a model, each of PyG's layers becomes this package's layer of the same name. The modules
    stay the same objects, with their parameters, sharing, hooks and training mode, so an existing
    optimizer keeps working. It warns if it finds nothing to convert.

    A loader then yields batches whose `edge_index` knows the true degrees, and how many hops were
    sampled. It may be a `NeighborLoader`, a `LinkNeighborLoader` or a subgraph sampler.

    Args:
        target: A model, a single layer or a loader. It is changed in place, and returned.
        model: With a loader, the converted model that it has to sample enough hops for.
        strict: Give PyG's results, with all its conventions, and raise where they would be stale
            or NaN. `False` gives the formula's. It also applies to layers converted before.
        verbose: Print the layers that were converted, and those that were left, with the reason.
        weight_attr: The attribute of the loader's graph that holds the edge weights, if any.

    Examples:
        >>> from torch_geometric.nn import GCN
        >>> from pyg_spectral import convert
        >>> model = convert(GCN(34, 16, num_layers=2), verbose=True)
        convert(GCN):
          GCNConv at convs.0, convs.1: converted
    """
    converted: Any = model if target is None else target
    if isinstance(converted, DataLoader):
        convert_loader(converted, model, weight_attr)
    elif isinstance(converted, torch.nn.Module) and (target is None or model is None):
        convert_model(converted, strict, verbose)
    else:
        raise TypeError(
            f"convert got a {type(converted).__name__}. Pass one torch.nn.Module, or a loader, "
            "before any wrapper such as PrefetchLoader."
        )
    return converted


def revert(target: Target, /) -> Target:
    """Undo `convert`, in place.

    Each converted layer is PyG's again, with the parameters and hooks that it has now. A pickle of
    the model then loads without this package, unless you have built it with our layers too.

    Args:
        target: A model, a single layer or a loader. It is changed in place, and returned.

    Examples:
        >>> from torch_geometric.nn import GCNConv
        >>> from pyg_spectral import convert, revert
        >>> conv = convert(GCNConv(34, 16))
        >>> conv
        GCNConv(34, 16) [converted]
        >>> revert(conv)
        GCNConv(34, 16)
    """
    if isinstance(target, DataLoader):
        revert_loader(target)
    elif isinstance(target, torch.nn.Module):
        revert_model(target)
    else:
        raise TypeError(f"revert got a {type(target).__name__}. Pass what you gave to convert.")
    return target
