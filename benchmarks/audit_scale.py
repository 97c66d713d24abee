"""The time and memory of a whole `forewarn audit`, on 100,000 and on a million synthetic scores.

    python benchmarks/audit_scale.py BUNDLE

Any bundle of the ensemble will do, such as the demo's. Memory is the peak of Python and Spark's JVM together.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from large_store import large_store
from timing import machine


def measured(command: list[str]) -> tuple[float, float]:
    """Seconds, and gigabytes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit("The audit failed.")
    return time.perf_counter() - start, peak / 1e9


def main(bundle: Path) -> None:
    print(machine())
    times = []
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as home:
            large_store(Path(home), bundle, count)
            options = [f"--warehouse={home}/warehouse", f"--store={home}/store", "--as-of=2027-01-04T00:00Z"]
            seconds, gigabytes = measured([sys.executable, "-m", "forewarn", "audit", *options])
        times.append(seconds)
        print(f"{count:9,} scores: {seconds:4.0f} s ({seconds / times[0]:.1f}x), {gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    typer.run(main)
