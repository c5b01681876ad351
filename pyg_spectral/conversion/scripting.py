"""Let `torch.jit.script` take our layers, by handing it a copy of the model that it can compile.

torch asks each module for a stand-in, through `__prepare_scriptable__`, and writes the answer into
that module's parent. So a layer that answered for itself would replace itself in the user's model.
The outermost module may be of any class, and so cannot answer for it. We therefore make the copy
just before torch asks. A model without our layers is passed on as it is.
"""

from typing import Any

import torch

from pyg_spectral._torch.modules import before_scripting, shallow_copy
from pyg_spectral._torch.pyg import CACHED_MEAN, CACHED_POWER
from pyg_spectral.conversion.models import is_converted, revert_layer
from pyg_spectral.nn.base.scripting import Scriptable
from pyg_spectral.nn.conv.cheb_conv import ChebConv
from pyg_spectral.nn.conv.gcn_conv import GCNConv


def install() -> None:
    before_scripting(lambda model: _stand_in(model, {}))


def _stand_in(module: Any, made: dict[torch.nn.Module, Any]) -> Any:
    """A copy that shares all parameters, in which a layer that was shared is still shared."""
    if module is None or not any(map(_needs_stand_in, module.modules())):
        return module
    if module not in made:
        made[module] = twin = shallow_copy(module, lambda child: _stand_in(child, made))
        if isinstance(twin, Scriptable) and _needs_stand_in(twin):
            twin.forward = twin.scripted_forward
        elif is_converted(twin):
            if not twin._strict:  # Then it must not use a stale cache.
                names = {"cached": False, CACHED_POWER: None, CACHED_MEAN: None}
                vars(twin).update({name: names[name] for name in names.keys() & vars(twin)})
            revert_layer(twin)
    return made[module]


def _needs_stand_in(module: Any) -> bool:
    """A `forward` that a user has written, or that a stand-in has already, is compiled as it is."""
    if isinstance(module, Scriptable):
        return getattr(module.forward, "__func__", None) in (GCNConv.forward, ChebConv.forward)
    return is_converted(module)
