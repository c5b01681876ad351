"""Terms on disk: a folder with one memory-mapped file for each block of columns.

Format 1: a file holds a JSON header, padded with spaces to 4,096 bytes, and then its
`[nodes, degree + 1, columns]` array in C order. It gets its name only once it is complete.
Until then, each of its writers has a `.partial` file of its own.
"""

import ctypes
import errno
import hashlib
import json
import math
import mmap
import os
import shutil
import sys
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._torch.tensors import COPY_OPERATOR, no_torch_function, wrapper_tensor

FORMAT = 1
_HEADER_BYTES = 4096
_CHUNK_BYTES = 1 << 22
_ON_DISK = "These terms lie on disk. Read rows first, as data.terms[nodes], and work with those."
Header = dict[str, Any]


def block_path(folder: Path, number: int) -> Path:
    return folder / f"block-{number:05d}.terms"


def _file_size(header: Header) -> int:
    return _HEADER_BYTES + math.prod(header["shape"]) * np.dtype(header["dtype"]).itemsize


def check_block(path: Path, expected: Header) -> None:
    with path.open("rb") as file:
        try:
            found = dict(json.loads(file.read(_HEADER_BYTES)))
        except (ValueError, TypeError):
            found = {}
    differences = [key for key, value in expected.items() if found.get(key, ...) != value]
    if differences or path.stat().st_size != _file_size(expected):
        why = f"differs in {', '.join(differences)}" if found and differences else "is damaged"
        raise ValueError(
            f"{path} does not hold the terms of this graph with these options: it {why}. "
            "Choose another 'path', or delete that folder to compute them again."
        )


def is_finished(path: Path, expected: Header) -> bool:
    """Whether the block is there. A file that holds anything else is refused."""
    if exists := path.exists():
        check_block(path, expected)
    return exists


def _map(file: BinaryIO, size: int) -> Any:
    """A read-only buffer over the file, which holds no descriptor. Python's `mmap` keeps one."""
    if sys.platform == "win32":  # there it keeps handles, of which a process may have millions
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    # torch.from_file maps for writing, which fails on a file that is read-only or exceeds memory.
    pointer, length = ctypes.c_void_p, ctypes.c_size_t(size)
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = pointer
    address = libc.mmap(
        None, length, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), ctypes.c_int64(0)
    )
    if address == pointer(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), file.name)
    buffer = (ctypes.c_char * size).from_address(address)
    weakref.finalize(buffer, libc.munmap, pointer(address), length).atexit = False
    return memoryview(buffer).toreadonly()


def _open_block(path: Path, header: Header) -> np.ndarray:
    check_block(path, header)
    with path.open("rb") as file:
        buffer = _map(file, _file_size(header))
    return np.frombuffer(buffer, header["dtype"], offset=_HEADER_BYTES).reshape(header["shape"])


def _partials(folder: Path) -> dict[Path, Path]:
    """Every partial file, with the block that it is to become."""
    found = folder.glob("block-*.terms.*.partial")
    return {partial: folder / partial.name.rsplit(".", 2)[0] for partial in found}


def _discard(partial: Path) -> None:
    with suppress(OSError):  # gone already, in a read-only folder, or open on Windows
        partial.unlink()


def discard_leftovers(folder: Path) -> None:
    """Delete the partial files of finished blocks. Any other may belong to a live writer."""
    for partial, block in _partials(folder).items():
        if block.exists():
            _discard(partial)


def _no_space(folder: Path, problem: str) -> OSError:
    fix = "Free some space and run again, which keeps the finished files, or choose a 'path' on "
    fix += "another disk."
    if _partials(folder):
        fix += " If no other writer is running, the folder's .partial files can be deleted."
    return OSError(errno.ENOSPC, f"{problem} {fix}")


def require_disk(folder: Path, headers: list[Header], share: range) -> None:
    """Refuse unless there is room for this writer's share, and for the blocks nobody has begun."""
    free = shutil.disk_usage(folder).free  # first, or a block begun meanwhile would count twice
    begun, size = set(_partials(folder).values()), 0
    for number, header in enumerate(headers):
        path = block_path(folder, number)
        if (number in share or path not in begun) and not path.exists():
            size += _file_size(header)
    if size > free:
        raise _no_space(
            folder,
            f"The terms need {size / 1e9:,.1f} GB in {folder}, but only {free / 1e9:,.1f} GB is "
            "free.",
        )


