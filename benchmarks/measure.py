"""Time and peak memory of contenders that must give the same answer. Linux only."""

import ctypes
import gc
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch_geometric
from torch import Tensor

Step = Callable[[], Tensor]  # runs once, and returns what is compared


class Result(NamedTuple):
    rounds: list[float]  # seconds a step, in each round
    peak: float  # bytes, preparation included

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    def over(self, other: "Result") -> float:
        """The ratio of times, taken within each round so that slow moments cancel."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=False))


def status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def with_peak(run: Callable[[], object]) -> tuple[object, int]:
    """The result, and how far the resident memory rose while `run` ran."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    result = run()
    return result, status_bytes("VmHWM") - before


def timed(step: Callable[[], object], repeats: int = 1) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    wait()
    return (time.perf_counter() - start) / repeats


def race(
    contenders: dict[str, Callable[[], Step]], rounds: int = 5, agree: bool = True
) -> dict[str, Result]:
    """Build each contender, check it against the first, then time them all in turns."""
    steps, peaks, repeats, expected = {}, {}, {}, None
    for name, build in contenders.items():

        def first_step(name: str = name, build: Callable[[], Step] = build) -> tuple[Tensor, float]:
            steps[name], start = build(), time.perf_counter()
            return steps[name]().detach(), time.perf_counter() - start

        (out, seconds), peaks[name] = with_peak(first_step)
        expected = out if expected is None else expected
        if agree and not (out - expected).abs().max() <= 1e-4 * expected.abs().max():
            raise AssertionError(f"{name} disagrees by {(out - expected).abs().max():.2g}")
        del out
        if seconds < 1 or any(word in name for word in ("ours", "eager", "compiled", "triton")):
            steps[name]()  # these compile at their first call, and a cached layer at its second too
            seconds = timed(steps[name])
        repeats[name] = max(1, int(0.06 / seconds))
    times = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            if len(times[name]) >= 2 and times[name][-1] > 0.5:  # slow steps vary little
                continue
            # The others have emptied the caches, and a virtual machine has given up idle memory.
            step()
            times[name].append(timed(step, repeats[name]))
    return {name: Result(times[name], peaks[name]) for name in steps}


def training_step(layer: Callable[..., Tensor], x: Tensor, *graph: object) -> Step:
    """Forward and backward, with gradients for all parameters, and for inputs that ask for one."""
    leaves = [t for t in (x, *layer.parameters(), *graph) if getattr(t, "requires_grad", 0) is True]
    direction = x.detach()

    def step() -> Tensor:
        nonlocal direction
        out = layer(x, *graph)
        if (direction.shape, direction.dtype) != (out.shape, out.dtype):
            direction = torch.randn_like(out)
        torch.autograd.grad(out, leaves, direction)
        return out

    return step


def inference_step(layer: Callable[..., Tensor], x: Tensor, *graph: object) -> Step:
    return torch.no_grad()(lambda: layer(x, *graph))


def table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.002 else 2}f}"


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{cpu[1] if cpu else platform.machine()}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    )
