"""An accelerator, imitated on the CPU for forward passes.

It refuses float64 and operands on both sides, and counts the waits for a result.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps")
WAITS = {
    "item",
    "tolist",
    "__bool__",
    "__float__",
    "__int__",
    "equal",
    "nonzero",
    "unique",
    "allclose",
    "bincount",
}


def is_there(tensor):
    dense = (
        tensor
        if tensor.layout == torch.strided
        else tensor._values()
        if tensor.is_sparse
        else tensor.values()
    )
    return vars(dense.untyped_storage()).get("there", False)


def mark(tensor):
    sparse = tensor.layout != torch.strided
    for part in (
        (tensor.values(), tensor.crow_indices(), tensor.col_indices()) if sparse else [tensor]
    ):
        vars(part.untyped_storage())["there"] = True
    return tensor


def names_device(value):
    return isinstance(value, torch.device | str) and str(value) in ("mps", "cpu")


class Simulated(TorchFunctionMode):
    waits = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        there = any(map(is_there, tensors))
        if name == "__get__" and there:
            answers = {"device": DEVICE, "is_cpu": False}
            return (
                answers.get(func.__self__.__name__)
                if func.__self__.__name__ in answers
                else func(*args)
            )
        if name == "numpy" and there:
            raise TypeError("numpy() of a tensor on the device")
        if name in ("to", "cpu", "as_tensor") and isinstance(args[0], Tensor):
            return self.moved(
                args[0], "cpu" if name == "cpu" else None, *args[1:], *kwargs.values()
            )
        indexes = name in ("__getitem__", "__setitem__") and is_there(args[0])
        if there and not indexes and any(t.dim() and not is_there(t) for t in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")
        self.waits += there and (
            name in WAITS or (indexes and any(t.dtype == torch.bool for t in tensors[1:]))
        )
        if kwargs.get("device") is not None:
            there, kwargs["device"] = str(kwargs["device"]) == "mps", "cpu"
        out = func(*args, **kwargs)
        for part in tree_leaves(out) if there else ():
            if isinstance(part, Tensor):
                self.checked(mark(part))
        return out

    def moved(self, tensor, *options):
        there, dtype = is_there(tensor), tensor.dtype
        for option in options:
            if isinstance(option, Tensor):
                there, dtype = is_there(option), option.dtype
            there = str(option) == "mps" if names_device(option) else there
            dtype = option if isinstance(option, torch.dtype) else dtype
        self.waits += is_there(tensor) != there
        out = tensor.to(dtype, copy=there != is_there(tensor))
        return self.checked(mark(out)) if there else out

    def checked(self, tensor):
        if tensor.dtype in (torch.float64, torch.complex128):
            raise TypeError("The device has no float64")
        return tensor
