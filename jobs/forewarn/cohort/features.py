"""The features of eligible points, from rows known at `as_of` that occurred by the point's own time."""

import math
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from forewarn.cohort.knowledge import hours, in_force
from forewarn_schemas.population import FeatureWindows
from forewarn_schemas.variables import Kind, Variable, names_of

_ANY_DAY = -(10**9)


def _day(time: Column) -> Column:
    return F.floor(F.unix_seconds(time) / 86_400)


def features(
    points: DataFrame, observations: DataFrame, variables: Mapping[str, Variable], windows: FeatureWindows
) -> DataFrame:
    """patient_id, point_id and `measured`, a map of the features that have a value, for points that have any."""

    def is_a(*kinds: Kind) -> Column:
        return F.col("variable").isin(names_of(variables, kinds))

    # Joining day by day keeps the work linear in the length of a stay.
    at, taken = F.col("occurred_at"), F.col("taken_at")
    days = math.ceil(max(windows.vitals_hours + windows.labs_hours, windows.index_hours) / 24)
    reach = F.array_append(F.sequence(_day(at) - days, _day(at)), F.lit(_ANY_DAY).cast("long"))
    wanted = points.select("patient_id", "point_id", "occurred_at", "as_of", F.explode(reach).alias("day"))
    rows = observations.filter(is_a(Kind.VITAL, Kind.LAB, Kind.FLAG, Kind.INDEX, Kind.BODY, Kind.CONDITION)).select(
        "patient_id",
        "variable",
        "value",
        "known_at",
        "replaced_at",
        at.alias("taken_at"),
        F.when(is_a(Kind.BODY, Kind.CONDITION), _ANY_DAY).otherwise(_day(at)).alias("day"),
    )
    seen = in_force(F.col("known_at"), F.col("replaced_at"), F.col("as_of")) & (taken <= at)
    pairs = wanted.join(rows, ["patient_id", "day"], "inner").filter(seen)

    recent = taken >= at - hours(windows.vitals_hours)
    point = Window.partitionBy("patient_id", "point_id").rowsBetween(
        Window.unboundedPreceding, Window.unboundedFollowing
    )
    newest_vital = F.max(F.when(is_a(Kind.VITAL) & recent, taken)).over(point)
    pairs = pairs.withColumn("labs_end", F.coalesce(newest_vital, at) if windows.labs_end == "vitals" else at)
    in_window = (
        F.when(is_a(Kind.LAB), taken.between(F.col("labs_end") - hours(windows.labs_hours), F.col("labs_end")))
        .when(is_a(Kind.BODY), taken >= at - hours(24 * windows.body_days))
        .when(is_a(Kind.INDEX), taken >= at - hours(windows.index_hours))
        .otherwise(recent | is_a(Kind.CONDITION))
    )

    def entry(suffix: str, value: Column) -> Column:
        return F.struct(F.concat("variable", F.lit(suffix)).alias("name"), value.alias("value"))

    extremes = F.array(entry("_min", F.min("value")), entry("_max", F.max("value")))
    latest = F.array(entry("", F.when(is_a(Kind.INDEX), F.max("value")).otherwise(F.max_by("value", taken))))
    return (
        pairs.filter(in_window)
        .groupBy("patient_id", "point_id", "variable")
        .agg(F.when(is_a(Kind.LAB), extremes).otherwise(latest).alias("entries"))
        .groupBy("patient_id", "point_id")
        .agg(F.map_from_entries(F.sort_array(F.flatten(F.collect_list("entries")))).alias("measured"))
    )
