"""A synthetic warehouse of any size: two exams a patient, and 30 observations an exam."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.synthetic.patients import LABS, VITALS
from forewarn_schemas.variables import DICTIONARY

END = datetime(2026, 6, 1, tzinfo=UTC)
_EXAMS_PER_FILE = 100_000


def exam_rows(count: int, apart: timedelta) -> pl.DataFrame:
    """The last is taken just before `END`."""
    number = pl.int_range(count)
    return pl.select(
        exam_id=pl.format("X{}", number),
        patient_id=pl.format("P{}", number // 2),
        acquired_at=END - timedelta(seconds=30) - apart * (count - 1 - number),
        image=pl.format("images/{}.dcm", number),
    ).with_columns(available_at="acquired_at")


def _observations(exams: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    usual = [*VITALS.items(), *VITALS.items(), *LABS.items(), *list(VITALS.items())[:4]]
    measured = [(DICTIONARY[name].codes[0], DICTIONARY[name].unit, figures[0]) for name, figures in usual]
    kinds = pl.DataFrame(
        [*measured, ("94500-6", None, None)], ["code", "unit", "usual"], orient="row", infer_schema_length=None
    )
    rows = exams.select("patient_id", "acquired_at").join(kinds, how="cross")
    value = (pl.col("usual") * pl.Series(rng.uniform(0.9, 1.02, len(rows)))).round_sig_figs(3)
    taken = pl.col("acquired_at") - pl.duration(minutes=pl.lit(pl.Series(rng.integers(30, 600, len(rows)))))
    return rows.select(
        "patient_id",
        "code",
        "unit",
        value=value.cast(pl.String).fill_null("Detected"),
        occurred_at=taken,
        available_at=taken + timedelta(minutes=20),
    )


def large_warehouse(folder: Path, exams: pl.DataFrame, suffix: str) -> None:
    rng, people = np.random.default_rng(), exams.unique("patient_id", keep="first", maintain_order=True)
    arrived, worsened = (pl.col("acquired_at") + timedelta(hours=hours) for hours in (-11, 30))
    stay = {
        "encounter_id": pl.col("patient_id"),
        "setting": pl.lit("ed"),
        "started_at": arrived,
        "available_at": arrived,
    }
    tables = {
        "patients": people.select(
            "patient_id", birth_date=pl.Series(rng.integers(-14_000, 9000, len(people))).cast(pl.Date)
        ),
        "encounters": people.select("patient_id", **stay),
        "exams": exams,
        "events": people[::5].select("patient_id", kind=pl.lit("icu"), occurred_at=worsened, available_at=worsened),
    }
    (folder / "observations").mkdir(parents=True)

    def write(name: str, rows: pl.DataFrame) -> None:
        (rows.write_csv if suffix == "csv" else rows.write_parquet)(folder / f"{name}.{suffix}")

    for name, rows in tables.items():
        write(name, rows)
    for number, some in enumerate(exams.iter_slices(_EXAMS_PER_FILE)):
        write(f"observations/{number}", _observations(some, rng))
