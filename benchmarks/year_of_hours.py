"""How quickly a ledger table opens after a year of hourly commits, before and after `forewarn maintain`.

    python benchmarks/year_of_hours.py [--commits 8760]

Nothing is compacted on the way, although the hourly job does that daily.
"""

import os
import tempfile
import time
from pathlib import Path

import polars as pl
import typer
from deltalake import write_deltalake
from polars.testing import assert_frame_equal

import forewarn
from forewarn.store.ledger import Ledger
from forewarn.store.tables import SPLITS
from timing import seconds


def hour_rows(hour: int) -> pl.DataFrame:
    return pl.DataFrame({"model_version": "m", "patient_id": [f"{hour}-{i}" for i in range(3)], "part": "test"})


def main(commits: int = 8760) -> None:
    with tempfile.TemporaryDirectory() as name:
        year, new = Ledger(Path(name, "year")), Ledger(Path(name, "new"))
        new.insert(SPLITS, pl.concat(map(hour_rows, range(commits))))
        year.insert(SPLITS, hour_rows(0))
        table = year.open(SPLITS)
        for hour in range(1, commits):
            write_deltalake(table, hour_rows(hour).to_arrow(), mode="append")
        for path in (year.folder(SPLITS) / "_delta_log").glob("0*"):  # as old as they would be
            os.utime(str(path), (time.time() - 3600 * (commits - int(path.name[:20])),) * 2)

        def opening(ledger: Ledger) -> str:
            return f"{1000 * min(seconds(lambda: ledger.scan(SPLITS).collect()) for _ in range(5)):,.0f} ms"

        print(f"The same rows in one commit: {opening(new)}. After {commits:,} commits: {opening(year)}.")
        taken = seconds(lambda: print(forewarn.maintain(forewarn.load_settings(store=str(year.path)))))
        print(f"After maintenance, which took {taken:.0f} s: {opening(year)}.")
        assert_frame_equal(year.scan(SPLITS).collect(), new.scan(SPLITS).collect(), check_row_order=False)


if __name__ == "__main__":
    typer.run(main)
