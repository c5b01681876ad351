"""Keep compiled loops on disk, in a folder that several processes and machines may share.

Numba's cache needs two additions for that. It numbers a function's variants in one index, and mixes
them up when processes save at once, so here each variant has files of its own. It also runs
whatever it finds in a file, so here the files have a checksum.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target


def load_or_compile(compiler: Callable[..., Any], loop: Any, name: str, variant: str) -> Any:
    """`compiler(loop)`, which must compile at once. `variant` tells a name's loops apart."""
    # Numba names the files after the function, so each variant is a copy with a name of its own.
    loop = FunctionType(loop.__code__, loop.__globals__, closure=loop.__closure__)
    digest = sha256(f"{_environment()} {variant}".encode()).hexdigest()
    loop.__qualname__ = stem = f"{name.partition('.')[2]}_{digest[:16]}"
    try:
        folder = Path(FunctionCache(loop).cache_path)
        record, found = folder / f"{stem}.sha256", _checksum(folder, stem)
        intact = record.exists() and record.read_bytes() == found
        if not intact:
            for path in _files(folder, stem):
                path.unlink(missing_ok=True)
        result = compiler(cache=True, error_model="numpy")(loop)
    except (RuntimeError, OSError):  # No folder is writable.
        return compiler(error_model="numpy")(loop)
    with suppress(OSError):  # Without a record, the next process just compiles again.
        saved = _checksum(folder, stem)
        if not intact or saved != found:
            record.write_bytes(saved)
    return result


@cache
def _environment() -> str:
    """Everything that the machine code depends on, besides the loop and its types."""
    # This has the name and features of the processor, as changed by NUMBA_CPU_NAME and the like.
    processor = cpu_target.target_context.codegen().magic_tuple()
    # Numba would not notice a change to the other modules that a loop is made from.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{processor} {sys.version} {numba.__version__} {sha256(sources).hexdigest()}"


def _files(folder: Path, stem: str) -> list[Path]:
    """Numba's index and machine code for one variant."""
    return sorted(folder.glob(f"*.{stem}-*.nb[ic]"))


def _checksum(folder: Path, stem: str) -> bytes:
    return sha256(b"".join(path.read_bytes() for path in _files(folder, stem))).digest()
