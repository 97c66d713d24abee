"""Labels of eligible points, from the events known at the time of an audit or a training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import Column
from pyspark.sql import functions as F

from forewarn.cohort.knowledge import hours
from forewarn_schemas.population import Population, Target
from forewarn_schemas.statuses import Cause, Label
from forewarn_schemas.tables import LOST_TO_FOLLOW_UP


@dataclass(frozen=True)
class Maturity:
    complete_through: datetime | None  # of the events feed
    reporting_lag_hours: float


def outcomes(targets: Sequence[Target], population: Population, maturity: Maturity) -> Column:
    """An array of `_outcome`. The targets are data, so that Spark plans one expression however many there are."""
    described = (
        F.struct(
            (F.lit(None).cast("interval day to second") if target.until else hours(target.hours)).alias("horizon"),
            F.lit(list(target.events or population.adverse_events)).alias("kinds"),
            F.lit(target.unless or "").alias("unless"),
        )
        for target in targets
    )
    return F.transform(F.array(*described), lambda target: _outcome(target, population, maturity))


def _outcome(target: Column, population: Population, maturity: Maturity) -> Column:
    """A struct of the `label`, its `cause`, and the `hours` from the point to the event or the end of follow-up.

    Needs the patient's `events` and `encounters` that are in force now, the kinds of their `undated` events,
    and `discharged_at`.
    An event lies somewhere from its `occurred_at` to its `occurred_until`. It decides a label only if all of that does.
    """
    start, as_of = F.col("occurred_at"), F.col("as_of")
    end, kinds = F.coalesce(start + target["horizon"], F.col("discharged_at")), target["kinds"]
    outcomes, adverse = _of_kinds(kinds), _of_kinds(F.concat(F.lit(list(population.adverse_events)), kinds))

    def found(label: Label, cause: Column | Cause, at: Column = start) -> Column:
        return F.struct(
            F.lit(label.value).alias("label"),
            (F.lit(cause.value) if isinstance(cause, Cause) else cause).alias("cause"),
            ((F.unix_micros(F.greatest(at, start)) - F.unix_micros(start)) / 3.6e9).alias("hours"),
        )

    emerged = _first(F.filter(adverse, lambda event: event["occurred_until"].between(F.col("stay_started_at"), as_of)))
    complete_through = F.lit(maturity.complete_through).cast("timestamp")
    immature = F.coalesce(complete_through < end + hours(maturity.reporting_lag_hours), F.lit(True))
    left_out = F.exists("events", lambda event: (event["kind"] == target["unless"]) & (event["occurred_at"] <= end))
    within = _first(F.filter(outcomes, lambda event: (event["occurred_at"] > as_of) & (event["occurred_until"] <= end)))
    midway = within["occurred_at"] + (within["occurred_until"] - within["occurred_at"]) / 2
    straddles = _first(
        F.filter(outcomes, lambda event: (event["occurred_at"] <= end) & (event["occurred_until"] > start))
    )
    undated = F.exists("undated", lambda kind: F.array_contains(kinds, kind))
    # A warehouse that has dropped the stay has very likely dropped its events too.
    forgotten = ~F.exists("encounters", lambda encounter: encounter["encounter_id"] == F.col("stay_id"))
    ended = F.filter("encounters", lambda visit: visit["ended_at"].between(start, end))
    lost = _first(F.filter(ended, lambda visit: _out_of_sight(visit, population)))
    discharged = F.exists(ended, lambda visit: ~_stay_goes_on(visit, population))
    return (
        F.when(emerged.isNotNull(), found(Label.VOID, F.concat(emerged["kind"], F.lit(Cause.BEFORE_SCORE.value))))
        .when(end <= as_of, found(Label.VOID, Cause.HORIZON_ENDED))
        .when(immature, found(Label.PENDING, Cause.NOT_MATURE))
        .when(left_out, found(Label.VOID, F.concat(target["unless"], F.lit(Cause.LEFT_OUT.value))))
        .when(within.isNotNull(), found(Label.POSITIVE, within["kind"], midway))
        .when(straddles.isNotNull(), found(Label.CENSORED, Cause.EVENT_DAY_STRADDLES, straddles["occurred_at"]))
        .when(undated, found(Label.CENSORED, Cause.UNDATED_EVENT))
        .when(forgotten, found(Label.CENSORED, Cause.STAY_NOT_IN_SOURCE))
        .when(lost.isNotNull(), found(Label.CENSORED, lost["disposition"], lost["ended_at"]))
        .when(discharged, found(Label.NEGATIVE, Cause.DISCHARGED, end))
        .otherwise(found(Label.NEGATIVE, Cause.NO_EVENT, end))
    )


def _first(entries: Column) -> Column:
    return F.get(entries, 0)


def _of_kinds(kinds: Column) -> Column:
    return F.filter("events", lambda event: F.array_contains(kinds, event["kind"]))


def _stay_goes_on(encounter: Column, population: Population) -> Column:
    ended = encounter["ended_at"]

    def continues(other: Column) -> Column:
        soon = other["started_at"].between(encounter["started_at"], ended + hours(population.stay_gap_hours))
        return soon & (other["ended_at"].isNull() | (other["ended_at"] > ended))

    return F.exists("encounters", continues)


def discharge(population: Population) -> Column:
    """The end of the point's stay, and of the gap within which it could have gone on. Null while it is open."""
    last = F.filter(
        "encounters", lambda visit: (visit["ended_at"] >= F.col("occurred_at")) & ~_stay_goes_on(visit, population)
    )
    since = F.filter(last, lambda visit: visit["started_at"] >= F.col("stay_started_at"))
    return F.array_min(F.transform(since, lambda visit: visit["ended_at"])) + hours(population.stay_gap_hours)


def _out_of_sight(encounter: Column, population: Population) -> Column:
    """The patient left for care that we cannot see. A transfer whose stay goes on in our own encounters is not that."""
    within_our_walls = (encounter["disposition"] == "transfer") & _stay_goes_on(encounter, population)
    return encounter["disposition"].isin(*LOST_TO_FOLLOW_UP) & ~within_our_walls
