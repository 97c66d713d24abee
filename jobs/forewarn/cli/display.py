"""Results as people read them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from forewarn.cli import findings
from forewarn.cli.console import Parts, table
from forewarn.reports.words import percent

if TYPE_CHECKING:
    import polars as pl
    from rich.table import Table

    from forewarn.cohort.table import CohortTable
    from forewarn.images import Prediction, Preview
    from forewarn.scoring.summary import RunSummary
    from forewarn.store.operations import StoreStatus
    from forewarn.store.registry import Decision, Models
    from forewarn.synthetic.demo import Demo
    from forewarn.synthetic.hospital import Hospital
    from forewarn.training.job import TrainSummary

_APPROXIMATE = "Approximate: some rows have no available_at, so when they became known is assumed."


def _counts(counts: Mapping[str, int]) -> Table:
    return table(("Status", "Exams"), [*counts.items(), ("total", sum(counts.values()))])


def _set_aside(set_aside: Mapping[str, Mapping[str, int]], unmapped: int = 0) -> Parts:
    for name, problems in set_aside.items():
        yield f"Set aside in {name}: " + ", ".join(f"{count:,} {problem}" for problem, count in problems.items())
    if unmapped:
        yield f"Ignored: {unmapped:,} observations whose code is not in the dictionary or [source.codes]."


def _model(version: str, notice: str | None) -> str:
    return f"Model {version}" + (f" ({notice})" if notice else "")


def hospital(result: Hospital) -> Parts:
    yield (
        f"Wrote {result.patients:,} synthetic patients and {result.exams:,} exams, "
        f"{result.start:%Y-%m-%d} to {result.end:%Y-%m-%d}, to {result.warehouse}."
    )


def cohort(result: CohortTable) -> Parts:
    yield _counts(result.counts)
    yield from _set_aside(result.set_aside, result.unmapped_observations)
    if result.approximate:
        yield _APPROXIMATE


def training(result: TrainSummary) -> Parts:
    yield f"{_model(result.model_version, result.notice)} is in {result.path}."
    yield f"{result.source}\nModel card: {result.card}"
    if not result.held_out:
        return
    yield _counts(result.counts)
    yield from _set_aside(result.set_aside)
    yield "Patients: " + ", ".join(f"{size.patients:,} {part}" for part, size in result.parts.items() if size.exams)
    yield from (
        f"{name}: {'passed its gate' if gate.passed else 'not served'}. {gate.why}"
        for name, gate in result.gates.items()
    )
    yield f"\nOn {result.tested_on}:"
    parts = list(next(iter(result.held_out.values())).all_exams)
    rows = (
        (
            name,
            t.exams,
            t.events,
            *(f"{t.all_exams[part].auc}" for part in parts),
            f"{t.calibration.observed_over_expected:.2f}",
        )
        for name, t in result.held_out.items()
    )
    yield table(("Target", "Exams", "Events", *(f"AUC, {part}" for part in parts), "Observed/expected"), rows)


def ablations(rows: pl.DataFrame) -> Parts:
    yield "AUC on the calibration patients, by target. The file has intervals and PR AUC too."
    wide = rows.pivot("target", index=["study", "setting", "part"], values="auc")
    yield table(
        wide.columns,
        ([*row[:3], *("n/a" if auc is None else f"{auc:.3f}" for auc in row[3:])] for row in wide.rows()),
        3,
    )


def models(result: Models) -> Parts:
    if not result.models:
        yield "The store holds no model yet: `forewarn train` makes one."
        return
    rows = (
        (m.model_version, m.role, m.recipe or "", m.notice or "", f"{m.auc:.3f}" if m.auc else "")
        for m in result.models
    )
    yield table(("Version", "Role", "Recipe", "Notice", "Test AUC"), rows, 4)
    if result.decisions:
        log = ((f"{d.at:%Y-%m-%d %H:%M}", d.action, d.model_version, d.by, d.reason or "") for d in result.decisions)
        yield table(("When (UTC)", "Decision", "Version", "By", "Reason"), log, 5)


def decision(result: Decision) -> Parts:
    roles = {"shadow": "is a challenger", "retire": "is no longer a challenger"}
    yield f"Model {result.model_version} {roles.get(result.action, 'is the champion')}, from the next hourly run on."


def predicted_rows(rows: pl.DataFrame) -> Parts:
    counts = rows["basis"].fill_null("not scored: " + rows["refusal"]).value_counts().sort("basis")
    yield table(("Risks from", "Rows"), counts.rows())
    if len(rows):
        yield _model(rows["model_version"][0], rows["notice"][0] if "notice" in rows else None)


def run(result: RunSummary) -> Parts:
    yield result.message
    if result.changes:
        yield _counts(result.changes)
    yield from _set_aside(result.set_aside, result.unmapped_observations)
    if result.stale_feeds:
        yield f"Stale feeds: {', '.join(result.stale_feeds)}."
    if result.approximate:
        yield _APPROXIMATE
    yield from (f"Published to {name}: {count:,}." for name, count in result.published.items())
    yield _model(result.model_version, result.notice)


def worklist(rows: pl.DataFrame) -> Parts:
    if rows.is_empty():
        yield "No live scores in this period."
        return
    risks = [name for name in rows.columns if name.startswith("risk_")]
    lines = [
        (
            row["patient_id"],
            row["exam_id"],
            f"{row['occurred_at']:%m-%d %H:%M}",
            *(percent(row[risk]) for risk in risks),
            ", ".join(["image only"] * row["clinical_imputed"] + [f"stale {feed}" for feed in row["stale_feeds"]]),
        )
        for row in rows.to_dicts()
    ]
    yield "Worklist" + (f" ({rows['notice'][0]})" if rows["notice"][0] else "")
    yield table(
        ("Patient", "Exam", "Taken (UTC)", *(risk.replace("risk_", "Risk ") for risk in risks), "Note"), lines, 3
    )


def demo(result: Demo) -> Parts:
    yield from training(result.training)
    yield from (summary.message for summary in result.runs)
    yield ""
    yield from worklist(result.worklist)
    yield f"Try `forewarn status` and `forewarn explain EXAM` with --config {result.config}\n"
    yield from findings.drift(result.drift)
    yield ""
    yield from findings.audit(result.audit)


def predictions(results: list[Prediction]) -> Parts:
    for result in results:
        yield result.image
        if result.risk:
            yield "  risk: " + ", ".join(f"{name}: {percent(value)}" for name, value in result.risk.items())
            if result.curve:
                curve = ", ".join(f"{hours} h: {percent(value)}" for hours, value in result.curve.items())
                yield f"  curve, {result.curve_basis}: {curve}"
        else:
            yield f"  not scored, {result.reason}: {result.detail}"
    yield _model(results[0].model_version, results[0].notice)


def previews(results: list[Preview]) -> Parts:
    for result in results:
        yield f"{result.image} -> {result.preview or f'refused, {result.reason}: {result.detail}'}"


def status(result: StoreStatus) -> Parts:
    if not result.tracks:
        yield "Nothing has been scored yet."
    for track in result.tracks:
        yield f"{_model(track.model_version, track.notice)}, {track.mode}"
        yield _counts(track.counts)
        if track.oldest_waiting:
            yield f"Oldest waiting exam: taken {track.oldest_waiting:%Y-%m-%d %H:%M} UTC"
        if track.last_run:
            yield f"Last run: {track.last_run['message']}"
            yield from _set_aside(track.last_run["set_aside"], track.last_run["unmapped_observations"])
            if track.last_run["stale_feeds"]:
                yield f"Stale feeds: {', '.join(track.last_run['stale_feeds'])}."
        if track.last_reconciled:
            yield f"Last reconciled: {track.last_reconciled:%Y-%m-%d %H:%M} UTC"
        yield ""
    if result.overdue:
        yield f"Overdue: live scoring last ran for {result.last_live_hour:%Y-%m-%d %H:%M} UTC."


def requeued(result: dict[str, int]) -> Parts:
    if result["requeued"]:
        yield f"Reopened {result['requeued']:,}: the next `score`, or `backfill` of their range, decides them again."
    else:
        yield "No excluded or quarantined exam matches. Scored exams are never reopened."
