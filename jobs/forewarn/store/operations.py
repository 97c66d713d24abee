"""What operators do with the ledger: look at it, export it, and reopen exams."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from forewarn.clock import Clock, now
from forewarn.cohort.counts import count_statuses
from forewarn.store.ledger import Ledger
from forewarn.store.registry import Roles, serving_model
from forewarn.store.statuses import Track, is_status, present
from forewarn.store.tables import AUDITS, LABELS, LEDGER, REFERENCES, REGISTRY, RUNS, SCORES, STATUSES
from forewarn.tabular import widen, write_table
from forewarn_models.bundle import read_seal
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError, NothingScoredError
from forewarn_schemas.statuses import Mode, Reason, Status

_OVERDUE = timedelta(hours=2)


@dataclass(frozen=True)
class TrackStatus:
    model_version: str
    mode: Mode
    notice: str | None
    counts: dict[str, int]
    oldest_waiting: datetime | None  # its time of acquisition
    last_run: dict[str, Any] | None
    last_reconciled: datetime | None


@dataclass(frozen=True)
class StoreStatus:
    tracks: list[TrackStatus]
    last_live_hour: datetime | None
    overdue: bool  # live scoring has run before, but not for the last two hours


def existing_ledger(settings: Settings) -> Ledger:
    ledger = Ledger(settings.store.path)
    if not ledger.exists:
        raise NothingScoredError(
            f"{ledger.path} holds no ledger: check --store, or run `forewarn score` or `backfill` first."
        )
    return ledger


def scored_versions(ledger: Ledger) -> list[str]:
    """Oldest first, by their last use."""
    last = ledger.scan(STATUSES).group_by("model_version").agg(pl.max("recorded_at"))
    return last.sort("recorded_at", "model_version").collect()["model_version"].to_list()


def choose_version(ledger: Ledger, settings: Settings, wanted: str | None) -> str:
    """The version that starts with `wanted`, or else the serving model's, or else the last to score."""
    versions = scored_versions(ledger)
    if not versions:
        raise NothingScoredError(
            f"Nothing has been scored into {ledger.path}: run `forewarn score` or `backfill` first."
        )
    wanted = wanted or (read_seal(serving).version if (serving := serving_model(settings)) else versions[-1])
    if len(found := [version for version in versions if version.startswith(wanted)]) != 1:
        raise ConfigError(
            f"Model {wanted} is not one that has scored here: pass --model-version {' or '.join(versions)}."
        )
    return found[0]


def status(settings: Settings, clock: Clock = now) -> StoreStatus:
    """Where every exam stands, and how the last run went, for each model version and mode."""
    ledger = existing_ledger(settings)
    exams = present(ledger.scan(STATUSES)).collect()
    runs = ledger.scan(RUNS).sort("finished_at").collect()
    pairs = pl.concat(rows.select("model_version", "mode") for rows in (exams, runs)).unique().sort(pl.all())
    tracks = []
    for version, mode in pairs.rows():
        track = Track(version, Mode(mode))
        own_exams, own_runs = exams.filter(track.rows), runs.filter(track.rows)
        tracks.append(
            TrackStatus(
                model_version=version,
                mode=track.mode,
                notice=ledger.manifest(version).notice,
                counts=count_statuses(own_exams),
                oldest_waiting=own_exams.filter(is_status(Status.WAITING)).select(pl.min("acquired_at")).item(),
                last_run=json.loads(own_runs["summary"][-1]) if len(own_runs) else None,
                last_reconciled=own_runs.filter("reconciled").select(pl.max("hour")).item(),
            )
        )
    last_live = runs.filter(mode=Mode.LIVE.value).select(pl.max("hour")).item()
    return StoreStatus(tracks, last_live, last_live is not None and clock() - last_live > _OVERDUE)


