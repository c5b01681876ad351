"""Private parts of torch's modules and loaders."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

COMPILED_PREFIX = "_orig_mod."


def unhooked_parameters(module: Module) -> dict[str, Any] | None:
    """The module's own parameters, if calling it would run its class's `forward` and no more."""
    if (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    ):
        return None
    # A replica of DataParallel holds its parameters as ordinary attributes.
    return module._parameters or module.__dict__


def own_tensors(module: Module) -> list[Tensor] | None:
    """The module's parameters and buffers, unless it is hooked."""
    if unhooked_parameters(module) is None:
        return None
    return [t for t in (*module._parameters.values(), *module._buffers.values()) if t is not None]


def is_leaf(module: Module) -> bool:
    return not module._modules


def parameters_of(module: Module) -> list[Tensor]:
    """As `module.parameters()`, but quick, and also in a replica of `DataParallel`."""
    own = module.__dict__.get("_former_parameters") or module._parameters
    found = [parameter for parameter in own.values() if parameter is not None]
    for child in module._modules.values():
        found += [] if child is None else parameters_of(child)
    return found


def shallow_copy(module: Module, for_child: Callable[[Any], Any]) -> Any:
    """A module with the same attributes, and with other children. `copy` would share those."""
    twin = object.__new__(type(module))
    children = {name: for_child(child) for name, child in module._modules.items()}
    vars(twin).update(vars(module), _modules=children)
    return twin


def before_scripting(replace: Callable[[Module], Module]) -> None:
    """Have `torch.jit.script` pass each whole model through `replace`, before it does anything."""
    prepare = torch.jit._script.call_prepare_scriptable_func
    torch.jit._script.call_prepare_scriptable_func = lambda obj: prepare(replace(obj))


def stop_workers(loader: Any) -> None:
    """Persistent ones hold a copy of the loader as it was."""
    loader._iterator = None
