"""The memory guard, in mock containers."""

from types import SimpleNamespace

import psutil
import pytest

from pyg_spectral.kernels import memory

GB = 10**9
V1 = "/ {}/memory rw shared:1 - cgroup cgroup rw,memory"
V2 = "/ {} rw - cgroup2 cgroup2 rw,nsdelegate"


def v1(folder, limit, usage, stat=""):
    files = {"limit_in_bytes": limit, "usage_in_bytes": usage, "stat": stat}
    return {f"memory/{folder}/memory.{name}": value for name, value in files.items()}


def v2(folder, limit, usage, stat=""):
    files = {"max": limit, "current": usage, "stat": stat}
    return {f"{folder}/memory.{name}": value for name, value in files.items()}


# The process's groups, the mounts, their files, and the free GB on a host with 64.
CONTAINERS = {
    "v2": ("0::/", [V2], v2(".", 4 * GB, GB), 3),
    "v2 without a limit": ("0::/", [V2], v2(".", "max", GB), 64),
    "v2 above the host": ("0::/", [V2], v2(".", 99 * GB, GB), 64),
    "v2 over its limit": ("0::/", [V2], v2(".", 4 * GB, 5 * GB), 0),
    "v2 with cached files and shared memory": (
        "0::/",
        [V2],
        v2(".", 4 * GB, 4 * GB, f"file {3 * GB}\nshmem {GB}\nactive_file {GB}\ninactive_file {GB}"),
        2,
    ),
    "v2 in a fuller parent": (
        "0::/pod/job:1/step",
        [V2],
        v2("pod", 9 * GB, 7 * GB) | v2("pod/job:1", 5 * GB, GB) | v2("pod/job:1/step", "max", GB),
        2,
    ),
    "v1 beside an empty v2": (
        "4:memory:/job\n1:cpu:/other\n0::/",
        [V1, V2],
        v1(".", 2**63 - 4096, 9 * GB)
        | v1("job", 4 * GB, 3 * GB, f"inactive_file 0\ntotal_inactive_file {2 * GB}"),
        3,
    ),
    "v1 mounted at the container's group": (
        "4:memory:/docker/abc/job",
        ["/docker/abc" + V1[1:], "/elsewhere" + V1[1:]],
        v1("job", 4 * GB, GB),
        3,
    ),
    "v1 under a hidden parent": (
        "4:memory:/",
        [V1],
        v1(".", 2**63 - 4096, GB, f"hierarchical_memory_limit {4 * GB}"),
        3,
    ),
    "no cgroups": (None, [], {}, 64),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_tightest_limit_counts(name, tmp_path, monkeypatch):
    groups, mounts, files, free = CONTAINERS[name]
    if groups:
        mounts = ["/ / rw - ext4 /dev/root rw", *(mount.format(tmp_path) for mount in mounts)]
        mountinfo = "\n".join(f"30 20 0:26 {mount}" for mount in mounts)
        files = files | {"proc/cgroup": groups, "proc/mountinfo": mountinfo}
    for file, text in files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{text}\n" if text != "" else "")
    monkeypatch.setattr(memory, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    memory.require_memory(free * GB, "This", "Do less.")
    with pytest.raises(MemoryError, match=f"This needs .* only {free}.0 GB .* Do less."):
        memory.require_memory((free + 0.1) * GB, "This", "Do less.")


def test_small_work_asks_nothing(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: pytest.fail("asked"))
    memory.require_memory(1e6, "This", "Do less.")
