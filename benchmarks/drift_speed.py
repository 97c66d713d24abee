"""A drift report on 100,000 exams, from Parquet files to HTML: Forewarn against Evidently's default preset.

    python benchmarks/drift_speed.py

The 60 columns are synthetic. Both libraries are loaded before the clock starts.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import forewarn
from timing import interleaved, machine


def table(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    numbers = {
        f"lab_{i}": np.where(rng.random(rows) < 0.25, np.nan, rng.lognormal(i % 5, 0.5, rows).round(2))
        for i in range(55)
    }
    words = {f"header_{i}": rng.choice(["a", "b", "c", "d"], rows) for i in range(5)}
    return pl.DataFrame(numbers | words).fill_nan(None)


def ours(folder: Path) -> None:
    forewarn.drift_tables(folder / "reference.parquet", folder / "current.parquet", out=folder / "forewarn.html")


def theirs(folder: Path) -> None:
    from evidently import Report
    from evidently.presets import DataDriftPreset

    frames = (pd.read_parquet(folder / f"{name}.parquet") for name in ("current", "reference"))
    with warnings.catch_warnings(action="ignore"):
        Report([DataDriftPreset()]).run(*frames).save_html(str(folder / "evidently.html"))


def main() -> None:
    print(machine())
    rng = np.random.default_rng()
    for reference, current in ((1000, 1000), (5000, 100_000), (100_000, 100_000)):
        with tempfile.TemporaryDirectory() as name:
            table(rng, reference).write_parquet(f"{name}/reference.parquet")
            table(rng, current).write_parquet(f"{name}/current.parquet")
            slow, quick = interleaved({"Evidently": theirs, "Forewarn": ours}, [Path(name)] * 2).values()
        print(f"{current:7,} to {reference:7,}: Evidently {slow:5.1f} s, Forewarn {quick:4.1f} s, {slow / quick:.1f}x")


if __name__ == "__main__":
    main()
