"""The Spark jobs, each through the command line from a cold start, on synthetic warehouses.

    python benchmarks/pipeline.py [--only hourly,backfill,cohort] [--exams 2000] [--models DIR]

The backfill writes 7 MB for each exam to the temporary folder.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
import typer
from pydicom import uid

from bare import bare_scorer
from forewarn.spark import WORKER_MEMORY
from forewarn.store.ledger import Ledger
from forewarn.store.tables import IMAGE_OUTPUTS, RUNS, SCORES, STATUSES
from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import graph_hashes, image_columns
from forewarn_models.radiograph.writing import encoded
from full_size import full_size_dataset, paper_size_bundle
from large_warehouse import END, exam_rows, large_warehouse
from timing import machine, measured

FOREWARN = [sys.executable, "-m", "forewarn"]
_REPEATS, _PICTURES = 3, 16


def write_images(warehouse: Path, names: pl.Series) -> None:
    """Every file differs, so that no stored output is reused, though they share the pixels of a few radiographs."""
    rng = np.random.default_rng()
    pictures = [full_size_dataset(rng) for _ in range(min(_PICTURES, len(names)))]
    (warehouse / "images").mkdir()
    for number, name in enumerate(names):
        pictures[number % len(pictures)].SOPInstanceUID = uid.generate_uid()
        (warehouse / name).write_bytes(encoded(pictures[number % len(pictures)]))


def with_history(ledger: Ledger, bundle: Bundle, exams: pl.DataFrame) -> None:
    """As if `exams` had been scored live: compacted, but for a day of hourly commits."""
    track = {"model_version": pl.lit(ledger.keep(bundle).version), "mode": pl.lit("live"), "run_id": pl.col("exam_id")}
    rows = exams.with_columns(**track, point_id="exam_id", hour=pl.col("acquired_at").dt.truncate("1h"), sequence=1)
    rows = rows.with_columns(status=pl.lit("scored"), reconciled=True, checksum=pl.col("exam_id").str.zfill(64))
    rng, widths = np.random.default_rng(), image_columns(bundle.manifest.recipe)
    for some in (rows[:-24], *rows[-24:].iter_slices(1)):
        outputs = [
            some.select(
                "checksum",
                graph_hash=pl.lit(graph),
                outputs=rng.random((len(some), len(widths.get(name, "five.")))),
                pooled=rng.random((len(some), 512 * (name in widths) or 1), dtype=np.float32),
            ).cast({"outputs": pl.List(pl.Float32), "pooled": pl.List(pl.Float32)})
            for name, graph in graph_hashes(bundle).items()
        ]
        for table, new in (
            (STATUSES, some),
            (SCORES, some),
            (RUNS, some.unique("hour")),
            (IMAGE_OUTPUTS, pl.concat(outputs)),
        ):
            ledger.insert(
                table, new.with_columns(pl.lit(None, t).alias(n) for n, t in table.schema.items() if n not in new)
            )


def hourly(home: Path, bundle: Bundle) -> None:
    """One new exam an hour, after 1,000 exams or 100,000."""
    commands, hours = {}, [END - timedelta(hours=ago) for ago in range(_REPEATS)][::-1]
    for count, suffix in ((1000, "parquet"), (100_000, "parquet"), (1000, "csv"), (100_000, "csv")):
        exams, site = exam_rows(count, timedelta(hours=1)), home / f"{count}.{suffix}"
        large_warehouse(site / "warehouse", exams, suffix)
        write_images(site / "warehouse", exams["image"].tail(_REPEATS))
        with_history(Ledger(site / "store"), bundle, exams[:-_REPEATS])
        options = [f"--warehouse={site}/warehouse", f"--store={site}/store", f"--model={bundle.path}"]
        commands[f"{count:,} exams in {suffix}"] = [*FOREWARN, "score", *options, "--live-from=2000-01-01T00:00Z"]
    times: dict[str, list[float]] = {name: [] for name in ("Bare Spark", *commands)}
    for hour in hours:
        times["Bare Spark"].append(measured([sys.executable, str(Path(__file__).with_name("bare.py"))]).seconds)
        for name, command in commands.items():
            run = measured([*command, f"--hour={hour.isoformat()}"])
            if "1 scored" not in run.output:
                raise SystemExit(run.output)
            times[name].append(run.seconds)
    for name, taken in times.items():
        little = times.get(name.replace("100,000", "1,000"), taken)
        ratios = f"{median(taken) / median(times['Bare Spark']):.2f}x bare, {median(taken) / median(little):.2f}x"
        print(f"Hourly: {name:26} {median(taken):5.1f} s, {ratios} the short history", flush=True)


def backfill(home: Path, bundle: Bundle, count: int) -> None:
    exams, warehouse = exam_rows(count, timedelta(minutes=10)), home / "backfill"
    large_warehouse(warehouse, exams, "parquet")
    write_images(warehouse, exams["image"])
    files = [warehouse / name for name in exams["image"].head(count // 10)]

    os.environ |= WORKER_MEMORY

    def bare_rate() -> float:
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            return sum(pool.starmap(bare_scorer, [(bundle.path, files[::2]), (bundle.path, files[1::2])], 1))

    before, span = bare_rate(), ["--from=2000-01-01T00:00Z", f"--to={END.isoformat()}"]
    run = measured(
        [*FOREWARN, "backfill", f"--warehouse={warehouse}", f"--store={home}/store", f"--model={bundle.path}", *span]
    )
    if f"{count:,} scored" not in run.output:
        raise SystemExit(run.output)
    rate, bare = count / run.seconds, (before + bare_rate()) / 2
    print(f"Backfill: {rate:.2f} exams a second, {rate / bare:.0%} of the bare scorer's {bare:.2f}")
    print(f"Backfill: {run.worker_gigabytes:.2f} GB a worker, {run.gigabytes:.1f} GB in all", flush=True)
    shutil.rmtree(warehouse)


def cohort(home: Path) -> None:
    times = []
    for count in (100_000, 1_000_000):
        large_warehouse(warehouse := home / f"cohort-{count}", exam_rows(count, timedelta(minutes=1)), "parquet")
        run = measured([*FOREWARN, "cohort", f"--warehouse={warehouse}", f"--out={warehouse}/out/cohort.parquet"])
        times.append(run.seconds)
        print(
            f"Cohort: {count:9,} exams, {run.seconds:4.0f} s, {run.seconds / times[0]:.1f}x, {run.gigabytes:.1f} GB",
            flush=True,
        )


def main(only: str = "hourly,backfill,cohort", exams: int = 2000, models: Path | None = None) -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        if only != "cohort":
            bundle = paper_size_bundle((models or home) / "model")
        if "hourly" in only:
            hourly(home, bundle)
        if "backfill" in only:
            backfill(home, bundle, exams)
        if "cohort" in only:
            cohort(home)


if __name__ == "__main__":
    typer.run(main)