def export(
    settings: Settings,
    out: Path | str | None = None,
    table: str = "scores",
    mode: Mode | str | None = None,
    model_version: str | None = None,
    history: bool = False,
) -> pl.DataFrame:
    """A ledger table with a column per output and feature. Statuses and labels are the latest, unless `history`."""
    if table not in LEDGER:
        raise ConfigError(f"No table {table}: choose from {', '.join(LEDGER)}.")
    spec = LEDGER[table]
    ledger = existing_ledger(settings)
    scan, columns = ledger.scan(spec), set(spec.schema)
    if spec is LABELS:
        audits = ledger.scan(AUDITS).sort("as_of", "made_at").select("labels_id", "model_version", "as_of")
        latest = audits.unique("labels_id" if history else "model_version", keep="last")
        scan, columns = latest.join(scan, on="labels_id"), {*columns, "model_version"}
    for column, value in (("mode", mode), ("model_version", model_version)):
        if value is not None:
            if column not in columns:
                raise ConfigError(f"The {table} table has no {column} to filter by.")
            scan = scan.filter(pl.col(column) == str(value))
    rows = (present(scan) if spec is STATUSES and not history else scan).sort(spec.key).collect()
    if spec in (SCORES, REFERENCES):
        rows = widen(widen(widen(rows, "outputs"), "features"), "headers")
    if out is not None:
        write_table(rows, Path(out))
    return rows


def worklist(settings: Settings, hours: float = 24) -> pl.DataFrame:
    """Each patient's latest live score from the `hours` up to the last run, highest risk at the longest horizon first.

    It uses the serving model or, if none is set, that of the last run that was no challenger's.
    """
    ledger = existing_ledger(settings)
    runs = ledger.scan(RUNS).filter(mode=Mode.LIVE.value).sort("hour", "finished_at").collect()
    if serving := serving_model(settings):
        runs = runs.filter(model_version=read_seal(serving).version)
    else:
        runs = runs.filter(~pl.col("model_version").is_in(Roles.of(ledger.scan(REGISTRY)).challengers))
    if runs.is_empty():
        raise ConfigError("This model has no live run yet: run `forewarn score` first.")
    version, hour = runs["model_version"][-1], runs["hour"][-1]
    targets = sorted(ledger.manifest(version).recipe.targets, key=lambda target: target.hours)
    risks = [f"risk_{target.name}" for target in targets]
    recent = ledger.scan(SCORES).filter(Track(version, Mode.LIVE).rows, pl.col("as_of") > hour - timedelta(hours=hours))
    latest = recent.sort("occurred_at", "point_id").unique("patient_id", keep="last").collect()
    columns = ("patient_id", "exam_id", "setting", "occurred_at", *risks, "clinical_imputed", "stale_feeds", "notice")
    return widen(latest, "outputs", risks).select(columns).sort(risks[-1], "patient_id", descending=[True, False])


def requeue(
    settings: Settings,
    exams: Sequence[str] = (),
    reason: str | None = None,
    mode: Mode | str | None = None,
    clock: Clock = now,
) -> int:
    """Reopen excluded and quarantined exams for the next run, and return how many. A score is never reopened."""
    if not exams and reason is None:
        raise ConfigError("Name the exams to reopen, or give --reason.")
    wanted = is_status(Status.EXCLUDED, Status.QUARANTINED)
    if exams:
        wanted &= pl.col("exam_id").is_in(list(exams))
    if reason is not None:
        wanted &= pl.col("reason") == str(reason)
    if mode is not None:
        wanted &= pl.col("mode") == str(mode)

    def reopened(stored: pl.LazyFrame) -> pl.DataFrame:
        changes = {
            "sequence": pl.col("sequence") + 1,
            "status": pl.lit(Status.WAITING.value),
            "reason": pl.lit(Reason.REQUEUED.value),
            "as_of": pl.lit(None),
            "recorded_at": pl.lit(clock()),
            "run_id": pl.lit(uuid.uuid4().hex),
        }
        return present(stored).filter(wanted).with_columns(**changes).collect()

    return existing_ledger(settings).append(STATUSES, reopened)["exam_id"].n_unique()
