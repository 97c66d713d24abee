"""Choosing alert thresholds, and what comes of using one. A score at or above the threshold alerts."""

from typing import Any

import numpy as np

from forewarn_models.statistics.bootstrap import Sample, ratio
from forewarn_models.statistics.estimate import Curve, Estimate, Flags, Floats
from forewarn_models.statistics.ranking import flagged_by_threshold
from forewarn_schemas.documents import Strict
from forewarn_schemas.recipe import ThresholdAims

_MOST_LEVELS = 1000


class OperatingPoint(Strict):
    threshold: float
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    f1: Estimate
    accuracy: Estimate
    # What the classifier that alerts on everyone would get.
    always_positive_accuracy: Estimate
    always_positive_f1: Estimate
    alerted: Estimate  # the share of all exams
    safely_low_risk: Estimate  # the share of all exams that neither alerted nor had an event


def choose_thresholds(risks: Floats, events: Flags, aims: ThresholdAims) -> dict[str, float]:
    """The highest threshold that meets each aim. `target_npv` is absent if none does."""
    levels, true, false = flagged_by_threshold(risks, events)
    missed, cleared = true[-1] - true, false[-1] - false
    meets = {
        "high_sensitivity": true >= aims.sensitivity * true[-1],
        "youden": (index := true * false[-1] - false * true[-1]) == index.max(),
        "target_npv": (cleared > 0) & (cleared >= aims.npv * (cleared + missed)),
    }
    return {name: float(levels[met.argmax()]) for name, met in meets.items() if met.any()}


def operating_point(sample: Sample, scores: Floats, events: Flags, threshold: float) -> OperatingPoint:
    alerts = scores >= threshold
    tp, fp, fn, tn = sample.totals(alerts & events, alerts & ~events, ~alerts & events, ~alerts & ~events)
    everyone = events | ~events
    return OperatingPoint(
        threshold=threshold,
        sensitivity=sample.share(tp, tp + fn, events),
        specificity=sample.share(tn, tn + fp, ~events),
        ppv=sample.share(tp, tp + fp, alerts),
        npv=sample.share(tn, tn + fn, ~alerts),
        f1=sample.estimate(ratio(2 * tp, 2 * tp + fp + fn), events),
        accuracy=sample.share(tp + tn, tp + fp + fn + tn, everyone),
        always_positive_accuracy=sample.share(tp + fn, tp + fp + fn + tn, everyone),
        always_positive_f1=sample.estimate(ratio(2 * (tp + fn), 2 * (tp + fn) + fp + tn), events),
        alerted=sample.share(tp + fp, tp + fp + fn + tn, everyone),
        safely_low_risk=sample.share(tn, tp + fp + fn + tn, everyone),
    )


def low_risk_share(sample: Sample, scores: Floats, events: Flags, npv: float) -> Estimate:
    """The largest share that a threshold can call low-risk while keeping this NPV, found anew in every draw."""
    if not sample.can_estimate(events):
        return Estimate()
    edges = np.unique(np.quantile(scores, np.linspace(0, 1, _MOST_LEVELS), method="lower"))
    levels = np.searchsorted(edges, scores)

    def share(sums: Any) -> Any:
        well, ill = np.cumsum(sums.reshape(2, len(edges), -1), axis=1, dtype=np.float64)
        return np.where(well >= npv * (well + ill), well + ill, 0).max(axis=0)[None] / (well[-1] + ill[-1])

    cells = levels + len(edges) * events
    draws = sample.statistic(np.arange(len(scores)), cells, np.ones(len(scores)), 2 * len(edges), share)
    return sample.estimate(np.ravel(draws), events)


def net_benefit(risks: Floats, events: Flags) -> Curve:
    """The decision curve of Vickers and Elkin (2006). Risks of 1 give that of alerting on everyone."""
    thresholds = np.arange(1, 81) / 100
    true, false = (rows.sum() - np.searchsorted(np.sort(risks[rows]), thresholds) for rows in (events, ~events))
    return Curve.of(thresholds, (true - false * thresholds / (1 - thresholds)) / len(risks))
