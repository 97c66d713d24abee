"""The warehouse as it was known at one time, for the patients whose exams a job needs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.canonical import SUBGROUP, TableReader
from forewarn.sources.feeds import Feeds, ceil_hour
from forewarn_schemas.config import Feed, Settings, Source
from forewarn_schemas.tables import CANCELLED, TABLES, TableName
from forewarn_schemas.variables import Kind, names_of

_GOOD = pl.col("problem").is_null()
_OBSERVATION_FEEDS: dict[Feed, Kind] = {"vitals": Kind.VITAL, "labs": Kind.LAB, "tests": Kind.TEST}
_OBSERVATION_COLUMNS = ("patient_id", "variable", "value", "cancelled", "occurred_at", "available_at", "known_at")


@dataclass(frozen=True)
class Snapshot:
    as_of: datetime
    selected: pl.DataFrame  # the exams to decide
    bad_exams: pl.DataFrame  # selected exams that have an id but no usable row
    exam_ids: pl.Series  # of every exam considered by `as_of`
    tables: dict[TableName, pl.DataFrame]  # the selected exams' patients only
    events_complete_through: datetime | None
    feeds: Feeds
    set_aside: dict[str, dict[str, int]]  # table -> problem -> rows, over the whole source
    unmapped_observations: int
    approximate: bool

    @property
    def rows(self) -> int:
        return sum(map(len, self.tables.values()))


def read_snapshot(
    settings: Settings, as_of: datetime, select: Callable[[pl.DataFrame], pl.DataFrame] = lambda exams: exams
) -> Snapshot:
    """Check every table, and keep what was known at `as_of`. `select` narrows the exams, bad ones included."""
    readers = {name: TableReader(table, settings) for name, table in TABLES.items()}
    feeds = Feeds(settings.source.stale_after_hours)
    known = _GOOD & (pl.col("known_at") <= as_of)

    def whole(name: TableName) -> pl.DataFrame:
        return pl.concat(readers[name], how="diagonal")

    exams = _one_row_per_exam(whole("exams"), readers["exams"]).filter(
        (pl.col("considered_at") <= as_of).fill_null(True)
    )
    chosen = select(exams)
    selected = chosen.filter(_GOOD)
    wanted = pl.col("patient_id").is_in(selected["patient_id"].unique().implode())

    patients = _one_row_per_patient(whole("patients").filter(_GOOD, wanted))
    encounters = whole("encounters").filter(known)
    events = whole("events").filter(known).with_columns(cancelled=pl.col("status").eq_missing(CANCELLED))
    feeds.note("encounters", encounters)
    feeds.note("events", events)
    observations = []
    for batch in readers["observations"]:
        rows = batch.filter(known).select(_OBSERVATION_COLUMNS)
        for feed, kind in _OBSERVATION_FEEDS.items():
            feeds.note(feed, rows.filter(pl.col("variable").is_in(names_of(settings.dictionary, [kind]))))
        observations.append(rows.filter(wanted))

    return Snapshot(
        as_of=as_of,
        selected=selected,
        bad_exams=chosen.filter(~_GOOD),
        exam_ids=exams["exam_id"],
        tables={
            "patients": patients,
            "encounters": encounters.filter(wanted),
            "exams": exams.filter(_GOOD, wanted),
            "observations": pl.concat(observations),
            "events": events.filter(wanted),
        },
        events_complete_through=_complete_through(settings.source, events, as_of),
        feeds=feeds,
        set_aside={name: dict(sorted((+r.set_aside).items())) for name, r in readers.items() if +r.set_aside},
        unmapped_observations=readers["observations"].unmapped,
        approximate=any(reader.approximate for reader in readers.values()),
    )


def _one_row_per_exam(rows: pl.DataFrame, reader: TableReader) -> pl.DataFrame:
    """The rows known in an exam's first hour define it, and may list several images. Later ones cannot change it."""
    rows = rows.drop_nulls("exam_id").with_columns(considered_at=ceil_hour(pl.col("known_at")))
    usable = rows.filter(_GOOD | ~_GOOD.any().over("exam_id"))
    first = usable.filter(~_GOOD | (pl.col("considered_at") == pl.col("considered_at").min().over("exam_id")))
    disagree = pl.struct("patient_id", "encounter_id", "acquired_at").n_unique() > 1
    exams = first.group_by("exam_id", maintain_order=True).agg(
        pl.exclude("image", "problem").first(),
        images=pl.col("image").drop_nulls().unique().sort(),
        problem=pl.coalesce(pl.col("problem").first(), pl.when(disagree).then(pl.lit("conflicting_rows"))),
    )
    reader.set_aside.update(
        repeated_later=len(usable) - len(first), conflicting_rows=int((exams["problem"] == "conflicting_rows").sum())
    )
    return exams


def _one_row_per_patient(rows: pl.DataFrame) -> pl.DataFrame:
    """Where a patient's rows disagree, the value is missing."""
    details = [name for name in rows.columns if name in ("birth_date", "sex") or name.startswith(SUBGROUP)]
    stated = {name: pl.col(name).drop_nulls() for name in details}
    return rows.group_by("patient_id").agg(
        pl.when(values.n_unique() == 1).then(values.first()).alias(name) for name, values in stated.items()
    )


def _complete_through(source: Source, events: pl.DataFrame, as_of: datetime) -> datetime | None:
    """Unless the site says otherwise, only as far as the last delivery: a dead feed must not yield negatives."""
    if source.events_complete_through is not None:
        return min(source.events_complete_through, as_of)
    if source.events_complete_within_hours is not None:
        return as_of - timedelta(hours=source.events_complete_within_hours)
    latest: datetime | None = events.select(pl.col("available_at").max()).item()
    return latest
