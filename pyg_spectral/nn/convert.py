"""Turn PyG's layers into these, in place."""

from typing import Any, TypeVar

import torch
import torch_geometric.nn
from torch_geometric.nn import MessagePassing

from pyg_spectral._compat import change_class
from pyg_spectral.nn.cheb_conv import ChebConv
from pyg_spectral.nn.gcn_conv import GCNConv

Model = TypeVar("Model", bound=torch.nn.Module)

_TWINS: dict[type, Any] = {
    torch_geometric.nn.GCNConv: GCNConv,
    torch_geometric.nn.ChebConv: ChebConv,
}


def convert(model: Model, *, strict: bool = True) -> Model:
    """Make every `GCNConv` and `ChebConv` of PyG's within `model` one of this package's.

    The modules stay the same objects, with their parameters, sharing, hooks and training
    mode, so an existing optimizer keeps working. Subclasses are left alone.

    Args:
        model: A model or a single layer. It is changed in place, and returned.
        strict: Refuse, before changing anything, the settings that PyG gets wrong:
            `improved=True`, and `ChebConv` with `"rw"` or `None`.
    """
    layers = [(path, layer) for path, layer in model.named_modules() if type(layer) in _TWINS]
    changes = [
        f"{path or '(the model)'}: {why}" for path, layer in layers if (why := _change(layer))
    ]
    if strict and changes:
        raise ValueError(
            "PyG's results for these layers can differ from their formula, so converting would "
            "change them. Pass strict=False to accept that, and retrain.\n  " + "\n  ".join(changes)
        )
    for _, layer in layers:
        _swap(layer)
    return model


def _change(layer: MessagePassing) -> str | None:
    if type(layer) is torch_geometric.nn.GCNConv:
        return "improved=True" if layer.improved else None
    return None if layer.normalization == "sym" else f"normalization={layer.normalization!r}"


def _swap(layer: MessagePassing) -> None:
    twin = _TWINS[type(layer)]
    change_class(layer, twin)
    if twin is GCNConv:
        layer.normalization = "sym"
    else:
        layer.num_hops = len(layer.lins) - 1
        layer.fuse = True  # PyG's has no fused path, so its False was nobody's choice
