"""Compile a loop when it is first needed, and share its tasks among torch's threads.

A loop is a C function of a job: an array of 64-bit fields, most of them addresses. Numba's own
thread pool stays out, since beside torch's it breaks forked loader workers.
"""

import ctypes
import sys
from array import array
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch

# A job starts with these fields. The threads take tasks in turn, so that none waits for another.
NEXT_TASK, TASKS, FINISHED, RESULT, FIRST_FIELD = range(5)
# torch has loaded its library already, so the system finds it by its own name, in any folder.
_LIBRARIES = {"win32": "torch_cpu.dll", "darwin": "@rpath/libtorch_cpu.dylib"}
_WORK_OF_A_TASK, _MOST_TASKS = 1 << 17, 256


@cache
def _parallel_for() -> Any:
    library = ctypes.CDLL(_LIBRARIES.get(sys.platform, "libtorch_cpu.so"))
    function = library.torch_parallel_for  # part of torch's stable C interface
    function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    return function


@cache
def compiled(name: str, *dtypes: torch.dtype) -> Any:
    """The loop that `module.function` makes for these types."""
    import numba  # which takes a third of a second

    types = [np.dtype(str(dtype).removeprefix("torch.")).type for dtype in dtypes]
    signature = numba.void(numba.int64, numba.int64, numba.types.CPointer(numba.int64))
    return _stored(partial(numba.cfunc, signature), _named(name)(*types), name, *types)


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
    """It depends on the work alone, so that sums come out alike on any number of threads."""
    return min(1 + work // _WORK_OF_A_TASK, _MOST_TASKS)


def launch(loop: Any, tasks: int, *fields: int, numbers: tuple[float, ...] = ()) -> int:
    """Run a loop on addresses and integers, which `numbers` follow. Return its result."""
    job = array("q", (0, tasks, 0, 0, *fields))
    if numbers:
        job.frombytes(array("d", numbers).tobytes())
    if _parallel_for()(0, tasks, 1, loop.address, job.buffer_info()[0]):
        raise RuntimeError("torch could not run the kernel on its threads.")
    return job[RESULT]
