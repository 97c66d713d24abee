"""`forewarn audit --table`: any model's scores, from a file, without Spark."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.audits.cases import Cases
from forewarn.audits.figures import TableAudit
from forewarn.audits.groups import subgroups
from forewarn.audits.performance import exams_a_day, performance
from forewarn.audits.risk_curves import survival
from forewarn.sources.flat import FlatTable
from forewarn_models.statistics import delong
from forewarn_models.statistics.bootstrap import Sample
from forewarn_schemas.config import Settings
from forewarn_schemas.statuses import Label

MAX_ROWS = 5_000_000
_YES = ("true", "t", "yes", "y", Label.POSITIVE.value)
_NO = ("false", "f", "no", "n", Label.NEGATIVE.value)
_OPEN = (Label.PENDING.value, Label.VOID.value, Label.CENSORED.value)


def audit_table(
    table: Path | str,
    score: str,
    label: str,
    *,
    compare: str | None = None,
    time: str | None = None,
    patient: str | None = None,
    date: str | None = None,
    groups: Sequence[str] = (),
    thresholds: Sequence[float] = (),
    out: Path | str | None = None,
    settings: Settings | None = None,
) -> TableAudit:
    """The arguments name columns. `time` runs to the event or the end of follow-up, and `date` is that of the score."""
    settings = settings or Settings()
    flat = FlatTable(table, [name for name in (score, label, compare, time, patient, date, *groups) if name], settings)
    flat.refuse(score, pl.int_range(len(flat), eager=True) >= MAX_ROWS, f"is past the limit of {MAX_ROWS:,} rows")
    labels = flat.text(label).str.to_lowercase().str.replace(r"[.,]0+$", "")
    flat.refuse(label, ~labels.is_in(["0", "1", *_YES, *_NO, *_OPEN]), "is not 1 or 0, yes or no, or true or false")
    columns = {"score": flat.numbers(score), "event": labels.is_in(["1", *_YES])}
    columns |= {f"group {name}": flat.text(name) for name in groups}
    columns["patient"] = flat.identifiers(patient).rank("dense") if patient else pl.int_range(len(flat), eager=True)
    if compare:
        columns["compared"] = flat.numbers(compare)
    if time:
        columns["hours"] = flat.numbers(time)
        flat.refuse(time, columns["hours"] < 0, "is negative")
    if date:
        columns["at"] = flat.wall_times(date)
    why = pl.when(labels.is_null()).then(pl.lit("no label")).when(labels.is_in(_OPEN)).then(labels)
    rows = pl.DataFrame(columns).with_columns(
        delay=0.0, left_out=why.when(pl.col("score").is_null()).then(pl.lit("no score"))
    )
    if date:
        rows = rows.sort("at", maintain_order=True).with_columns(day=pl.col("at").dt.date())
        rows = rows.with_columns(is_first=pl.col("patient").is_first_distinct()) if patient else rows
    volume = exams_a_day(rows.drop_nulls("score")["day"]) if date else None
    kept = rows.filter(pl.col("left_out").is_null())
    names = ("score", "compared") if compare else ("score",)
    cases = Cases(kept, Sample.of(kept["patient"].to_numpy()), names, kept["score"].is_between(0, 1).all())

    min_cell = settings.audit.min_cell
    figures = performance(cases, {f"{threshold:g}": threshold for threshold in thresholds}, volume, min_cell)
    timed = None
    if time:
        followed = cases[kept["hours"].is_not_null().to_numpy()]
        ends = followed.numbers("hours")[followed.events]
        times = np.quantile(ends, [0.25, 0.5, 0.75], method="lower").tolist() if len(ends) else []
        timed = survival(followed, dict.fromkeys(times, "score"), is_curve=False)
    result = TableAudit(
        **dict(cases.counts),
        score=score,
        label=label,
        auc=figures.all_exams["score"].auc,
        pr_auc=figures.all_exams["score"].pr_auc,
        c_index=timed.c_index if timed else None,
        comparison=delong.compare(cases.sample, cases.risks, cases.numbers("compared"), cases.events)
        if compare
        else None,
        left_out=dict(sorted(rows["left_out"].drop_nulls().value_counts().rows())),
        by_patient=patient is not None,
        min_cell=min_cell,
        performance=figures,
        survival=timed,
        subgroups={name: subgroups(cases, kept[f"group {name}"], min_cell) for name in groups},
    )
    if out is None:
        return result
    from forewarn.reports.audit import table_page  # Matplotlib takes longer to load than most tables do to audit
    from forewarn.reports.pages import publish

    return result.model_copy(update={"report": str(publish(out, "audit", table_page(result, compare), result))})
