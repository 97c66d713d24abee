"""Performance expected from calibrated risks before outcomes are known, and what audits found later."""

from datetime import datetime

import polars as pl

from forewarn.audits.scores import CountedAs
from forewarn.monitoring.figures import Outlook
from forewarn.store.ledger import Ledger
from forewarn.store.tables import AUDITS, LABELS
from forewarn_models.bundle import Bundle
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.change import expected_auc
from forewarn_models.statistics.ranking import ranking
from forewarn_schemas.statuses import Label, Mode


def with_outcomes(exams: pl.DataFrame, ledger: Ledger, bundle: Bundle, as_of: datetime) -> pl.DataFrame:
    """`event`, for the exams that the latest audit by `as_of` counted."""
    audits = ledger.scan(AUDITS).filter(pl.col("as_of") <= as_of, model_version=bundle.version)
    latest = audits.select(pl.col("labels_id").sort_by("as_of", "made_at").last()).collect().item()
    labels = ledger.scan(LABELS).filter(
        pl.col("label").is_in([Label.POSITIVE.value, Label.NEGATIVE.value]),
        labels_id=latest or "",
        target=bundle.manifest.recipe.main_target.name,
        counted_as=CountedAs.FOLLOWED.value,
    )
    labels = labels.sort(pl.col("mode") == Mode.LIVE.value).unique("point_id", keep="last")
    events = labels.select(exam_id="point_id", event=pl.col("label") == Label.POSITIVE.value).collect()
    return exams.join(events, on="exam_id", how="left", maintain_order="left")


def outlooks(exams: pl.DataFrame, risk: str, min_cell: int) -> list[Outlook]:
    rows = exams.select(
        "patient_id", "event", risk=pl.col("outputs").map.get(risk), month=pl.col("occurred_at").dt.strftime("%Y-%m")
    )
    found = []
    for (month,), some in sorted(rows.drop_nulls("risk").partition_by("month", as_dict=True).items()):
        if some["patient_id"].n_unique() < min_cell:
            continue
        audited, risks = some.drop_nulls("event"), some["risk"].to_numpy()
        figures = {"month": month, "exams": len(some), "audited": len(audited)}
        figures |= {"expected_event_rate": risks.mean(), "expected_auc": expected_auc(risks)}
        sample, events = Sample.of(audited["patient_id"].rank("dense").to_numpy()), audited["event"].to_numpy()
        if len(audited) and sample.can_estimate(events):
            risks, everyone = audited["risk"].to_numpy(), events | ~events
            hits, total = sample.totals(events, everyone)
            figures |= {"audited_expected_event_rate": risks.mean(), "audited_expected_auc": expected_auc(risks)}
            figures |= {
                "audited_event_rate": sample.share(hits, total, everyone),
                "audited_auc": ranking(sample, risks, events).auc,
            }
        found.append(Outlook.model_validate(figures))
    return found
