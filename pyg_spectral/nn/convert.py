"""Turn PyG's layers into these, in place."""

import warnings
from collections import defaultdict
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader
from torch_geometric.nn import MessagePassing

from pyg_spectral import nn
from pyg_spectral._compat import CACHED_GRAPH, change_class, take_cached_graph
from pyg_spectral.nn.base import SpectralLayer
from pyg_spectral.nn.convert_loader import convert_loader
from pyg_spectral.nn.drop_in import DropIn
from pyg_spectral.nn.strict import signature_of_cache

Target = TypeVar("Target", bound=torch.nn.Module | DataLoader)

_LAYERS = [kind for kind in vars(nn).values() if isinstance(kind, type)]
_TWINS: dict[type, Any] = {kind.__bases__[-1]: kind for kind in _LAYERS if issubclass(kind, DropIn)}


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
        strict: Give PyG's results, and raise at any call where those differ from the layer's
            formula. `False` gives the formula's. It also applies to layers converted before.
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
        _convert_model(converted, strict, verbose)
    else:
        raise TypeError(
            f"convert got a {type(converted).__name__}. Pass one torch.nn.Module, or a loader, "
            "before any wrapper such as PrefetchLoader."
        )
    return converted


def _convert_model(model: torch.nn.Module, strict: bool, verbose: bool) -> None:
    outcomes, any_is_ours = defaultdict(list), False
    for path, layer in model.named_modules():
        if isinstance(layer, MessagePassing):
            outcomes[_convert(layer, strict), type(layer).__name__].append(path or "(the model)")
            any_is_ours |= isinstance(layer, SpectralLayer)
    lines = [f"  {name} at {', '.join(paths)}: {why}" for (why, name), paths in outcomes.items()]
    if not any_is_ours:
        found = ["It left these:", *lines] if lines else ["It holds no MessagePassing layer."]
        message = f"convert changed nothing in {type(model).__name__}. " + "\n".join(found)
        warnings.warn(message, stacklevel=3)
    elif verbose:
        print(f"convert({type(model).__name__}):", *lines, sep="\n")


def _convert(layer: Any, strict: bool) -> str:
    """Convert one layer if it can be, and say what became of it."""
    if isinstance(layer, SpectralLayer):
        if layer._strict is not None:
            layer._strict = strict
        return "already one of pyg_spectral's"
    twin = _TWINS.get(type(layer))
    bases = [base.__name__ for base in _TWINS if isinstance(layer, base)]
    if not bases:
        return "left, as pyg_spectral has no such layer"
    if twin is None:
        return f"left, as it is a subclass. Derive it from pyg_spectral.nn.{bases[0]} instead"
    if "forward" in vars(layer):
        return "left, as its forward was replaced"
    cached = take_cached_graph(layer)
    if cached is not None:
        setattr(layer, CACHED_GRAPH, signature_of_cache(layer, *cached))
    change_class(layer, twin)
    layer._strict, layer._holds_pygs_cache = strict, True
    if twin is nn.GCNConv:
        layer.normalization = "sym"
    if twin is nn.ChebConv:
        layer.fuse = True  # PyG's has no fused path, so its False was nobody's choice
    return "converted" if layer._fuses() else f"converted, but no faster, as {_slow(layer)}"


def _slow(layer: Any) -> str:
    if layer._is_linear() and layer.fuse:
        return "a hook, an explainer or decomposed_layers needs single messages"
    return f"aggr={layer.aggr!r} with fuse={layer.fuse} needs single messages"
