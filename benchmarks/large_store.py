"""A synthetic warehouse and a ledger of live scores of any size, written directly. No network is run."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.store.ledger import Ledger
from forewarn.store.tables import SCORES, SPLITS, STATUSES, LedgerTable
from forewarn.tabular import as_map
from forewarn_models.bundle import digest, open_bundle
from forewarn_schemas.config import Settings
from repeat_exams import repeat_exams

START = datetime(2026, 1, 5, tzinfo=UTC)
_COMMIT = 20_000


def large_store(home: Path, model: Path, count: int, days: int = 364, blur: float = 0, seed: int = 0) -> Settings:
    """`count` exams, evenly over `days`, of which a fifth are followed by ICU admission within 96 hours."""
    rng = np.random.default_rng(seed)
    exams = repeat_exams(rng, count, blur)
    rows = pl.DataFrame(vars(exams)).with_columns(
        patient_id=pl.format("P{}", pl.col("patients").cast(pl.String).str.zfill(7)),
        exam_id=pl.format("X{}", pl.int_range(pl.len()).cast(pl.String).str.zfill(7)),
        arrived=START + pl.duration(minutes=pl.col("patients") / (exams.patients[-1] + 1) * days * 1440),
    )
    rows = rows.with_columns(
        acquired_at=pl.col("arrived") + pl.duration(seconds=1 + pl.int_range(pl.len()).over("patients"))
    )
    _warehouse(home / "warehouse", rows, rng)

    ledger = Ledger(home / "store")
    bundle = ledger.keep(open_bundle(model))
    recipe = bundle.manifest.recipe
    ledger.insert(
        SPLITS, pl.DataFrame({"model_version": bundle.version, "patient_id": "earlier", "part": "development"})
    )
    parts = {"risk": pl.col("risks"), "gmic": pl.col("other"), "gbm": (pl.col("risks") + pl.col("other")) / 2}
    outputs = {f"{part}_{t.name}": values * t.hours / 96 for part, values in parts.items() for t in recipe.targets}
    outputs |= {t.name: pl.col("other") * min(1, t.hours / 96) for t in recipe.curve_targets}
    as_of = (pl.col("acquired_at") + timedelta(hours=1)).dt.truncate("1h")
    stored_at = as_of + timedelta(minutes=1)
    for chunk in rows.iter_slices(_COMMIT):
        usual = {"heart_rate": 85, "respiratory_rate": 19, "spo2": 93, "systolic_bp": 125, "temperature": 37.5}
        features = {
            name: pl.lit(pl.Series(usual.get(name, 50) * rng.normal(1, 0.04, len(chunk)).round(3)))
            for name in bundle.manifest.features
            if name != "supplemental_oxygen"
        }
        shared = chunk.with_columns(
            model_version=pl.lit(bundle.version),
            mode=pl.lit("live"),
            stay_id="patient_id",
            as_of=as_of,
            run_id=pl.lit(""),
        )
        scores = shared.with_columns(
            point_id="exam_id",
            encounter_id="patient_id",
            stay_started_at="arrived",
            setting=pl.lit("ed"),
            occurred_at="acquired_at",
            scored_at=stored_at,
            outputs=as_map(outputs),
            features=as_map(features),
            clinical_imputed=False,
            approximate=False,
            population=pl.lit(digest(recipe.population.model_dump())),
        )
        _append(ledger, SCORES, scores)
        _append(
            ledger,
            STATUSES,
            shared.with_columns(sequence=1, status=pl.lit("scored"), hour="as_of", recorded_at=stored_at),
        )
    return Settings.model_validate({"source": {"path": home / "warehouse"}, "store": {"path": home / "store"}})


def _append(ledger: Ledger, table: LedgerTable, rows: pl.DataFrame) -> None:
    absent = (pl.lit(None, dtype).alias(name) for name, dtype in table.schema.items() if name not in rows)
    ledger.append(table, lambda stored: rows.with_columns(absent))


def _warehouse(folder: Path, rows: pl.DataFrame, rng: np.random.Generator) -> None:
    people = rows.unique("patient_id", keep="last", maintain_order=True)
    count, happened = len(people), pl.col("arrived") + pl.duration(minutes=pl.col("hours") * 60 - 1)
    tables = {
        "patients": people.select(
            "patient_id",
            sex=pl.Series(rng.choice(["F", "M"], count)),
            birth_date=pl.Series(rng.integers(-14_000, 12_000, count)).cast(pl.Date),
        ),
        "encounters": people.select(
            "patient_id", encounter_id="patient_id", setting=pl.lit("ed"), started_at="arrived"
        ),
        "exams": rows.select(
            "exam_id", "patient_id", "acquired_at", image=pl.lit(""), site=pl.format("site {}", pl.col("patients") % 3)
        ),
        # Events are reported up to 20 hours late.
        "events": people.with_columns(lag=rng.uniform(0, 1200, count))
        .filter("events")
        .select(
            "patient_id", kind=pl.lit("icu"), occurred_at=happened, available_at=happened + pl.duration(minutes="lag")
        ),
    }
    folder.mkdir(parents=True)
    for name, table in tables.items():
        table.write_parquet(folder / f"{name}.parquet")
