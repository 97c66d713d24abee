"""What was known when. Each version of a row is in force from `known_at` until `replaced_at`."""

from collections.abc import Sequence
from datetime import timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F


def hours(count: float) -> Column:
    return F.lit(timedelta(hours=count))


def ceil_hour(time: Column) -> Column:
    return F.date_trunc("hour", time + F.lit(timedelta(hours=1, microseconds=-1)))


def with_replacement(rows: DataFrame, key: Sequence[str], tie_breaks: Sequence[str]) -> DataFrame:
    """Of the rows that share `key`, the latest to become available wins, from the time that it is known."""
    later = (
        Window.partitionBy("patient_id", *key)
        .orderBy(*(F.col(name).desc() for name in ("available_at", *tie_breaks)))
        .rowsBetween(Window.unboundedPreceding, -1)
    )
    return rows.withColumn("replaced_at", F.min("known_at").over(later))


def corrected(rows: DataFrame, key: Sequence[str], tie_breaks: Sequence[str] = ()) -> DataFrame:
    """A cancellation replaces what it cancels, on a tie too, and is itself nothing."""
    return with_replacement(rows, key, ("cancelled", *tie_breaks)).filter(~F.col("cancelled")).drop("cancelled")


def in_force(known_at: Column, replaced_at: Column, time: Column) -> Column:
    return (known_at <= time) & (replaced_at.isNull() | (replaced_at > time))


def known(history: str, time: Column) -> Column:
    """The entries of a patient's history that were in force at `time`."""
    return F.filter(history, lambda row: in_force(row["known_at"], row["replaced_at"], time))


def attach(points: DataFrame, name: str, rows: DataFrame, columns: Sequence[str]) -> DataFrame:
    """Give each point its patient's `rows` as an array, sorted by `columns`."""
    entry = F.struct(*columns, "known_at", "replaced_at")
    histories = rows.groupBy("patient_id").agg(F.sort_array(F.collect_list(entry)).alias(name))
    empty = F.array().cast(histories.schema[name].dataType)
    return points.join(histories, "patient_id", "left").withColumn(name, F.coalesce(name, empty))
