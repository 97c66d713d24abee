"""One pass over the warehouse for all that monitoring needs of it. A broken table is a finding, and stops nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.canonical import GOOD, TableReader
from forewarn.sources.feeds import ceil_hour
from forewarn.sources.focus import Focus
from forewarn.sources.snapshot import OBSERVATION_FEEDS
from forewarn.sources.times import UTC_TIME
from forewarn.sources.values import known_codes
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.tables import OBSERVATIONS, TABLES, TableName
from forewarn_schemas.variables import names_of

RECENT_DAYS = 3
MOST_ROWS = 200_000  # of one table, that expectations are checked on
_EXAMS_STALE_AFTER = 24.0
_SET_ASIDE = {"patient_id": pl.String(), "variable": pl.String(), "value": pl.Float64(), "occurred_at": UTC_TIME}


@dataclass
class Survey:
    recent: dict[TableName, pl.DataFrame] = field(default_factory=dict)
    broken: dict[TableName, str] = field(default_factory=dict)
    set_aside: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_SET_ASIDE))  # as impossible
    delays: dict[str, pl.DataFrame] = field(default_factory=dict)  # by feed, a row per patient and day
    silences: dict[str, tuple[float, float]] = field(
        default_factory=dict
    )  # by feed: hours so far, and the most allowed


def _feeds(name: TableName, rows: pl.DataFrame, settings: Settings) -> Iterator[tuple[str, pl.DataFrame]]:
    if name == OBSERVATIONS.name:
        for feed, kind in OBSERVATION_FEEDS.items():
            yield feed, rows.filter(pl.col("variable").is_in(names_of(settings.dictionary, [kind])))
    else:
        yield name, rows


def survey(
    settings: Settings, as_of: datetime, names: Sequence[TableName], periods: Sequence[tuple[datetime, datetime]]
) -> Survey:
    """Delays and set-aside values are kept for `periods` only."""
    found, wanted = Survey(), pl.any_horizontal(pl.col("known_at").is_between(*period) for period in periods)
    focus = Focus(since=min(start for start, _ in periods), until=as_of, codes=tuple(known_codes(settings)))
    for name in names:
        clock, recent, set_aside = TABLES[name].clock, pl.DataFrame(), []
        arrivals: dict[str, list[pl.Series]] = {}
        delays: dict[str, list[pl.DataFrame]] = {}
        try:
            for batch in TableReader(TABLES[name], settings).batches(focus if clock else None):
                if clock:
                    # A row whose time is unreadable most likely came with the row above it.
                    placed = pl.col("known_at").forward_fill().fill_null(as_of)
                    known, batch = (
                        batch.filter(pl.col("known_at") <= as_of),
                        batch.filter(placed.is_between(as_of - timedelta(days=RECENT_DAYS), as_of)),
                    )
                    for feed, rows in _feeds(name, known.filter(GOOD), settings):
                        arrivals.setdefault(feed, []).append(
                            rows.select(ceil_hour(pl.col("known_at")).unique()).to_series()
                        )
                        delays.setdefault(feed, []).append(_delays(rows.filter(wanted), clock))
                    if name == OBSERVATIONS.name:
                        set_aside.append(
                            known.filter(wanted, problem="impossible_value").select(*_SET_ASIDE).drop_nulls()
                        )
                recent = pl.concat([recent, batch], how="diagonal_relaxed").tail(MOST_ROWS)
        except BrokenTableError as error:
            found.broken[name] = str(error)
            continue
        found.recent[name], found.set_aside = recent, pl.concat([found.set_aside, *set_aside])
        # An encounter's later versions are known long after its start, which is no delay.
        found.delays |= {feed: pl.concat(parts) for feed, parts in delays.items() if feed != "encounters"}
        limits = {"exams": _EXAMS_STALE_AFTER} | {
            str(feed): hours for feed, hours in settings.source.stale_after.items()
        }
        for feed, parts in arrivals.items():
            if len(hours := pl.concat(parts).unique().sort()):
                usual = hours.tail(2000).diff().dt.total_hours().quantile(0.99, "higher") or 0
                found.silences[feed] = (max(0, (as_of - hours[-1]) / timedelta(hours=1)), max(limits[feed], 2 * usual))
    return found


def _delays(rows: pl.DataFrame, clock: str) -> pl.DataFrame:
    hours = ((pl.col("known_at") - pl.col(clock)) / timedelta(hours=1)).median().ceil()
    return (
        rows.group_by("patient_id", pl.col("known_at").dt.date().alias("day"))
        .agg(at=pl.max("known_at"), delay=hours)
        .drop("day")
    )
