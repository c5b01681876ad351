"""Compile a loop when it is first needed, and share its tasks among torch's threads.

A loop is a C function of a job, whose fields `jobs.py` declares. Numba's own thread pool is not
used, since beside torch's it breaks forked loader workers.
"""

import ctypes
import sys
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from pyg_spectral.kernels.cpu.jobs import Job

# torch has loaded its library already, so the system finds it by its own name, in any folder.
_LIBRARIES = {"win32": "torch_cpu.dll", "darwin": "@rpath/libtorch_cpu.dylib"}
_WORK_OF_A_TASK, _MOST_TASKS = 1 << 17, 256


@cache
def _parallel_for() -> Any:
    library = ctypes.CDLL(_LIBRARIES.get(sys.platform, "libtorch_cpu.so"))
    function = library.torch_parallel_for  # part of torch's stable C interface
    function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    return function


def signature(kind: type[Job]) -> Any:
    """The type of a loop as torch calls it: with a range of tasks, and the job."""
    import numba  # Importing it takes a third of a second.

    return numba.void(numba.int64, numba.int64, numba.from_dtype(np.dtype(kind)))


@cache
def compiled(kind: type[Job], *dtypes: torch.dtype) -> Any:
    """The loop that does this kind of job on tensors of these types."""
    import numba

    from pyg_spectral.kernels.cpu.disk_cache import load_or_compile

    types = [np.dtype(str(dtype).removeprefix("torch.")).type for dtype in dtypes]
    compiler = partial(numba.cfunc, signature(kind))
    return load_or_compile(compiler, _named(kind.loop)(*types), kind.loop, str(dtypes))


@cache
def _entry_point(kind: Any, *dtypes: torch.dtype) -> Any:
    loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(kind))
    return loop(compiled(kind, *dtypes).address)


@cache
def jitted(name: str) -> Any:
    """`module.function`, which takes arrays, numbers and tuples of them, and runs on one thread."""
    import numba

    from pyg_spectral.kernels.cpu.disk_cache import load_or_compile

    variants: dict[object, Any] = {}

    def call(*arguments: Any) -> Any:
        key = _type_key(arguments)
        if key not in variants:
            types = tuple(map(numba.typeof, arguments))
            compiler = partial(numba.njit, types, nogil=True)
            variants[key] = load_or_compile(compiler, _named(name), name, str(types))
        return variants[key](*arguments)

    return call


def _type_key(argument: Any) -> object:
    """What Numba's type depends on. `numba.typeof` takes longer than a small graph's loop."""
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim, argument.flags.num
    return tuple(map(_type_key, argument)) if isinstance(argument, tuple) else type(argument)


def _named(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)


@lru_cache(maxsize=256)
def tasks_for(work: int) -> int:
    """The number of tasks ignores the number of threads, so that sums do not depend on it."""
    return min(1 + work // _WORK_OF_A_TASK, _MOST_TASKS)


def launch(job: Any, *dtypes: torch.dtype) -> int:
    """Run a `Job`'s loop for tensors of these types, and return the job's result."""
    loop, tasks = _entry_point(job.__class__, *dtypes), job.tasks
    if tasks == 1:
        loop(0, 1, job)
    elif _parallel_for()(0, tasks, 1, loop, ctypes.addressof(job)):
        raise RuntimeError("torch could not run the kernel on its threads.")
    return job.result
