"""Who patients are, where they stayed, and what befell them, as known at one time."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.canonical import GOOD, TableReader
from forewarn.sources.feeds import Feeds
from forewarn.sources.focus import Focus
from forewarn.sources.people import People
from forewarn_schemas.config import Source
from forewarn_schemas.tables import ADMISSION, CANCELLED, TableName


@dataclass(frozen=True)
class History:
    as_of: datetime
    people: People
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
    readers: Mapping[TableName, TableReader], source: Source, as_of: datetime, people: People, focus: Focus | None
) -> History:
    """`focus` names the patients. If it has a period, events are read for that alone, and can give no labels."""
    wanted, feeds = pl.col("patient_id").is_in(people.ids.implode()), Feeds(source.stale_after)
    encounters = readers["encounters"].whole(focus).filter(known_by(as_of))
    every_event = readers["events"].whole(focus if focus and focus.since else None)
    every_event = every_event.with_columns(cancelled=pl.col("status").eq_missing(CANCELLED))
    events = every_event.filter(known_by(as_of))
    undated = every_event.filter(~GOOD, ~pl.col("cancelled"), wanted, (pl.col("known_at") <= as_of).fill_null(True))
    feeds.note("encounters", encounters)
    feeds.note("events", events)
    stays = encounters.filter(wanted)
    happened = pl.concat([events.filter(wanted), _admissions(stays)], how="diagonal")
    own = {"encounters": people.shared(stays), "events": people.shared(happened)}
    return History(
        as_of=as_of,
        people=people,
        tables={"patients": people.details, **own},  # type: ignore[dict-item]
        undated_events=people.shared(undated.select("patient_id", "kind").drop_nulls()),
        events_complete_through=_complete_through(source, events, as_of),
        feeds=feeds,
    )


def _admissions(encounters: pl.DataFrame) -> pl.DataFrame:
    first = encounters.filter(setting="inpatient").sort("known_at").unique("encounter_id", keep="first")
    times = {"occurred_at": "started_at", "occurred_until": "started_at"}
    return first.select("patient_id", "available_at", "known_at", **times, kind=pl.lit(ADMISSION), cancelled=False)


def _complete_through(source: Source, events: pl.DataFrame, as_of: datetime) -> datetime | None:
    """Unless the site says otherwise, only as far as the last delivery: a dead feed must not yield negatives."""
    if source.events_complete_through is not None:
        return min(source.events_complete_through, as_of)
    if source.events_complete_within_hours is not None:
        return as_of - timedelta(hours=source.events_complete_within_hours)
    latest: datetime | None = events.select(pl.col("available_at").max()).item()
    return latest
