"""Which prediction points are eligible, and from which hour.

A decision can change only when something becomes known, so the rules are tried at those hours and at the deadline,
not at every hour of the wait.
"""

from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from forewarn.cohort.knowledge import ceil_hour, hours, known
from forewarn_schemas.population import FirstExam, InSetting, MinimumAge, Population, PositiveTest, Rule
from forewarn_schemas.statuses import Reason, Status

HISTORIES = ("encounters", "events", "tests", "exams")


@dataclass(frozen=True)
class Line:
    """If `applies`, the point has this status, whatever later lines say."""

    applies: Column
    status: Status
    reason: str


def decide(points: DataFrame, population: Population, until: datetime) -> DataFrame:
    """`points` with their `HISTORIES` attached -> the same with status, reason, `as_of`, stay and setting."""
    hour = F.col("hour")
    deadline = F.col("considered_at") + hours(population.wait_hours) * F.col("may_wait").cast("int")
    changes = [F.col(f"{history}.{end}") for history in HISTORIES[:3] for end in ("known_at", "replaced_at")]
    moments = F.transform(F.concat(F.array("considered_at", deadline), *changes), ceil_hour)
    in_wait = F.filter(moments, lambda time: time.between(F.col("considered_at"), F.least(deadline, F.lit(until))))

    tries = points.withColumn("hour", F.explode(F.array_distinct(in_wait)))
    tries = tries.withColumns({history: known(history, hour) for history in HISTORIES})
    tries = tries.withColumn("encounter", _encounter())
    tries = tries.withColumn("stay", _stay(population.stay_gap_hours))

    verdict = _verdict(Status.ELIGIBLE, None)
    for line in reversed(_lines(population)):
        verdict = F.when(line.applies, _verdict(line.status, line.reason)).otherwise(verdict)
    tries = tries.withColumn("verdict", verdict)
    waits = F.col("verdict.status") == Status.WAITING.value
    settled = ~waits | (hour == deadline)
    outcome = F.struct(
        F.when(waits & settled, Status.EXCLUDED.value).otherwise(F.col("verdict.status")).alias("status"),
        F.col("verdict.reason").alias("reason"),
        F.when(settled, hour).alias("as_of"),
        F.col("stay.id").alias("stay_id"),
        F.col("stay.started_at").alias("stay_started_at"),
        F.col("encounter.encounter_id").alias("encounter_id"),
        F.col("encounter.setting").alias("setting"),
    )
    # The first hour that settles the point; failing that, the latest hour tried.
    precedence = F.struct(~settled, F.when(settled, F.unix_micros(hour)).otherwise(-F.unix_micros(hour)))
    return (
        tries.groupBy("patient_id", "point_id", "occurred_at", "age")
        .agg(F.min_by(outcome, precedence).alias("outcome"))
        .select("patient_id", "point_id", "occurred_at", "age", "outcome.*")
    )


def _verdict(status: Status, reason: str | None) -> Column:
    text = None if reason is None else str(reason)
    return F.struct(F.lit(status.value).alias("status"), F.lit(text).cast("string").alias("reason"))


def _encounter() -> Column:
    """The encounter that the point names, or else the latest-started one that spans it."""
    at, named = F.col("occurred_at"), F.col("encounter_id")

    def fits(encounter: Column) -> Column:
        spans = (encounter["started_at"] <= at) & (encounter["ended_at"].isNull() | (encounter["ended_at"] >= at))
        return F.when(named.isNull(), spans).otherwise(encounter["encounter_id"] == named)

    return F.try_element_at(F.filter("encounters", fits), F.lit(-1))


def _stay(gap_hours: float) -> Column:
    """Walk the encounters up to the point's own; one that starts within the gap of the stay's end continues it."""
    own = F.col("encounter")
    never = F.lit("9000-01-01").cast("timestamp")

    def stay(id: Column, started_at: Column, ended_at: Column) -> Column:
        return F.struct(id.alias("id"), started_at.alias("started_at"), ended_at.alias("ended_at"))

    def step(current: Column, encounter: Column) -> Column:
        end = F.coalesce(encounter["ended_at"], never)
        continues = encounter["started_at"] <= current["ended_at"] + hours(gap_hours)
        extended = stay(current["id"], current["started_at"], F.greatest(current["ended_at"], end))
        return F.when(continues, extended).otherwise(stay(encounter["encounter_id"], encounter["started_at"], end))

    earlier = F.filter("encounters", lambda encounter: encounter["started_at"] <= own["started_at"])
    return F.aggregate(earlier, F.lit(None).cast("struct<id:string,started_at:timestamp,ended_at:timestamp>"), step)


def _lines(population: Population) -> list[Line]:
    at, start = F.col("occurred_at"), F.col("stay.started_at")
    adverse = F.filter("events", lambda event: event["kind"].isin(*population.adverse_events))
    before = F.exists(adverse, lambda event: (event["occurred_until"] >= start) & (event["occurred_at"] <= at))
    since = F.exists(adverse, lambda event: event["occurred_until"] > at)
    return [
        Line(F.col("encounter").isNull(), Status.WAITING, Reason.NO_ENCOUNTER),
        Line(before, Status.EXCLUDED, Reason.AFTER_ADVERSE_EVENT),
        Line(since, Status.EXCLUDED, Reason.EVENT_BEFORE_SCORE),
        *(line for rule in population.rules for line in _site_lines(rule)),
    ]


def _site_lines(rule: Rule) -> list[Line]:
    at = F.col("occurred_at")
    match rule:
        case PositiveTest():
            window = (at - hours(rule.hours_before), at + hours(rule.hours_after))
            found = F.exists("tests", lambda t: (t["variable"] == rule.variable) & t["occurred_at"].between(*window))
            return [Line(~found, Status.WAITING, rule.reason)]
        case MinimumAge():
            return [
                Line(F.col("age").isNull(), Status.WAITING, Reason.NO_BIRTH_DATE),
                Line(F.col("age") < rule.years, Status.EXCLUDED, Reason.UNDER_AGE),
            ]
        case InSetting():
            return [Line(~F.col("encounter.setting").isin(*rule.settings), Status.EXCLUDED, Reason.OTHER_SETTING)]
        case FirstExam():

            def precedes(exam: Column) -> Column:
                wins_tie = (exam["occurred_at"] == at) & (exam["point_id"] < F.col("point_id"))
                return (exam["occurred_at"] >= F.col("stay.started_at")) & ((exam["occurred_at"] < at) | wins_tie)

            return [Line(F.exists("exams", precedes), Status.EXCLUDED, Reason.NOT_FIRST_EXAM)]
    return []  # rules that look ahead play no part in what was decided at the time
