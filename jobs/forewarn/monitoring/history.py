"""Drift reports in the ledger, and the alerts that the one before left open."""

from datetime import datetime

import polars as pl

from forewarn.monitoring.figures import Alert, DriftReport
from forewarn.store.ledger import Ledger
from forewarn.store.tables import DRIFT


def open_alerts(ledger: Ledger, version: str, reference: str, as_of: datetime, scheduled: bool) -> dict[str, Alert]:
    """A scheduled report follows only scheduled ones, so that a run by hand cannot use up a notification."""
    earlier = ledger.scan(DRIFT).filter(
        pl.col("as_of") < as_of, pl.col("scheduled") | (not scheduled), model_version=version, reference=reference
    )
    last = earlier.filter(entry="report").select(pl.col("drift_id").sort_by("as_of", "made_at").last()).collect().item()
    rows = earlier.filter(entry="alert", drift_id=last or "").select("name", "content").collect()
    return {name: Alert.model_validate_json(content) for name, content in rows.rows()}


def store_report(ledger: Ledger, report: DriftReport, drift_id: str, scheduled: bool, at: datetime) -> None:
    entries = [
        ("report", "", report.model_dump_json(include={"exams", "reference_exams", "closed", "expected", "warnings"})),
        *(("alert", alert.variable, alert.model_dump_json()) for alert in report.alerts),
        *(("signal", reading.signal, reading.model_dump_json(exclude={"shares"})) for reading in report.signals),
    ]
    about = {"drift_id": drift_id, "scheduled": scheduled, "made_at": at}
    about |= report.model_dump(include={"model_version", "reference", "as_of"})
    rows = [about | {"entry": entry, "name": name, "content": content} for entry, name, content in entries]
    ledger.insert(DRIFT, pl.DataFrame(rows, DRIFT.schema))
