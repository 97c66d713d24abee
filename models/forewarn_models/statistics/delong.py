"""DeLong's variance of the AUC, extended to clusters by Obuchowski (1997), and paired comparisons."""

import numpy as np
import scipy

from forewarn_models.statistics.bootstrap import Sample, degrees
from forewarn_models.statistics.estimate import Estimate, Flags, Floats, Integers
from forewarn_models.statistics.ranking import count_below, ranking_draws
from forewarn_schemas.documents import Strict


class Comparison(Strict):
    """One score less another, on the exams that have both. `z` and `p` are DeLong's, for the AUC, two-sided."""

    exams: int
    auc: Estimate = Estimate()
    other_auc: Estimate = Estimate()
    auc_difference: Estimate = Estimate()
    pr_auc_difference: Estimate = Estimate()
    z: float | None = None
    p: float | None = None


def placements(scores: Floats, events: Flags) -> Floats:
    """The share of the other class that each row is rightly ranked against. Either class's mean is the AUC."""
    order = np.argsort(scores)
    cases, controls = order[events[order]], order[~events[order]]
    result = np.empty(len(scores))
    result[cases] = count_below(scores[controls], scores[cases]) / len(controls)
    result[controls] = 1 - count_below(scores[cases], scores[controls]) / len(cases)
    return result


def auc_variance(placed: Floats, events: Flags, patients: Integers) -> float:
    """Of one AUC or, given differences of placements, of a difference. With one row per patient it is DeLong's."""
    centred, size = placed - placed[events].mean(), int(patients.max()) + 1
    sums, factors = [], []
    for rows in (events, ~events, events | ~events):
        clusters = int(np.count_nonzero(np.bincount(patients[rows])))
        factors.append(clusters / max(1, clusters - 1))
        sums.append(np.bincount(patients[rows], centred[rows], size) / rows.sum())
    cases, controls, _ = sums
    return float(factors[0] * cases @ cases + factors[1] * controls @ controls + 2 * factors[2] * cases @ controls)


def compare(sample: Sample, scores: Floats, other: Floats, events: Flags) -> Comparison:
    both = ~np.isnan(scores + other)
    sample, scores, other, events = sample[both], scores[both], other[both], events[both]
    if not sample.can_estimate(events):
        return Comparison(exams=len(scores))
    own, others = ranking_draws(sample, scores, events), ranking_draws(sample, other, events)
    gaps = placements(scores, events) - placements(other, events)
    gap, variance = float(gaps[events].mean()), auc_variance(gaps, events, sample.patients)
    z = gap / variance**0.5 if variance > 0 else 0 if gap == 0 else None
    freedom = degrees(sample.patients, events, ~events) if sample.has_repeats else np.inf
    return Comparison(
        exams=len(scores),
        auc=sample.estimate(own[0], events, ~events),
        other_auc=sample.estimate(others[0], events, ~events),
        auc_difference=sample.estimate(own[0] - others[0], events, ~events),
        pr_auc_difference=sample.estimate(own[1] - others[1], events, ~events),
        z=z,
        p=None if z is None else 2 * scipy.special.stdtr(freedom, -abs(z)),
    )
