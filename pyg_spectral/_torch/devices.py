"""The types in which work runs, and the devices that have them.

Apple's GPUs and some of Intel's have no float64, so such work then moves to the host. On CUDA
it stays on the device, so that a warm call need not wait.
"""

from typing import Any

import torch
from torch import Tensor


def to_tensor(value: Any) -> Tensor:
    """`torch.as_tensor`, which would move a tensor to any default device that is set."""
    return value if isinstance(value, Tensor) else torch.as_tensor(value)


def has_float64(device: torch.device | None) -> bool:
    return device is None or device.type in ("cpu", "cuda", "meta")


def float64_device(device: torch.device | None) -> torch.device | None:
    return device if has_float64(device) else torch.device("cpu")


def to_float64(x: Tensor) -> Tensor:
    """`x` in float64 or complex128, on the host if need be."""
    x = x if has_float64(x.device) else x.cpu()
    return x.to(torch.promote_types(x.dtype, torch.float64))


def placed(x: Tensor, device: torch.device | None) -> Tensor:
    """`x` on a device, in single precision if that has no other."""
    if device is None or x.device == device:
        return x
    if not has_float64(device) and x.dtype in (torch.float64, torch.complex128):
        x = x.to(torch.complex64 if x.is_complex() else torch.float32)
    return x.to(device)


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The real type of sums, which run in at least float32."""
    return torch.float64 if dtype == torch.float64 or dtype == torch.complex128 else torch.float32  # noqa: SIM109


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` in that precision. A complex `x` stays complex."""
    if x.dtype == dtype:  # even a `to` that does nothing takes its time
        return x
    if x.is_complex():
        return x.to(torch.complex128 if working_dtype(dtype) == torch.float64 else torch.complex64)
    return x.to(dtype)
