"""Prediction points: a patient and a time, usually an exam's."""

from zoneinfo import ZoneInfo

import polars as pl

from forewarn.sources.feeds import ceil_hour
from forewarn_schemas.variables import DICTIONARY, Kind, names_of


def exam_points(exams: pl.DataFrame) -> pl.DataFrame:
    return exams.select("patient_id", "encounter_id", "considered_at", point_id="exam_id", occurred_at="acquired_at")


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
