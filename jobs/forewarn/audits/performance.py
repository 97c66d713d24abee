"""One target's discrimination, calibration and use."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from forewarn.audits.cases import Cases
from forewarn.audits.figures import LeadTime, Performance, Use
from forewarn.audits.groups import over_time
from forewarn_models.statistics.calibration import calibration
from forewarn_models.statistics.estimate import MIN_EVENTS
from forewarn_models.statistics.ranking import curves
from forewarn_models.statistics.thresholds import net_benefit, operating_point


def performance(cases: Cases, thresholds: Mapping[str, float], exams_a_day: float | None, min_cell: int) -> Performance:
    overall = cases.summary(every_score=True).scores
    drawn = {}
    for name in (name for name in cases.scores if overall[name].auc.value is not None):
        known = ~np.isnan(scores := cases.numbers(name))
        drawn[name] = curves(scores[known], cases.events[known])
    benefits = {"model": cases.risks, "everyone": np.ones(len(cases.risks))}
    return Performance(
        **dict(cases.counts),
        all_exams=overall,
        first_exams=cases[cases.rows["is_first"].to_numpy()].summary(True).scores if "is_first" in cases.rows else {},
        roc={name: roc for name, (roc, _) in drawn.items()},
        precision_recall={name: precision for name, (_, precision) in drawn.items()},
        over_time=over_time(cases, min_cell),
        calibration=calibration(cases.sample, cases.risks, cases.events) if cases.is_probability else None,
        use={name: _use(cases, threshold, exams_a_day) for name, threshold in thresholds.items() if drawn},
        net_benefit={
            n: net_benefit(risks, cases.events) for n, risks in benefits.items() if drawn and cases.is_probability
        },
    )


def exams_a_day(days: pl.Series) -> float | None:
    """Gaps of over a week are spells without scoring, not quiet days."""
    gaps = days.unique().sort().diff().dt.total_days().fill_null(1)
    return len(days) / int(gaps.set(gaps > 7, 1).sum()) if len(days) else None


def _use(cases: Cases, threshold: float, exams_a_day: float | None) -> Use:
    point = operating_point(cases.sample, cases.risks, cases.events, threshold)
    alerts = cases.risks >= threshold
    return Use(
        **dict(point),
        alerts_a_day=None if exams_a_day is None else exams_a_day * alerts.mean(),
        lead_time=_lead_time(cases[alerts & cases.events]) if "hours" in cases.rows else None,
    )


def _lead_time(caught: Cases) -> LeadTime | None:
    """An event that several exams warned of counts once, from the earliest."""
    rows = caught.rows.with_columns(patient=caught.sample.patients, lead=pl.col("hours") - pl.col("delay"))
    leads = rows.group_by("patient", "^event_id$").agg(pl.max("lead"))["lead"].drop_nulls().to_numpy()
    if len(leads) < MIN_EVENTS:
        return None
    lower, median, upper = np.quantile(leads, [0.25, 0.5, 0.75])
    return LeadTime(events=len(leads), median=median, lower_quartile=lower, upper_quartile=upper)
