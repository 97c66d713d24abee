"""What the benchmarks share: interleaved timing, and a description of the machine."""

import os
import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

Input = TypeVar("Input")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved(ways: Mapping[str, Callable[[Input], object]], inputs: Sequence[Input]) -> dict[str, float]:
    """Each way's median seconds. The first input warms up, and the ways take turns so that noise slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for item in inputs:
        for name, way in ways.items():
            start = time.perf_counter()
            way(item)
            times[name].append(time.perf_counter() - start)
    return {name: median(taken[1:]) for name, taken in times.items()}


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = next((flag for flag in ("avx512f", "avx2") if flag in info), platform.machine())
    return f"{model[1] if model else platform.processor()} ({vectors}), {len(os.sched_getaffinity(0))} core(s) in use"
