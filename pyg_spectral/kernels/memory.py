"""Refuse work that cannot fit, before it allocates."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_UNCHECKED_BYTES = 1 << 24
_PROC = Path("/proc/self")
# For each version of cgroups: the files of the limit and the usage, and the prefix in memory.stat.
_CGROUP_NAMES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def require_memory(size: float, what: str, fix: str) -> None:
    """Refuse work that needs more than the free memory. `size` is in bytes."""
    if size < _UNCHECKED_BYTES:  # asking would take longer than a small graph's work
        return
    available = min([psutil.virtual_memory().available, *(_room(*group) for group in _cgroups())])
    if size > available:
        raise MemoryError(
            f"{what} needs about {size / 1e9:,.1f} GB, but only "
            f"{available / 1e9:,.1f} GB of memory is free. {fix}"
        )


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:  # not Linux, or a group without this controller
        return []


def _cgroups() -> Iterator[tuple[Path, str]]:
    """The folder and version of this process's memory cgroup, and of each visible one above it."""
    groups = {}
    for line in _lines(_PROC / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _lines(_PROC / "mountinfo"):
        if " - cgroup" not in line:
            continue
        _, _, _, root, mount, *_, version, _, options = line.split(" ")
        has_memory = version == "cgroup2" or "memory" in options.split(",")
        # A container's mount may begin at its own group, and not at the root.
        if has_memory and version in groups and groups[version].is_relative_to(root):
            inner = groups[version].relative_to(root)
            yield from ((mount / level, version) for level in (inner, *inner.parents))


def _room(folder: Path, version: str) -> float:
    """The bytes that a cgroup has left. The kernel drops cached files before it kills."""
    limit_file, usage_file, prefix = _CGROUP_NAMES[version]
    try:
        limit, usage = (int(_lines(folder / name)[0]) for name in (limit_file, usage_file))
    except (IndexError, ValueError):  # no such file, or "max"
        return math.inf
    stat = dict(line.split() for line in _lines(folder / "memory.stat"))
    limit = min(limit, int(stat.get("hierarchical_memory_limit", limit)))  # v1: hidden groups too
    cache = sum(int(stat.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return max(0, limit - usage + cache)
