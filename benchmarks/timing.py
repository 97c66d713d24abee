"""What the benchmarks share: interleaved timing, memory, and a description of the machine."""

import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float  # the peak of the command and all its children together
    worker_gigabytes: float  # of the largest of Spark's Python workers
    output: str


def measured(command: Sequence[str]) -> Measured:
    with tempfile.TemporaryFile("w+") as log:
        start, peak, worker = time.perf_counter(), 0, 0
        process = subprocess.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                own = psutil.Process(process.pid)
                sizes = {each: each.memory_info().rss for each in (own, *own.children(recursive=True))}
                peak = max(peak, sum(sizes.values()))
                worker = max([worker, *(size for each, size in sizes.items() if "pyspark.daemon" in each.cmdline())])
                process.wait(0.25)
        seconds = time.perf_counter() - start
        log.seek(0)
        if process.returncode:
            raise SystemExit(log.read())
        return Measured(seconds, peak / 1e9, worker / 1e9, log.read())


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved[Input](ways: Mapping[str, Callable[[Input], object]], inputs: Sequence[Input]) -> dict[str, float]:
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
