"""The part of a long history that a job needs."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

ANY_ZONE = timedelta(days=2)  # covers every offset, and a date that stands for its day's end


def _none() -> pl.Series:
    return pl.Series(dtype=pl.String)


@dataclass(frozen=True)
class Focus:
    """The rows whose `key` is among `ids`, and everyone's from `since` to `until`. A source may give more.

    A row is from `since` on if it occurred or became available then.
    """

    ids: pl.Series = field(default_factory=_none)
    key: str = "patient_id"
    since: datetime | None = None
    until: datetime | None = None
    codes: tuple[str, ...] = ()  # the only ones wanted, in lower case
    settled: pl.Series = field(default_factory=_none)  # exams that need not be looked into
    thin: bool = False  # whether a glance will do: other rows go unchecked, and a PACS is asked of studies only
