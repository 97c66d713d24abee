"""When each feed delivered rows, which tells a quiet spell from a dead feed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.times import UTC_TIME
from forewarn_schemas.config import Feed


def ceil_hour(time: pl.Expr) -> pl.Expr:
    return (time + timedelta(hours=1, microseconds=-1)).dt.truncate("1h")


@dataclass
class Feeds:
    stale_after_hours: Mapping[Feed, float]
    _hours: dict[Feed, pl.Series] = field(default_factory=dict)  # the whole hours by which something had arrived

    def note(self, feed: Feed, rows: pl.DataFrame) -> None:
        hours = rows.select(ceil_hour(pl.col("known_at")).unique()).to_series()
        self._hours[feed] = pl.concat([self._hours.get(feed, hours), hours]).unique().sort()

    def stale(self, hours: pl.Series) -> pl.Series:
        """For each hour, the feeds that had by then been silent for too long, or had never delivered."""
        names = []
        for feed, limit in self.stale_after_hours.items():
            arrivals = self._hours.get(feed, pl.Series(dtype=UTC_TIME))
            recent = arrivals.search_sorted(hours, "right") > arrivals.search_sorted(
                hours - timedelta(hours=limit), "left"
            )
            names.append(pl.when(~recent).then(pl.lit(feed)))
        return pl.select(pl.concat_list(names).list.drop_nulls()).to_series()

    def stale_at(self, hour: datetime) -> list[str]:
        return list(self.stale(pl.Series([hour], dtype=UTC_TIME))[0])
