"""Turn PyG's layers into this package's, and back, by changing their class in place."""

import warnings
from collections import defaultdict
from typing import Any

import torch
import torch_geometric.nn as pyg

from pyg_spectral import nn
from pyg_spectral._torch.pyg import CACHED_GRAPH, change_class, is_pygs_binding, take_cached_graph
from pyg_spectral.nn.base.layer import STAGES, SpectralLayer
from pyg_spectral.nn.base.strict import signature_of_cache

TWINS: dict[type, type] = {
    pyg.APPNP: nn.APPNP,
    pyg.ARMAConv: nn.ARMAConv,
    pyg.ChebConv: nn.ChebConv,
    pyg.GCN2Conv: nn.GCN2Conv,
    pyg.GCNConv: nn.GCNConv,
    pyg.GINConv: nn.GINConv,
    pyg.GraphConv: nn.GraphConv,
    pyg.LabelPropagation: nn.LabelPropagation,
    pyg.LGConv: nn.LGConv,
    pyg.MixHopConv: nn.MixHopConv,
    pyg.SAGEConv: nn.SAGEConv,
    pyg.SGConv: nn.SGConv,
    pyg.SSGConv: nn.SSGConv,
    pyg.TAGConv: nn.TAGConv,
}
_ORIGINALS = {twin: original for original, twin in TWINS.items()}
# Our layers would not run a replacement of any of these as PyG's layers do.
_METHODS = "forward", "__norm__", "explain_message", *STAGES


def convert_model(model: torch.nn.Module, strict: bool, verbose: bool) -> None:
    outcomes, any_is_ours = defaultdict(list), False
    for path, layer in model.named_modules():
        if isinstance(layer, pyg.MessagePassing):
            outcomes[_convert(layer, strict), type(layer).__name__].append(path or "(the model)")
            any_is_ours |= isinstance(layer, SpectralLayer)
    lines = [f"  {name} at {', '.join(paths)}: {why}" for (why, name), paths in outcomes.items()]
    if not any_is_ours:
        found = ["It left these:", *lines] if lines else ["It holds no MessagePassing layer."]
        message = f"convert changed nothing in {type(model).__name__}. " + "\n".join(found)
        warnings.warn(message, stacklevel=3)
    elif verbose:
        print(f"convert({type(model).__name__}):", *lines, sep="\n")


def revert_model(model: torch.nn.Module) -> None:
    layers = list(filter(is_converted, model.modules()))
    for layer in layers:
        if isinstance(layer, nn.GCNConv) and layer.normalization != "sym":
            raise ValueError(
                f"PyG's GCNConv has no normalization={layer.normalization!r}. Set it back to 'sym'."
            )
    for layer in layers:
        revert_layer(layer)


def is_converted(module: torch.nn.Module) -> bool:
    return isinstance(module, SpectralLayer) and module._strict is not None


def revert_layer(layer: Any) -> None:
    state = vars(layer)
    del state["_strict"], state["_holds_pygs_cache"]
    if CACHED_GRAPH in state:
        state[CACHED_GRAPH] = None  # which held a signature of the graph, and not the graph
    if isinstance(layer, nn.GCNConv):
        del state["normalization"]
    if isinstance(layer, nn.ChebConv):
        layer.fuse = False
    change_class(layer, _ORIGINALS[type(layer)])


def _convert(layer: Any, strict: bool) -> str:
    """Convert one layer if it can be, and say what became of it."""
    if isinstance(layer, SpectralLayer):
        if layer._strict is not None:
            layer._strict = strict
        return "already one of pyg_spectral's"
    bases = [base.__name__ for base in TWINS if isinstance(layer, base)]
    if not bases:
        return "left, as pyg_spectral has no such layer"
    if type(layer) not in TWINS:
        return f"left, as it is a subclass. Derive it from pyg_spectral.nn.{bases[0]} instead"
    if replaced := [name for name in _METHODS if _is_replaced(layer, name)]:
        return f"left, as its {replaced[0]} was replaced"
    cached = take_cached_graph(layer)
    if cached is not None:
        setattr(layer, CACHED_GRAPH, signature_of_cache(layer, *cached))
    change_class(layer, TWINS[type(layer)])
    layer._strict, layer._holds_pygs_cache = strict, True
    if isinstance(layer, nn.GCNConv):
        layer.normalization = "sym"
    if isinstance(layer, nn.ChebConv):
        layer.fuse = True  # PyG's has no fused path, so its False was nobody's choice
    return "converted" if layer._fuses() else f"converted, but no faster, as {_slow(layer)}"


def _is_replaced(layer: Any, name: str) -> bool:
    """Whether someone has set that method on the instance, or patched it on PyG's class."""
    if name in vars(layer):
        return not is_pygs_binding(layer, name)
    method = getattr(type(layer), name, None)
    # A patch may be older than our import, so only the place where it was written gives it away.
    # `functools.wraps` copies a function's module, but not its globals.
    written_in = getattr(method, "__globals__", {}).get("__name__", "")
    return method is not None and written_in.partition(".")[0] not in ("torch", "torch_geometric")


def _slow(layer: Any) -> str:
    if layer._is_linear() and layer.fuse:
        return "a hook, an explainer or decomposed_layers needs single messages"
    return f"aggr={layer.aggr!r} with fuse={layer.fuse} needs single messages"
