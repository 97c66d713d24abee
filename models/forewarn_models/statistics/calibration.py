"""Whether risks come true as often as they say."""

import numpy as np
import scipy

from forewarn_models.fusion import logit
from forewarn_models.statistics.bootstrap import Sample, ratio
from forewarn_models.statistics.estimate import Estimate, Flags, Floats
from forewarn_schemas.documents import Strict

_NEWTON_STEPS = 50


class Bin(Strict):
    exams: int
    predicted: float
    observed: Estimate


class CalibrationFigures(Strict):
    observed_over_expected: Estimate = Estimate()
    brier: Estimate = Estimate()
    slope: Estimate = Estimate()
    intercept: Estimate = Estimate()  # with the slope held at 1
    bins: tuple[Bin, ...] = ()


def observed_over_expected(sample: Sample, risks: Floats, events: Flags) -> Estimate:
    return sample.estimate(ratio(*sample.totals(events, risks)), events) if sample.can_estimate(events) else Estimate()


def deciles(sample: Sample, risks: Floats, events: Flags) -> tuple[Bin, ...]:
    """Equal risks stay in one bin, so there can be fewer than ten."""
    _, bins = np.unique(np.searchsorted(np.quantile(risks, np.arange(1, 10) / 10), risks), return_inverse=True)
    count, rows = int(bins.max()) + 1, np.arange(len(risks))
    sums = sample.statistic(rows, bins + count * events, np.ones(len(rows)), 2 * count, lambda sums: sums)
    return tuple(
        Bin(
            exams=int((bins == i).sum()),
            predicted=risks[bins == i].mean(),
            observed=sample.share(sums[count + i], sums[i] + sums[count + i], bins == i),
        )
        for i in range(count)
    )


def _coefficient(sample: Sample, design: Floats, offset: Floats, events: Flags) -> Estimate:
    """The last coefficient of a logistic regression. Each draw takes one Newton step from the sample's own fit."""

    def loss(coefficients: Floats) -> float:
        odds = offset + coefficients @ design
        return float(np.sum(np.logaddexp(0, odds) - events * odds))

    size = len(design)
    fit = np.zeros(size)
    for _ in range(_NEWTON_STEPS):
        fitted = scipy.special.expit(offset + fit @ design)
        gradients, spread = design * (events - fitted), design * fitted * (1 - fitted)
        if np.linalg.matrix_rank(curvature := spread @ design.T) < size:
            break
        step = np.linalg.solve(curvature, gradients.sum(axis=1))
        if np.abs(step).max() < 1e-7:
            sums = sample.totals(*gradients, *(one * other for one in spread for other in design)).T
            steps = np.linalg.pinv(sums[:, size:].reshape(-1, size, size)) @ sums[:, :size, None]
            return sample.estimate(fit[-1] + steps[:, -1, 0], events, ~events)
        while np.abs(step).max() > 0.1 and loss(fit + step) > loss(fit):
            step /= 2
        fit += step
    return Estimate()  # the risks are all one value, or separate the events perfectly


def calibration(sample: Sample, risks: Floats, events: Flags) -> CalibrationFigures:
    if not sample.can_estimate(events):
        return CalibrationFigures()
    odds, ones = logit(risks), np.ones(len(risks))
    return CalibrationFigures(
        observed_over_expected=observed_over_expected(sample, risks, events),
        brier=sample.estimate(ratio(*sample.totals((risks - events) ** 2, ones)), events, ~events),
        slope=_coefficient(sample, np.stack([ones, odds]), 0 * odds, events),
        intercept=_coefficient(sample, ones[None], odds, events),
        bins=deciles(sample, risks, events),
    )
