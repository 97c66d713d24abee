"""Which exams the hourly job and a backfill take up. Both then do the same `Run`."""

from datetime import datetime, timedelta

import polars as pl

from forewarn.clock import Clock, Moment, floor_hour, instant, now
from forewarn.progress import Progress, silent
from forewarn.scoring.run import Run
from forewarn.scoring.summary import RunSummary
from forewarn.store.statuses import is_status, present
from forewarn.store.tables import RUNS, STATUSES
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.statuses import Mode, Status


def _hour(moment: Moment | None, settings: Settings, clock: Clock) -> datetime:
    time = clock() if moment is None else instant(moment, settings.timezone)
    if time > clock():
        raise ConfigError(
            f"{time:%Y-%m-%d %H:%M} UTC is in the future; exams cannot be decided before their data exist."
        )
    return floor_hour(time)


def _among(exam_ids: pl.Series) -> pl.Expr:
    return pl.col("exam_id").is_in(exam_ids.implode())


def score(
    settings: Settings,
    hour: Moment | None = None,
    *,
    live_from: Moment | None = None,
    reconcile: bool = False,
    clock: Clock = now,
    progress: Progress = silent,
) -> RunSummary:
    """The hourly job: new and waiting exams, as known at `hour` (by default the last whole hour).

    Once a day, or if `reconcile`, it takes up every exam since `live_from` that the ledger lacks.
    """
    live_from = live_from or settings.scoring.live_from
    if live_from is None:
        raise ConfigError("Live scoring needs a start: pass --live-from DATE, or set `live_from` under [scoring].")
    start, at = instant(live_from, settings.timezone), _hour(hour, settings, clock)
    run = Run(settings, Mode.LIVE, at, clock, progress)
    runs = run.ledger.scan(RUNS).filter(run.track.rows)
    last = runs.filter("reconciled", pl.col("hour") <= at).select(pl.max("hour")).collect().item()
    reconcile |= last is None or at - last >= timedelta(hours=settings.scoring.reconcile_every_hours)

    # A new model version takes over from its first hour. What its predecessors settled is for a backfill.
    first_hour = min([at, *run.statuses["hour"].unique(), *runs.select("hour").collect()["hour"]])
    others = present(run.ledger.scan(STATUSES).filter(~run.track.rows, mode=Mode.LIVE.value))
    earlier = others.filter(~is_status(Status.WAITING), pl.col("hour") < first_hour).select("exam_id").collect()

    wanted = (pl.col("acquired_at") >= start).fill_null(True) & ~_among(earlier["exam_id"])
    if not reconcile:
        wanted &= (pl.col("considered_at") > at - timedelta(hours=settings.scoring.lookback_hours)).fill_null(True)
    return run.execute(lambda exams: exams.filter(wanted | _among(run.statuses["exam_id"])), reconcile=reconcile)


def backfill(
    settings: Settings,
    start: Moment,
    end: Moment,
    *,
    as_of: Moment | None = None,
    clock: Clock = now,
    progress: Progress = silent,
) -> RunSummary:
    """Score the exams acquired from `start` to `end` inclusive, each as the hourly job would have. Rerun to resume."""
    first, last = instant(start, settings.timezone), instant(end, settings.timezone, end_of_day=True)
    if last <= first:
        raise ConfigError("The backfill's end must come after its start.")
    run = Run(settings, Mode.BACKFILL, _hour(as_of, settings, clock), clock, progress)
    # An exam whose time is unreadable could belong to any range, so it is accounted for in the first that meets it.
    in_range = pl.col("acquired_at").is_between(first, last).fill_null(True)
    return run.execute(lambda exams: exams.filter(in_range))
