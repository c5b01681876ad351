"""Terms on disk: a folder with one memory-mapped file for each block of columns.

Format 1: a file holds a JSON header, padded with spaces to 4,096 bytes, and then its
`[nodes, degree + 1, columns]` array in C order. It gets its name only once it is complete.
"""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

FORMAT = 1
_HEADER_BYTES = 4096
_ON_DISK = "These terms lie on disk. Read rows first, as data.terms[nodes], and work with those."
Header = dict[str, Any]


def block_path(folder: Path, number: int) -> Path:
    return folder / f"block-{number:05d}.terms"


def _map(path: Path, header: Header, mode: Any) -> np.memmap:
    return np.memmap(path, header["dtype"], mode, _HEADER_BYTES, tuple(header["shape"]))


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


def require_disk(folder: Path, headers: list[Header]) -> None:
    """A full disk would kill the process at some write to the map, without a message."""
    size, free = sum(map(_file_size, headers)), shutil.disk_usage(folder).free
    if size > free:
        raise OSError(
            f"The terms need {size / 1e9:,.1f} GB in {folder}, but only {free / 1e9:,.1f} GB is "
            "free. Choose another 'path', or a lower degree."
        )


@contextmanager
def new_block(path: Path, header: Header) -> Iterator[Tensor]:
    """A tensor to fill, which appears under `path` if the `with` block ends normally."""
    for abandoned in path.parent.glob(f"{path.name}.*.partial"):
        abandoned.unlink(missing_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(json.dumps(header).encode().ljust(_HEADER_BYTES))
            file.truncate(_file_size(header))
        array = _map(partial, header, "r+")
        yield torch.from_numpy(array)
        array.flush()
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


class StoredTerms(Tensor):
    """The terms $T_k(L - I) X$, as a tensor that stays on disk until it is indexed by node.

    `AddChebyshevTerms(path=...)` makes one. PyG's `subgraph` and loaders slice it like any
    node attribute, and a worker process receives only its path. It takes no other operation.

    Shapes:
        It is `[nodes, degree + 1, features]`, and an index of `[rows]` gives a plain tensor of
        `[rows, degree + 1, features]`.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, folder: Path, headers: list[Header]) -> "StoredTerms":
        shape = [*headers[0]["shape"][:2], sum(header["shape"][2] for header in headers)]
        return Tensor._make_wrapper_subclass(cls, shape, dtype=getattr(torch, headers[0]["dtype"]))

    def __init__(self, folder: Path, headers: list[Header]) -> None:
        self.folder, self._headers, self._blocks = folder.absolute(), headers, []
        for number, header in enumerate(headers):
            check_block(block_path(folder, number), header)
            self._blocks.append(_map(block_path(folder, number), header, "r").view(np.ndarray))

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
            name in ("_to_copy", "clone", "detach")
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
