"""Who patients are, where they stayed, and what befell them, as known at one time."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.canonical import GOOD, SUBGROUP, TableReader
from forewarn.sources.feeds import Feeds
from forewarn_schemas.config import Source
from forewarn_schemas.tables import CANCELLED, TableName


@dataclass(frozen=True)
class History:
    as_of: datetime
    tables: dict[TableName, pl.DataFrame]  # the wanted patients only
    undated_events: pl.DataFrame  # rows set aside for their times, which still rule out a negative label
    events_complete_through: datetime | None
    feeds: Feeds

    @property
    def rows(self) -> int:
        return sum(map(len, self.tables.values()))


def known_by(as_of: datetime) -> pl.Expr:
    return GOOD & (pl.col("known_at") <= as_of)


def read_history(
    readers: Mapping[TableName, TableReader], source: Source, as_of: datetime, patients: pl.Series
) -> History:
    wanted, feeds = pl.col("patient_id").is_in(patients.unique().implode()), Feeds(source.stale_after_hours)
    people = _one_row_per_patient(readers["patients"].whole().filter(GOOD, wanted))
    encounters = readers["encounters"].whole().filter(known_by(as_of))
    every_event = readers["events"].whole().with_columns(cancelled=pl.col("status").eq_missing(CANCELLED))
    events = every_event.filter(known_by(as_of))
    undated = every_event.filter(~GOOD, ~pl.col("cancelled"), wanted, (pl.col("known_at") <= as_of).fill_null(True))
    feeds.note("encounters", encounters)
    feeds.note("events", events)
    return History(
        as_of=as_of,
        tables={"patients": people, "encounters": encounters.filter(wanted), "events": events.filter(wanted)},
        undated_events=undated.select("patient_id", "kind").drop_nulls(),
        events_complete_through=_complete_through(source, events, as_of),
        feeds=feeds,
    )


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
