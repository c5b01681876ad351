"""Turn PyG's layers into these, in place."""

import warnings
from collections import defaultdict
from typing import Any, TypeVar

import torch
from torch_geometric.nn import MessagePassing

from pyg_spectral import nn
from pyg_spectral._compat import CACHED_GRAPH, change_class, take_cached_graph
from pyg_spectral.nn.base import SpectralLayer
from pyg_spectral.nn.drop_in import DropIn
from pyg_spectral.nn.strict import signature_of_cache

Model = TypeVar("Model", bound=torch.nn.Module)

_LAYERS = [kind for kind in vars(nn).values() if isinstance(kind, type)]
_TWINS: dict[type, Any] = {kind.__bases__[-1]: kind for kind in _LAYERS if issubclass(kind, DropIn)}


def convert(model: Model, *, strict: bool = True, verbose: bool = False) -> Model:
    """Make each of PyG's layers within `model` this package's layer of the same name.

    The modules stay the same objects, with their parameters, sharing, hooks and training
    mode, so an existing optimizer keeps working. It warns if it finds nothing to convert.

    Args:
        model: A model or a single layer. It is changed in place, and returned.
        strict: Give PyG's results, and raise at any call where those differ from the layer's
            formula. `False` gives the formula's. It also applies to layers converted before.
        verbose: Print the layers that were converted, and those that were left, with the reason.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"'model' is of type {type(model).__name__}. Pass a torch.nn.Module.")
    outcomes, any_is_ours = defaultdict(list), False
    for path, layer in model.named_modules():
        if isinstance(layer, MessagePassing):
            outcomes[_convert(layer, strict), type(layer).__name__].append(path or "(the model)")
            any_is_ours |= isinstance(layer, SpectralLayer)
    lines = [f"  {name} at {', '.join(paths)}: {why}" for (why, name), paths in outcomes.items()]
    if not any_is_ours:
        found = ["It left these:", *lines] if lines else ["It holds no MessagePassing layer."]
        message = f"convert changed nothing in {type(model).__name__}. " + "\n".join(found)
        warnings.warn(message, stacklevel=2)
    elif verbose:
        print(f"convert({type(model).__name__}):", *lines, sep="\n")
    return model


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
