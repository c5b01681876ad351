"""How far a model reaches."""

import torch
from torch_geometric.nn import MessagePassing

from pyg_spectral.nn.approximation import Approximating


def required_hops(model: torch.nn.Module) -> int:
    """The hops to sample for `model`: the sum of its layers' `num_hops`.

    That is exact for layers that run once each, in sequence, and more than enough for
    parallel branches. Add to it if your `forward` calls a layer more than once. A filter
    whose degree could move, with its parameters or with the graph, has to be given a `degree`.
    """
    total = 0
    for path, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, MessagePassing):
            hops = getattr(layer, "num_hops", None)
            if isinstance(layer, Approximating):
                hops = layer.static_degree(f"required_hops({path or 'the model'})")
            if hops is None:
                raise ValueError(
                    f"{path or 'The model'} ({type(layer).__name__}) has no finite 'num_hops'. "
                    "FourierConv is global, so use a polynomial layer. For PyG's layers, call "
                    "pyg_spectral.convert, or set num_hops on them."
                )
            total += hops
    return total
