"""Let `torch.jit.script` take a converted model, by handing it a copy that has PyG's classes.

torch asks each module for a stand-in, through `__prepare_scriptable__`, and writes the answer into
that module's parent. So a layer that answered for itself would replace itself in the user's model.
Only the outermost module has no parent, and it may be of any class. The method therefore goes on
`torch.nn.Module`, where it changes nothing for a model without a converted layer.
"""

from typing import Any

import torch

from pyg_spectral._compat import CACHED_MEAN, CACHED_POWER, shallow_copy
from pyg_spectral.conversion.models import is_converted, revert_layer
from pyg_spectral.nn.drop_in import DropIn
from pyg_spectral.nn.scripting import Scriptable


def install() -> None:
    torch.nn.Module.__prepare_scriptable__ = _for_torchscript  # type: ignore[attr-defined]


def _for_torchscript(module: torch.nn.Module) -> torch.nn.Module:
    if isinstance(module, DropIn) and not (is_converted(module) or isinstance(module, Scriptable)):
        raise NotImplementedError(
            f"pyg_spectral's {type(module).__name__} does not run under torch.jit.script, which "
            "torch has deprecated. Use torch.export or torch.jit.trace, or convert PyG's own layer."
        )
    return _stand_in(module, {})


def _stand_in(module: Any, made: dict[torch.nn.Module, Any]) -> Any:
    """A copy that shares all parameters, in which a layer that was shared is still shared."""
    if module is None or not any(map(_needs_pygs_class, module.modules())):
        return module
    if module not in made:
        made[module] = twin = shallow_copy(module, lambda child: _stand_in(child, made))
        if _needs_pygs_class(twin):
            if not twin._strict:  # then it must not use a stale cache
                names = {"cached": False, CACHED_POWER: None, CACHED_MEAN: None}
                vars(twin).update({name: names[name] for name in names.keys() & vars(twin)})
            revert_layer(twin)
    return made[module]


def _needs_pygs_class(module: Any) -> bool:
    return is_converted(module) and not isinstance(module, Scriptable)
