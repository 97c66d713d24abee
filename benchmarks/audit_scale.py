"""The time and memory of a whole `forewarn audit`, on 100,000 and on a million synthetic scores.

    python benchmarks/audit_scale.py BUNDLE

Any bundle of the ensemble will do, such as the demo's. Memory is the peak of Python and Spark's JVM together.
"""

import sys
import tempfile
from pathlib import Path

import typer

from large_store import large_store
from timing import machine, measured


def main(bundle: Path) -> None:
    print(machine())
    times = []
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as home:
            large_store(Path(home), bundle, count)
            options = [f"--warehouse={home}/warehouse", f"--store={home}/store", "--as-of=2027-01-04T00:00Z"]
            run = measured([sys.executable, "-m", "forewarn", "audit", *options])
        times.append(run.seconds)
        print(
            f"{count:9,} scores: {run.seconds:4.0f} s ({run.seconds / times[0]:.1f}x), {run.gigabytes:.1f} GB",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
