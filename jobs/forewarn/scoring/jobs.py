"""Which exams the hourly job and a backfill take up. Both then do the same `Run`."""

from datetime import datetime, timedelta

import polars as pl

from forewarn.clock import Clock, Moment, floor_hour, instant, now
from forewarn.outputs.job import publish
from forewarn.progress import Progress, silent
from forewarn.scoring.dispatch import load_worker
from forewarn.scoring.run import Run
from forewarn.scoring.summary import RunSummary
from forewarn.sources.focus import Focus
from forewarn.sources.warehouse import discovers_exams
from forewarn.spark import warming
from forewarn.store.ledger import Ledger
from forewarn.store.registry import Roles, check_serves, serving_model
from forewarn.store.statuses import is_status, present
from forewarn.store.tables import REGISTRY, RUNS, STATUSES
from forewarn_models.bundle import Bundle, open_bundle
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError, ForewarnError
from forewarn_schemas.statuses import Mode, Status

_LATE_AT_THE_PACS = timedelta(days=14)


def _hour(moment: Moment | None, settings: Settings, clock: Clock) -> datetime:
    time = clock() if moment is None else instant(moment, settings.timezone)
    if time > clock():
        raise ConfigError(
            f"{time:%Y-%m-%d %H:%M} UTC is in the future; exams cannot be decided before their data exist."
        )
    return floor_hour(time)


def _serving(settings: Settings) -> Bundle:
    if (path := serving_model(settings)) is None:
        raise ConfigError("No model: pass --model BUNDLE, or choose one with `forewarn models promote`.")
    return check_serves(
        open_bundle(path) if settings.scoring.model else Ledger(settings.store.path).bundle(path.name), settings
    )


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

    Once a day, or if `reconcile`, it takes up every exam since `live_from` that the ledger lacks. Challengers then
    score the same exams, and a fault in one costs the champion nothing.
    """
    live_from = live_from or settings.scoring.live_from
    if live_from is None:
        raise ConfigError("Live scoring needs a start: pass --live-from DATE, or set `live_from` under [scoring].")
    start, at = instant(live_from, settings.timezone), _hour(hour, settings, clock)
    champion, ledger = _serving(settings), Ledger(settings.store.path)
    challengers, outcomes = [], {}
    for version in Roles.of(ledger.scan(REGISTRY)).challengers:
        try:
            challengers += [check_serves(ledger.bundle(version), settings)] if version != champion.version else []
        except ForewarnError as error:
            outcomes[version] = f"FAILED. {error}"

    kept = champion.version in ledger.versions()
    with warming(settings.spark, lambda space: load_worker(space, ledger.keep(champion)) if kept else None):
        run = Run(settings, champion, Mode.LIVE, at, clock, progress)
        summary = _live(run, settings, start, at, reconcile, challengers)
    sent, refusal = {}, None
    if settings.outputs.database or settings.outputs.fhir:
        try:
            sent = publish(settings, at - timedelta(hours=settings.scoring.lookback_hours))
        except ForewarnError as error:
            refusal = error
    for bundle in challengers:
        try:
            found = _live(Run(settings, bundle, Mode.LIVE, at, clock, progress), settings, start, at, reconcile, [])
            outcomes[bundle.version] = f"{found.count(Status.SCORED):,} scored."
        except ForewarnError as error:
            outcomes[bundle.version] = f"FAILED. {error}"
    if refusal:
        raise refusal
    return summary.model_copy(update={"challengers": outcomes, "published": sent})


def _reconciled_from(ledger: Ledger, settings: Settings, start: datetime, at: datetime) -> datetime:
    """Discovery asks a PACS about every radiograph of any body part, so it leaves the distant past alone."""
    if not (settings.pacs and discovers_exams(settings)):
        return start
    earlier = ledger.scan(RUNS).filter("reconciled", pl.col("hour") < at, mode=Mode.LIVE.value)
    last: datetime | None = earlier.select(pl.max("hour")).collect().item()
    return max(start, last - _LATE_AT_THE_PACS) if last else start


def _live(
    run: Run, settings: Settings, start: datetime, at: datetime, reconcile: bool, challengers: list[Bundle]
) -> RunSummary:
    since = start if reconcile else _reconciled_from(run.ledger, settings, start, at)
    runs = run.ledger.scan(RUNS).filter(run.track.rows)
    last = runs.filter("reconciled", pl.col("hour") <= at).select(pl.max("hour")).collect().item()
    reconcile |= last is None or at - last >= timedelta(hours=settings.scoring.reconcile_every_hours)

    # A model takes over from the hour that it starts, or starts again. What others settled before is for a backfill.
    own_hours = pl.concat([run.statuses["hour"], runs.select("hour").collect()["hour"]]).unique()
    others = present(run.ledger.scan(STATUSES).filter(~run.track.rows, mode=Mode.LIVE.value)).filter(
        ~is_status(Status.WAITING)
    )
    last_missed = pl.col("hour").filter(pl.col("hour") < at, ~pl.col("hour").is_in(own_hours.implode())).max()
    earlier = others.filter(pl.col("hour") <= last_missed).select("exam_id").collect()

    wanted = (pl.col("acquired_at") >= start).fill_null(True) & ~_among(earlier["exam_id"])
    recent = at - timedelta(hours=settings.scoring.lookback_hours)
    if not reconcile:
        wanted &= (pl.col("considered_at") > recent).fill_null(True)
    wanted |= _among(run.statuses["exam_id"])
    oldest = run.statuses.filter(is_status(Status.WAITING)).select(pl.min("acquired_at")).item()
    period = Focus(since=min(since if reconcile else max(start, recent), oldest or at), until=at, thin=not reconcile)
    return run.execute(lambda exams: exams.filter(wanted), period, reconcile=reconcile, challengers=challengers)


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
    run = Run(settings, _serving(settings), Mode.BACKFILL, _hour(as_of, settings, clock), clock, progress)
    # An exam whose time is unreadable could belong to any range, so it is accounted for in the first that meets it.
    in_range = pl.col("acquired_at").is_between(first, last).fill_null(True)
    return run.execute(lambda exams: exams.filter(in_range), Focus(since=first, until=last))
