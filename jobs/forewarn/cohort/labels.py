"""Labels of eligible points, from the events known at the time of an audit or a training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import Column
from pyspark.sql import functions as F

from forewarn.cohort.knowledge import hours
from forewarn_schemas.population import Population, Target
from forewarn_schemas.statuses import Label
from forewarn_schemas.tables import LOST_TO_FOLLOW_UP


@dataclass(frozen=True)
class Maturity:
    complete_through: datetime | None  # of the events feed
    reporting_lag_hours: float


def label(target: Target, population: Population, maturity: Maturity) -> Column:
    """Needs the columns `events` and `encounters`, holding the patient's rows that are in force now.

    An event lies somewhere from its `occurred_at` to its `occurred_until`. It decides a label only if all of that does.
    """
    start, as_of = F.col("occurred_at"), F.col("as_of")
    end = start + hours(target.hours)
    outcomes = _of_kinds(target.events or population.adverse_events)
    adverse = _of_kinds((*population.adverse_events, *(target.events or ())))

    emerged = F.exists(adverse, lambda event: event["occurred_until"].between(F.col("stay_started_at"), as_of))
    complete_through = F.lit(maturity.complete_through).cast("timestamp")
    immature = complete_through.isNull() | (complete_through < end + hours(maturity.reporting_lag_hours))
    within = F.exists(outcomes, lambda event: (event["occurred_at"] > as_of) & (event["occurred_until"] <= end))
    straddles = F.exists(outcomes, lambda event: (event["occurred_at"] <= end) & (event["occurred_until"] > start))
    return (
        F.when(emerged | (end <= as_of), Label.VOID.value)
        .when(immature, Label.PENDING.value)
        .when(within, Label.POSITIVE.value)
        .when(straddles | _lost(start, end, population), Label.CENSORED.value)
        .otherwise(Label.NEGATIVE.value)
    )


def _of_kinds(kinds: Sequence[str]) -> Column:
    return F.filter("events", lambda event: event["kind"].isin(*kinds))


def _lost(start: Column, end: Column, population: Population) -> Column:
    """The patient left for care that we cannot see. A transfer whose stay goes on in our own encounters is not that."""

    def left(encounter: Column) -> Column:
        ended = encounter["ended_at"]

        def continues(other: Column) -> Column:
            soon = other["started_at"].between(encounter["started_at"], ended + hours(population.stay_gap_hours))
            return soon & (other["ended_at"].isNull() | (other["ended_at"] > ended))

        goes_on = (encounter["disposition"] == "transfer") & F.exists("encounters", continues)
        return encounter["disposition"].isin(*LOST_TO_FOLLOW_UP) & ended.between(start, end) & ~goes_on

    return F.coalesce(F.exists("encounters", left), F.lit(False))
