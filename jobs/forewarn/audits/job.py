"""`forewarn audit` on the ledger, and the choice of cases for a reader study."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from forewarn.audits import records
from forewarn.audits.figures import Audit
from forewarn.audits.follow_up import FollowUp, follow_up
from forewarn.audits.readers import choose_cases, read_readers
from forewarn.audits.scores import CountedAs, TrackScores, read_scores
from forewarn.audits.section import MODEL, Rivals, TrackAudit
from forewarn.clock import Clock, Moment, instant, now
from forewarn.progress import Progress, silent
from forewarn.reports.audit import audit_page
from forewarn.reports.index import report_name, write_index
from forewarn.reports.pages import publish
from forewarn.sources.warehouse import is_synthetic
from forewarn.store.ledger import Ledger
from forewarn.store.operations import choose_version, existing_ledger, scored_versions
from forewarn.store.statuses import Track
from forewarn.tabular import check_destination, write_table
from forewarn_models.bundle import Manifest, digest
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.statuses import Mode

SECTIONS = {Mode.LIVE: "prospective", Mode.BACKFILL: "backfilled"}
_FEED_BEHIND = timedelta(days=7)


@dataclass(frozen=True)
class Subject:
    ledger: Ledger
    version: str
    manifest: Manifest
    as_of: datetime
    followed: FollowUp


def follow_model(
    settings: Settings, as_of: Moment | None, version: str | None, mode: Mode | str | None, clock: Clock
) -> Subject:
    at = instant(as_of or clock(), settings.timezone)
    if at > clock():
        raise ConfigError(f"{at:%Y-%m-%d %H:%M} UTC is in the future; an audit can only use what is known.")
    ledger = existing_ledger(settings)
    version = choose_version(ledger, settings, version)
    found = [read_scores(ledger, Track(version, each), settings, at) for each in Mode if mode in (None, each)]
    # With nothing to show yet, the report still says so.
    tracks = [track for track in found if len(track.rows) or track.not_scored] or found[:1]
    manifest = ledger.manifest(version)
    return Subject(ledger, version, manifest, at, follow_up(tracks, manifest.recipe, settings, at))


def audit(
    settings: Settings,
    as_of: Moment | None = None,
    out: Path | str | None = None,
    *,
    model_version: str | None = None,
    mode: Mode | str | None = None,
    readers: Path | str | None = None,
    clock: Clock = now,
    progress: Progress = silent,
) -> Audit:
    """Audit one model with what was known at `as_of`. The report goes to the store, and to `out` if that is given."""
    ledger = existing_ledger(settings)
    targets = ledger.manifest(choose_version(ledger, settings, model_version)).recipe.targets
    people = read_readers(readers, targets, settings) if readers else {}
    progress("Matching outcomes", 0, 1)
    subject = follow_model(settings, as_of, model_version, mode, clock)
    progress("Matching outcomes", 1, 1)
    manifest, recipe, tracks = subject.manifest, subject.manifest.recipe, subject.followed.tracks
    labels_id = records.labels_id(tracks, recipe.targets, subject.as_of)
    earlier = records.earlier_audit(ledger, subject.version, subject.as_of, labels_id)

    sections = {}
    for track in tracks:
        revisions = records.revisions(ledger, track, recipe.targets, earlier) if earlier else {}
        rivals = {**_other_versions(subject, track, settings), **people}
        analysis = TrackAudit(track, manifest, settings.timezone, settings.audit.min_cell)
        sections[SECTIONS[track.track.mode]] = analysis.section(rivals, revisions)
        progress("Auditing", len(sections), len(tracks))
    synthetic = is_synthetic(settings)
    result = Audit(
        as_of=subject.as_of,
        model_version=subject.version,
        recipe=recipe.name,
        unit="lab rounds" if recipe.points == "labs" else "exams and rescorings" if recipe.rescoring else "exams",
        has_curve=bool(recipe.curve_targets),
        notices=[notice for notice in (manifest.notice, synthetic and "The audited patients are synthetic") if notice],
        warnings=_warnings(subject, people),
        verdict=next(iter(sections.values())).verdict,
        main_target=recipe.main_target.name,
        targets=recipe.targets,
        margins=recipe.margins,
        threshold_aims=recipe.thresholds,
        min_cell=settings.audit.min_cell,
        events_complete_through=subject.followed.events_complete_through,
        tested_on=manifest.tested_on,
        held_out=manifest.held_out,
        sections=sections,
    )
    audit_id = digest(result.model_dump(mode="json"))
    name = report_name("audit", subject.as_of, audit_id)
    page = audit_page(result)
    written = [publish(place, name, page, result) for place in (ledger.reports, out) if place]
    records.store_audit(ledger, result, {"audit_id": audit_id, "labels_id": labels_id}, tracks, clock())
    write_index(ledger)
    return result.model_copy(update={"report": str(written[-1])})


def _other_versions(subject: Subject, track: TrackScores, settings: Settings) -> Rivals:
    """Their scores in the same mode, for targets that mean the same, where those scores would count in their audit."""
    rivals, recipe = {}, subject.manifest.recipe
    for version in scored_versions(subject.ledger):
        other = subject.ledger.manifest(version).recipe
        theirs = {other.meaning(target): f"risk_{target.name}" for target in other.targets}
        shared = {t.name: theirs[recipe.meaning(t)] for t in recipe.targets if recipe.meaning(t) in theirs}
        if version != subject.version and shared:
            rows = read_scores(subject.ledger, Track(version, track.track.mode), settings, subject.as_of).rows
            rivals[f"{MODEL}{version} ({other.name})"] = rows.filter(counted_as=CountedAs.FOLLOWED.value).select(
                "point_id", **shared
            )
    return rivals


def _warnings(subject: Subject, readers: Rivals) -> list[str]:
    followed, warnings = subject.followed, []
    through = followed.events_complete_through
    if through is None:
        warnings.append("The events table has delivered nothing, so every outcome is pending.")
    elif subject.as_of - through > _FEED_BEHIND:
        warnings.append(
            f"Outcomes are complete only through {through:%Y-%m-%d}, so this report says nothing of later care."
        )
    if subject.manifest.fitted_period and any(track.split_is_guessed for track in followed.tracks):
        first, last = subject.manifest.fitted_period
        warnings.append(
            f"This store has no record of whom the model was fitted on. Patients scored from {first} to {last}, the "
            "period of its training data, are counted apart; one of them who was scored only later cannot be told."
        )
    for table, problems in followed.set_aside.items():
        warnings.append(
            f"Rows set aside in {table}: {', '.join(f'{n:,} {problem}' for problem, n in problems.items())}."
        )
    if readers:
        read = pl.concat(rows["point_id"] for rows in readers.values()).unique()
        scored = pl.concat(track.rows["point_id"] for track in followed.tracks)
        if unknown := (~read.is_in(scored.implode())).sum():
            warnings.append(
                f"{unknown:,} of the {len(read):,} exams in the readers' file have no score from this model."
            )
    return warnings


def reader_cases(
    settings: Settings,
    out: Path | str,
    size: int = 200,
    seed: int = 0,
    *,
    as_of: Moment | None = None,
    model_version: str | None = None,
    mode: Mode | str | None = None,
    clock: Clock = now,
) -> pl.DataFrame:
    """Write a blank score sheet of audited exams for a reader study, with neither outcomes nor the model's scores."""
    check_destination(Path(out))
    if Path(out).exists():
        raise ConfigError(f"{out} already exists and may hold readers' scores: choose another --out.")
    subject = follow_model(settings, as_of, model_version, mode, clock)
    cases = choose_cases(subject.followed.tracks[0].rows, subject.manifest.recipe.main_target, size, seed)
    write_table(cases, Path(out))
    return cases
