"""Prediction points: a patient and a time, usually an exam's."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from forewarn.sources.feeds import ceil_hour
from forewarn_schemas.parts import Rescoring
from forewarn_schemas.variables import DICTIONARY, Kind, names_of

ROUND = r"@\d{8}T\d\dZ$"  # how the id of a rescoring ends


def exam_points(exams: pl.DataFrame) -> pl.DataFrame:
    times = {"occurred_at": "acquired_at", "imaged_at": "imaged_at" if "imaged_at" in exams else "acquired_at"}
    own = exams.select("patient_id", "encounter_id", "considered_at", point_id="exam_id", **times)
    return own.with_columns(may_wait=pl.col("occurred_at") == pl.col("imaged_at"))


def rescoring_rounds(scored: pl.DataFrame, spec: Rescoring, until: datetime) -> pl.DataFrame:
    """Shaped like exams, with each one's `source` exam. A patient's are from their latest X-ray to be scored.

    `scored` has `point_id`, `patient_id`, `occurred_at` and `as_of`.
    """
    rows = scored.sort("as_of", "occurred_at", "point_id")
    rows = rows.filter(pl.col("occurred_at") == pl.col("occurred_at").cum_max().over("patient_id"))
    rows = rows.with_columns(replaced_at=pl.col("as_of").shift(-1).over("patient_id"))
    steps = pl.select(step=pl.int_range(spec.every_hours, spec.for_hours + 1, spec.every_hours))
    at = pl.col("as_of") + pl.duration(hours="step")
    in_force = (at < pl.col("replaced_at")).fill_null(True) & (
        at <= pl.col("occurred_at") + timedelta(hours=spec.for_hours)
    )
    return (
        rows.join(steps, how="cross")
        .filter(in_force, at <= until)
        .select(
            "patient_id",
            exam_id=pl.format("{}@{}", "point_id", at.dt.strftime("%Y%m%dT%HZ")),
            source="point_id",
            encounter_id=pl.lit(None, pl.String),
            imaged_at="occurred_at",
            acquired_at=at,
            considered_at=at,
            known_at=at,
            problem=pl.lit(None, pl.String),
        )
    )


def is_first_of_stay() -> pl.Expr:
    """Among the rows at hand, which must be sorted by time."""
    return pl.struct("patient_id", "stay_id").is_first_distinct()


def vital_sign_points(observations: pl.DataFrame) -> pl.DataFrame:
    """The times at which the clinical model is trained: each patient's last vital sign of each hour."""
    vitals = observations.filter(pl.col("variable").is_in(names_of(DICTIONARY, [Kind.VITAL])), ~pl.col("cancelled"))
    hourly = (
        vitals.group_by("patient_id", "occurred_at")
        .agg(pl.col("known_at").min())
        .sort("patient_id", "occurred_at")
        .with_columns(hour=ceil_hour(pl.col("occurred_at")))
        .unique(["patient_id", "hour"], keep="last", maintain_order=True)
    )
    return hourly.select(
        "patient_id",
        "occurred_at",
        encounter_id=pl.lit(None, pl.String),
        considered_at=ceil_hour(pl.col("known_at")),
        imaged_at="occurred_at",
        may_wait=True,
        point_id=pl.format("{}@{}", "patient_id", pl.col("occurred_at").dt.epoch("us")),
    )


def with_age(points: pl.DataFrame, patients: pl.DataFrame, zone: ZoneInfo | None) -> pl.DataFrame:
    """Add `age`, in completed years on the point's local day; missing if the birth date is absent or impossible."""
    day, born = pl.col("occurred_at").dt.convert_time_zone(zone.key if zone else "UTC"), pl.col("birth_date")
    years = day.dt.year() - born.dt.year() - (day.dt.strftime("%m%d") < born.dt.strftime("%m%d")).cast(pl.Int32)
    age = pl.when(years.is_between(*DICTIONARY["age"].plausible)).then(years.cast(pl.Float64))
    births = patients.select("patient_id", "birth_date")
    return (
        points.join(births, on="patient_id", how="left", maintain_order="left").with_columns(age=age).drop("birth_date")
    )
