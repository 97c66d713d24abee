"""The life of an exam in the ledger: waiting, then excluded, quarantined or scored."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from forewarn.store.ledger import Ledger
from forewarn.store.tables import STATUSES
from forewarn_schemas.statuses import Mode, Status


@dataclass(frozen=True)
class Track:
    """One model version in one mode. Every track accounts for its exams on its own."""

    model_version: str
    mode: Mode

    @property
    def rows(self) -> pl.Expr:
        return (pl.col("model_version") == self.model_version) & (pl.col("mode") == self.mode.value)

    @property
    def columns(self) -> dict[str, pl.Expr]:
        return {"model_version": pl.lit(self.model_version), "mode": pl.lit(self.mode.value)}


def is_status(*statuses: Status) -> pl.Expr:
    return pl.col("status").is_in([status.value for status in statuses])


def present(statuses: pl.LazyFrame) -> pl.LazyFrame:
    """The latest row of each exam in each track."""
    return statuses.filter(pl.col("sequence") == pl.col("sequence").max().over("exam_id", "model_version", "mode"))


def record(
    ledger: Ledger, track: Track, proposed: pl.DataFrame, hour: datetime, run_id: str, at: datetime
) -> pl.DataFrame:
    """Store the proposed statuses that are changes, and return them.

    A settled exam stays settled and an older hour cannot undo a newer one, but a stored score always shows.
    """
    if proposed.is_empty():
        return proposed

    def changes(stored: pl.LazyFrame) -> pl.DataFrame:
        before = present(stored.filter(track.rows)).select(
            "exam_id", "sequence", was="status", was_reason="reason", was_hour="hour"
        )
        was = pl.col("was")
        differs = (was != pl.col("status")) | pl.col("was_reason").ne_missing(pl.col("reason"))
        moves_on = (was == Status.WAITING.value) & (~is_status(Status.WAITING) | (pl.col("was_hour") <= hour))
        allowed = was.is_null() | (differs & (moves_on | is_status(Status.SCORED)))
        return (
            proposed.lazy()
            .join(before, on="exam_id", how="left")
            .filter(allowed)
            .with_columns(
                **track.columns,
                sequence=pl.col("sequence").fill_null(0) + 1,
                hour=hour,
                recorded_at=at,
                run_id=pl.lit(run_id),
            )
            .collect()
        )

    return ledger.append(STATUSES, changes)
