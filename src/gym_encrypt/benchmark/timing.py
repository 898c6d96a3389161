"""Interleaved timing, so that the machine's moods touch all contenders alike."""

import os
import platform
import time
import timeit
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

Job = Callable[[], object]


class Timing(NamedTuple):
    """Microseconds per call, over the repeats."""

    median: float
    p25: float
    p75: float
    p95: float


def _seconds(job: Job, calls: int) -> float:
    return timeit.timeit(job, timer=time.perf_counter, number=calls)


def compare(jobs: Mapping[str, Job], repeats: int = 9, seconds: float = 0.01) -> dict[str, Timing]:
    """Warm each job up, then time them in turns. A turn makes as many calls as fill ``seconds``."""
    if repeats < 1:
        raise ValueError(f"repeats must be 1 or more, not {repeats}.")
    calls = {}
    for name, job in jobs.items():
        job()
        count = 1
        while seconds and (taken := _seconds(job, count)) < seconds / 2:
            count = max(2 * count, int(count * seconds / max(taken, 1e-7) / 2))
        calls[name] = count
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for repeat in range(repeats):
        for name in reversed(list(jobs)) if repeat % 2 else jobs:
            samples[name].append(1e6 * _seconds(jobs[name], calls[name]) / calls[name])
    return {name: Timing(*np.percentile(times, [50, 25, 75, 95]).tolist()) for name, times in samples.items()}


def hardware() -> dict[str, str]:
    """The machine and the versions that a timing depends on."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": f"{next(models, platform.processor() or platform.machine())}, {os.cpu_count()} cores",
        "system": platform.system(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "gymnasium", "minigrid", "cryptography")},
    }
