"""What audits and drift reports found, in a terminal."""

from typing import TYPE_CHECKING

from forewarn.cli.console import Parts, table

if TYPE_CHECKING:
    from forewarn.audits.figures import Audit, TableAudit
    from forewarn.monitoring.figures import Alert, DriftReport, PeriodDrift


def _alerts(alerts: list[Alert]) -> Parts:
    for alert in alerts:
        status = ", ".join([alert.kind.value, *["severe"] * alert.severe, *["still open"] * (not alert.new)])
        since = f" Since {alert.since}." if alert.since else ""
        effect = f" Moves risk by {100 * alert.effect_on_scores:.1f} points." if alert.effect_on_scores else ""
        yield f"  {alert.variable} ({status}). {alert.description}{since}{effect}"


def drift(result: DriftReport) -> Parts:
    found = f"{len(result.alerts) or 'no'} open alert(s)"
    yield f"Drift of model {result.model_version} as of {result.as_of:%Y-%m-%d %H:%M} UTC: {found}"
    yield from _alerts(result.alerts)
    if result.closed:
        yield f"Closed: {', '.join(result.closed)}"
    yield from (*result.warnings, *result.notices)
    yield f"Report: {result.report}"


def drift_tables(periods: list[PeriodDrift]) -> Parts:
    for period in periods:
        yield f"{period.period}: {period.exams:,} rows, {len(period.alerts) or 'no'} alert(s)"
        yield from _alerts(period.alerts)


def audit(result: Audit) -> Parts:
    yield f"Audit of model {result.model_version} as of {result.as_of:%Y-%m-%d %H:%M} UTC"
    yield from result.notices
    for kind, section in result.sections.items():
        yield f"\n{kind.capitalize()} scores: {section.verdict.finding.upper()}. {section.verdict.explanation}"
        rows = [
            (name, t.exams, t.events, f"{t.all_exams['risk'].auc}", f"{t.calibration.observed_over_expected:.2f}")
            for name, t in section.targets.items()
            if t.exams and t.calibration
        ]
        if rows:
            yield table(("Target", "Audited", "Events", "AUC", "Observed/expected"), rows)
        if section.revisions:
            yield "Later information has changed figures of an earlier audit; the report says which."
    yield from result.warnings
    yield f"Report: {result.report}"


def table_audit(result: TableAudit) -> Parts:
    yield f"{result.exams:,} rows, {result.events:,} with an event, " + (
        f"of {result.patients:,} patients." if result.by_patient else "each taken as its own patient (see --patient)."
    )
    if result.left_out:
        yield "Left out: " + ", ".join(f"{count:,} {why}" for why, count in result.left_out.items())
    figures = {"AUC": result.auc, "PR AUC": result.pr_auc, "Harrell's C": result.c_index}
    if own := result.performance.calibration:
        figures |= {"Observed/expected": own.observed_over_expected, "Calibration slope": own.slope, "Brier": own.brier}
    for name, use in result.performance.use.items():
        figures |= {f"Sensitivity at {name}": use.sensitivity, f"Specificity at {name}": use.specificity}
    for column, groups in result.subgroups.items():
        figures |= {f"AUC, {column} {name}": group.scores["score"].auc for name, group in groups.items()}
    if result.comparison:
        figures |= {"Compared AUC": result.comparison.other_auc, "Difference": result.comparison.auc_difference}
    yield table(("Figure", "Value (95% interval)"), ((name, f"{value}") for name, value in figures.items() if value))
    if result.comparison and result.comparison.z is not None:
        yield "DeLong on {exams:,} rows: z = {z:.2f}, p = {p:.3g}".format(**dict(result.comparison))
    yield f"Report: {result.report}" if result.report else "Add --out report.html for the full report."