class BlockWriter:
    """Takes a block's terms as `block[:, k] = term`, and puts them in a file by plain writes.

    Through a map, a full disk or a file deleted from another machine would kill the process.
    To keep the writes long, each chunk of rows holds one term after another until `interleave`.
    """

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self._dtype = file, np.dtype(header["dtype"])
        nodes, self._terms, self._columns = header["shape"]
        self._row_bytes = self._columns * self._dtype.itemsize
        rows = max(1, _CHUNK_BYTES // (self._terms * self._row_bytes))
        self._chunks = [(start, min(rows, nodes - start)) for start in range(0, nodes, rows)]
        file.write(json.dumps(header).encode().ljust(_HEADER_BYTES))

    def __setitem__(self, index: tuple[slice, int], term: Tensor) -> None:
        for start, rows in self._chunks:
            part = term[start : start + rows].numpy(force=True)
            self._write(start * self._terms + index[1] * rows, part)

    def interleave(self) -> None:
        for start, rows in self._chunks:
            self._file.seek(_HEADER_BYTES + start * self._terms * self._row_bytes)
            chunk = np.frombuffer(
                self._file.read(self._terms * rows * self._row_bytes), self._dtype
            )
            self._write(start * self._terms, chunk.reshape(self._terms, rows, -1).swapaxes(0, 1))

    def _write(self, row: int, values: np.ndarray) -> None:
        self._file.seek(_HEADER_BYTES + row * self._row_bytes)
        self._file.write(np.ascontiguousarray(values, self._dtype).data)


def _publish(partial: Path, path: Path, digest: str) -> None:
    """Give a partial file its block's name, unless another writer was first."""
    try:
        os.link(partial, path)  # unlike a rename, it never replaces a file
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:
        # No hard links here. A writer of other terms cannot rename a file that it has lost.
        for rival, block in _partials(path.parent).items():
            if block == path and digest not in rival.name:
                _discard(rival)
        if not path.exists():
            partial.rename(path)


@contextmanager
def new_block(path: Path, header: Header) -> Iterator[BlockWriter]:
    """A block to fill. After the `with`, `path` holds it, or an equal one from another writer."""
    digest = hashlib.sha256(json.dumps(header).encode()).hexdigest()[:16]
    partial = path.with_name(f"{path.name}.{digest}-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb+") as file:
            yield (block := BlockWriter(file, header))
            block.interleave()
            file.flush()
            os.fsync(file.fileno())
        _publish(partial, path, digest)
    except OSError as error:
        _discard(partial)
        # No failure matters once the block is there. NFS may answer `exists` from a stale cache.
        if path.name not in os.listdir(path.parent):
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                problem = f"The disk or its quota filled up while writing {path}."
                raise _no_space(path.parent, problem) from error
            raise
    finally:
        _discard(partial)
    check_block(path, header)


class StoredTerms(Tensor):
    """The terms $T_k(L - I) X$, as a tensor that stays on disk until it is indexed by node.

    `AddChebyshevTerms(path=...)` makes one. PyG's `subgraph` and loaders slice it like any
    node attribute, and a worker process receives only its path. It takes no other operation.

    Shapes:
        It is `[nodes, degree + 1, features]`, and an index of `[rows]` gives a plain tensor of
        `[rows, degree + 1, features]`.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> from pyg_spectral.transforms import AddChebyshevTerms, StoredTerms
        >>> terms = AddChebyshevTerms(10, path="terms")(KarateClub()[0]).terms
        >>> isinstance(terms, StoredTerms), terms[:8].shape  # only these rows are read
        (True, torch.Size([8, 11, 34]))
    """

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    def __new__(cls, folder: Path, headers: list[Header]) -> "StoredTerms":
        shape = [*headers[0]["shape"][:2], sum(header["shape"][2] for header in headers)]
        return wrapper_tensor(cls, shape, dtype=getattr(torch, headers[0]["dtype"]))

    def __init__(self, folder: Path, headers: list[Header]) -> None:
        self.folder, self._headers = folder.absolute(), headers
        self._blocks = [_open_block(block_path(folder, n), h) for n, h in enumerate(headers)]

    def __getitem__(self, nodes: Any) -> Tensor:
        if isinstance(nodes, tuple):
            raise TypeError(_ON_DISK)
        index = nodes.cpu().numpy() if isinstance(nodes, Tensor) else nodes
        return torch.from_numpy(np.concatenate([block[index] for block in self._blocks], axis=-1))

    def new(self, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        return torch.empty(0, dtype=self.dtype).new(*args, **kwargs)  # a loader's output buffer

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        name, terms, kwargs = func.overloadpacket.__name__, args[0], kwargs or {}
        if name == "index_select" and args[1] == 0:
            return kwargs["out"].copy_(terms[args[2]]) if "out" in kwargs else terms[args[2]]
        # `data.to(device)` and `data.clone()` leave the terms where they are.
        if (
            name in (COPY_OPERATOR, "clone", "detach")
            and kwargs.get("dtype", terms.dtype) == terms.dtype
        ):
            return StoredTerms(terms.folder, terms._headers)
        raise TypeError(_ON_DISK)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return StoredTerms, (self.folder, self._headers)

    def __deepcopy__(self, memo: Any) -> "StoredTerms":
        return StoredTerms(self.folder, self._headers)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"StoredTerms({list(self.shape)}, {str(self.folder)!r})"
