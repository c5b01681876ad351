"""Compile a loop when it is first needed, and share its tasks among torch's threads.

A loop is a C function of a job, whose fields `jobs.py` declares. Numba's own thread pool is not
used, since beside torch's it breaks forked loader workers.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zlib import crc32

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

    types = [np.dtype(str(dtype).removeprefix("torch.")).type for dtype in dtypes]
    loop = _named(kind.loop)(*types)
    return _stored(partial(numba.cfunc, signature(kind)), loop, kind.loop, *types)


@cache
def jitted(name: str) -> Any:
    """`module.function`, which takes arrays and runs on one thread."""
    import numba

    return _stored(partial(numba.njit, nogil=True), _named(name), name)


def _named(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)


def _stored(compiler: Callable[..., Any], loop: Callable, name: str, *types: type) -> Any:
    # The name of its files. Numba mixes up variants that processes save to one file at once, and
    # would not notice a change to the other modules that a loop is made from.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    words = name.split(".")[1], *(t.__name__ for t in types), f"{crc32(sources):x}"
    loop.__qualname__ = "_".join(words)
    try:
        return compiler(cache=True, error_model="numpy")(loop)
    except (RuntimeError, OSError):  # no folder takes the result
        return compiler(error_model="numpy")(loop)


def tasks_for(work: int) -> int:
    """The number of tasks ignores the number of threads, so that sums do not depend on it."""
    return min(1 + work // _WORK_OF_A_TASK, _MOST_TASKS)


def launch(job: Any, *dtypes: torch.dtype) -> int:
    """Run a `Job`'s loop for tensors of these types, and return the job's result."""
    loop = compiled(type(job), *dtypes)
    if _parallel_for()(0, job.tasks, 1, loop.address, ctypes.addressof(job)):
        raise RuntimeError("torch could not run the kernel on its threads.")
    return job.result
