"""Every private name of torch, PyG or SciPy that the package touches.

tests/test_compat.py says which one has moved, and that none stands elsewhere.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch.autograd import forward_ad
from torch.nn import Module
from torch.nn.modules import module as torch_module
from torch.utils._python_dispatch import _disable_current_modes
from torch_geometric.nn import MessagePassing
from torch_geometric.sampler import NeighborSampler

assert_later = torch._assert_async
MPS_ASSERTS = torch.__version__ >= "2.13"
dispatch_modes = torch._C._len_torch_dispatch_stack
has_storage = torch._C._has_storage
is_lazy_zero = Tensor._is_zerotensor
no_torch_function = torch._C._disabled_torch_function_impl
without_dispatch = torch._C._DisableTorchDispatch
wrapper_tensor = Tensor._make_wrapper_subclass
COPY_OPERATOR = "_to_copy"
COMPILED_PREFIX = "_orig_mod."
# Where PyG keeps what `cached=True` reuses, and what `reset_parameters` sets to None.
CACHED_GRAPH, CACHED_POWER, CACHED_MEAN = "_cached_edge_index", "_cached_x", "_cached_h"


def is_exporting() -> bool:
    """In torch 2.11, `torch.compiler.is_exporting()` is also true under `torch.compile`."""
    return torch.compiler._is_exporting_flag


def in_function_transform() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_transformed() -> bool:
    """`torch.jit.is_tracing()`, `in_function_transform()` or `in_make_fx()`, as every call asks."""
    return (
        torch._C._is_tracing() or in_function_transform() or (dispatch_modes() > 0 and in_make_fx())
    )


def in_fake_mode() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def in_make_fx() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def unobserved() -> AbstractContextManager[Any]:
    """Hide work from dispatch modes, as one that checkpoints would expect it to recur alike."""
    return _disable_current_modes() if dispatch_modes() else nullcontext()


def as_array(tensor: Tensor) -> np.ndarray:
    """A tensor's values, also within `torch.func`. Under `vmap` they have the batch's axes too."""
    tensor = torch.func.debug_unwrap(tensor.detach().cpu())
    with torch._C._DisableFuncTorch():
        return tensor.numpy()


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def edit_count(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def coo_parts(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and detached values of a COO matrix that need not be coalesced."""
    return matrix._indices(), matrix._values()


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


def saved_by(node: Any, name: str) -> Tensor | None:
    """What an autograd node saved, unless an earlier backward pass has freed it."""
    with suppress(RuntimeError):
        return getattr(node, f"_saved_{name}")
    return None


def has_hooks(module: Module) -> bool:
    """Whether calling the module runs anything but its `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def has_global_hooks() -> bool:
    return bool(
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def parameters_of(module: Module) -> Iterator[Tensor]:
    """`module.parameters()`, also in a replica of `DataParallel`, which lists none."""
    yield from module.parameters()
    for part in module.modules():
        yield from getattr(part, "_former_parameters", {}).values()


def stop_workers(loader: Any) -> None:
    """Persistent ones hold a copy of the loader as it was."""
    loader._iterator = None


class _Absent:
    def __get__(self, *_: object) -> None:
        raise AttributeError


class GenericMessagePassing(MessagePassing):
    """With PyG's generic `propagate`, since a generated one loses a subclass's override.

    These names hide the generated ones of any later base class.
    """

    propagate = MessagePassing.propagate
    _orig_propagate = _jinja_propagate = _Absent()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass


def has_message_hooks(layer: MessagePassing) -> bool:
    return bool(
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )


def has_fused_hooks(layer: MessagePassing) -> bool:
    before = layer._message_and_aggregate_forward_pre_hooks
    return bool(before or layer._message_and_aggregate_forward_hooks)


def fused_hooks(layer: MessagePassing) -> tuple[Iterable[Any], Iterable[Any]]:
    """The hooks before and after `message_and_aggregate`."""
    return (
        list(layer._message_and_aggregate_forward_pre_hooks.values()),
        list(layer._message_and_aggregate_forward_hooks.values()),
    )


def explainer_masks(layer: MessagePassing) -> tuple[Tensor | None, Tensor]:
    """The factor of each edge that is being explained, and which of those edges are no loops."""
    mask = layer._edge_mask
    return mask.sigmoid() if mask is not None and layer._apply_sigmoid else mask, layer._loop_mask


def take_cached_graph(layer: MessagePassing) -> tuple[Any, Tensor | None] | None:
    """Remove and return the normalised graph and weights that one of PyG's layers has cached."""
    if CACHED_GRAPH not in vars(layer):
        return None
    found = layer._cached_edge_index if layer._cached_adj_t is None else (layer._cached_adj_t, None)
    layer._cached_edge_index = layer._cached_adj_t = None
    return found


def is_pygs_binding(layer: MessagePassing, name: str) -> bool:
    """PyG binds one of its versions of `propagate` to a layer that it explains or decomposes."""
    own = [
        getattr(type(layer), version, None) for version in ("_orig_propagate", "_jinja_propagate")
    ]
    return getattr(vars(layer).get(name), "__func__", vars) in own


def change_class(layer: MessagePassing, kind: Any) -> None:
    """Make a layer an instance of `kind`, with what PyG derives from a layer's class."""
    blank = kind.__new__(kind)
    MessagePassing.__init__(blank)
    if is_pygs_binding(layer, "propagate"):
        del layer.propagate
    explain, parts = layer.explain, layer.decomposed_layers
    layer._explain, layer._decomposed_layers, layer.__class__ = None, 1, kind
    layer.inspector, layer._fused_user_args = blank.inspector, blank._fused_user_args
    layer._user_args = blank._user_args
    layer.explain, layer.decomposed_layers = explain, parts


def shallow_copy(module: Module, for_child: Callable[[Any], Any]) -> Any:
    """A module with the same attributes, and with other children. `copy` would share those."""
    twin = object.__new__(type(module))
    children = {name: for_child(child) for name, child in module._modules.items()}
    vars(twin).update(vars(module), _modules=children)
    return twin


def with_sampling(sampler: Any, draw: Callable[..., Any] | None) -> Any:
    """A copy of a `NeighborSampler` that finds the seeds' neighbours by `draw`, or by itself."""
    twin = copy(sampler)
    vars(twin).pop("_sample", None)
    if draw is not None:
        twin._sample = partial(draw, twin)
    return twin


def overrides_sampling(sampler: Any) -> bool:
    return type(sampler)._sample is not NeighborSampler._sample


def subclass_on(kind: Any, tensor: Tensor) -> Any:
    """An instance of a dispatching subclass, on that tensor's memory if it has any."""
    if type(tensor) is Tensor and not torch._is_functional_tensor(tensor):
        return Tensor._make_subclass(kind, tensor)
    options: Any = {"dtype": tensor.dtype, "device": tensor.device}
    return wrapper_tensor(kind, tensor.shape, tensor.stride(), tensor.storage_offset(), **options)
