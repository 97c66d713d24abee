"""`forewarn drift` on the ledger."""

from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from forewarn.clock import Clock, Moment, instant, now
from forewarn.monitoring.alerts import ranked
from forewarn.monitoring.comparison import Comparison, Sides
from forewarn.monitoring.feeds import Survey, survey
from forewarn.monitoring.figures import DriftReport
from forewarn.monitoring.history import open_alerts, store_report
from forewarn.monitoring.outlook import outlooks, with_outcomes
from forewarn.monitoring.quality import check_quality
from forewarn.progress import Progress, silent
from forewarn.reports.drift import publish_drift
from forewarn.reports.index import report_name, write_index
from forewarn.sources.warehouse import discovers_exams, is_synthetic
from forewarn.store.exams import decided_exams, stored_exams
from forewarn.store.ledger import Ledger
from forewarn.store.operations import choose_version, existing_ledger
from forewarn.store.tables import REFERENCES
from forewarn_models.bundle import Bundle, digest
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.tables import TABLES

_FIRST_EXAMS = 500


def _reference(
    ledger: Ledger, bundle: Bundle, period: tuple[datetime, datetime] | None, as_of: datetime
) -> tuple[pl.DataFrame, str]:
    if period is None:
        if len(rows := ledger.scan(REFERENCES).filter(model_version=bundle.version).sort("as_of", "exam_id").collect()):
            return rows, "the model's training exams"
        first = decided_exams(ledger, bundle.version).filter(pl.col("as_of") <= as_of).sort("as_of").head(_FIRST_EXAMS)
        rows = stored_exams(ledger, bundle, None, first.select(pl.max("as_of")).collect().item() or as_of)
        return with_outcomes(rows, ledger, bundle, as_of), f"the first {_FIRST_EXAMS} exams that it decided here"
    rows = stored_exams(ledger, bundle, period[0] - timedelta(microseconds=1), min(period[1], as_of))
    if rows.is_empty():
        raise ConfigError("This model decided no exam in the reference period: choose another, or backfill it first.")
    return with_outcomes(
        rows, ledger, bundle, as_of
    ), f"the exams from {period[0]:%Y-%m-%d %H:%M} to {period[1]:%Y-%m-%d %H:%M} UTC"


def drift(
    settings: Settings,
    as_of: Moment | None = None,
    out: Path | str | None = None,
    *,
    reference_from: Moment | None = None,
    reference_to: Moment | None = None,
    model_version: str | None = None,
    scheduled: bool = False,
    clock: Clock = now,
    progress: Progress = silent,
) -> DriftReport:
    """Compare the exams up to `as_of` with the model's reference, or with a period, and check the data's quality.

    The report goes to the store, and to `out` if that is given. A `scheduled` one keeps its own record of open alerts.
    """
    at, zone, rules = instant(as_of or clock(), settings.timezone), settings.timezone, settings.drift
    if at > clock():
        raise ConfigError(f"{at:%Y-%m-%d %H:%M} UTC is in the future; a report can only use what is known.")
    if (reference_from is None) != (reference_to is None):
        raise ConfigError("A reference period needs both --reference-from and --reference-to.")
    period = (
        (instant(reference_from, zone), instant(reference_to, zone, end_of_day=True))
        if reference_from and reference_to
        else None
    )
    ledger = existing_ledger(settings)
    bundle = ledger.bundle(choose_version(ledger, settings, model_version))
    manifest, start = bundle.manifest, at - timedelta(days=rules.max_days)
    risk = f"risk_{manifest.recipe.main_target.name}"

    progress("Checking for drift", 0, 3)
    reference, described = _reference(ledger, bundle, period, at)
    recent = with_outcomes(stored_exams(ledger, bundle, start, at), ledger, bundle, at)
    current = recent.join(reference.select("exam_id"), on="exam_id", how="anti", maintain_order="left")
    source, warnings = Survey(), []
    if not settings.source.is_set:
        warnings.append("No warehouse is set, so the source's tables and feeds were not checked.")
    else:
        # Exams that are discovered are no table to check, and months of them would load the PACS. Volume covers them.
        has_exams = manifest.recipe.points != "labs" and not discovers_exams(settings)
        tables = [name for name in TABLES if name != "exams" or has_exams]
        first, last = reference.select(first=pl.min("occurred_at"), last=pl.max("as_of")).row(0)
        source = survey(settings, at, tables, [(start, at), (first or at, last or at)])
    if current.is_empty():
        warnings.append(
            f"Outside the reference, no exam was decided in the last {rules.max_days} days, so none is compared."
        )
    progress("Checking for drift", 1, 3)
    before = open_alerts(ledger, bundle.version, described, at, scheduled)
    comparison = Comparison(Sides(reference, current, at, source), bundle, settings, before)
    progress("Checking for drift", 2, 3)
    quality = check_quality(source, ledger, settings, risk, at)
    alerts = ranked([*comparison.alerts, *quality.alerts], before, at, rules)

    synthetic = is_synthetic(settings)
    result = DriftReport(
        as_of=at,
        model_version=bundle.version,
        main_target=manifest.recipe.main_target.name,
        reference=described,
        reference_exams=len(reference),
        exams=len(current),
        days=rules.max_days,
        notices=[notice for notice in (manifest.notice, synthetic and "The patients are synthetic") if notice],
        warnings=warnings,
        alerts=alerts,
        closed=sorted(set(before) - {alert.variable for alert in alerts}),
        signals=comparison.readings(),
        checks=quality.checks,
        trends=comparison.trends(alerts),
        expected=outlooks(recent, risk, settings.audit.min_cell) if manifest.calibrated else [],
    )
    drift_id = digest(result.model_dump(mode="json"))
    places = [ledger.reports, *([out] if out else [])]
    written = publish_drift(places, report_name("drift", at, drift_id), result, quality.docs, rules)
    store_report(ledger, result, drift_id, scheduled, clock())
    write_index(ledger)
    progress("Checking for drift", 3, 3)
    return result.model_copy(update={"report": str(written)})
