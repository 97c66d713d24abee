"""Measures of time to an event. `times` run to the event where there was one, and to the end of follow-up otherwise."""

import numpy as np
import scipy

from forewarn_models.statistics.bootstrap import Sample, ratio
from forewarn_models.statistics.estimate import Estimate, Flags, Floats, Integers
from forewarn_models.statistics.ranking import count_below, ranking_draws
from forewarn_schemas.documents import Strict


class LogRank(Strict):
    chi_squared: float
    degrees: int
    p: float


def _order(times: Floats, events: Flags) -> Integers:
    """Ranks of the times, in which an event comes before a censoring at the same time."""
    ends = np.unique(times[events])
    return np.asarray(2 * np.searchsorted(ends, times, "right") - events)


def concordance(sample: Sample, scores: Floats, times: Floats, events: Flags) -> Estimate:
    """Harrell's C: of the pairs whose order in time is known, the share in which the earlier has the higher score.

    The draws are first-order: they weight each row's own counts of pairs, and do not count the pairs again.
    """
    order, (levels, ranks) = _order(times, events), np.unique(scores, return_inverse=True)
    by_score, concordant = np.argsort(ranks), np.zeros(len(scores))
    last = order == order.max()
    order[last] = 1 << int(order.max()).bit_length()  # most rows are followed to the end; this counts them just once
    # Each pair is met once, at the highest bit in which its two ranks differ.
    for bit in range(int(order.max()).bit_length()):
        is_later = (order >> bit & 1 == 1)[by_score]
        earlier, later = by_score[events[by_score] & ~is_later], by_score[is_later]
        earlier, later = (rows[np.argsort(order[rows] >> bit + 1, kind="stable")] for rows in (earlier, later))
        first, second = ((order[rows] >> bit + 1) * len(levels) for rows in (earlier, later))
        keys, later_keys = first + ranks[earlier], second + ranks[later]
        concordant[earlier] += count_below(later_keys, keys) - np.searchsorted(later_keys, first)
        concordant[later] += np.searchsorted(keys, second + len(levels)) - count_below(keys, later_keys)
    after = len(order) - np.searchsorted(np.sort(order), order, "right")
    comparable = events * after + np.searchsorted(np.sort(order[events]), order)
    right, known = sample.totals(concordant, comparable.astype(np.float64))
    return sample.estimate(np.clip(ratio(right - right[0] / 2, known - known[0] / 2), 0, 1), events)


def kaplan_meier(times: Floats, events: Flags, at: Floats) -> Floats:
    """The chance of being free of the event after each time in `at`."""
    ends, counts = np.unique(times[events], return_counts=True)
    at_risk = len(times) - np.searchsorted(np.sort(times), ends)
    return np.asarray(np.append(1, np.cumprod(1 - counts / at_risk))[np.searchsorted(ends, at, "right")])


def time_dependent_auc(sample: Sample, scores: Floats, times: Floats, events: Flags, at: float) -> Estimate:
    """Uno's: events by `at` against those followed free of one until then, weighted for loss to follow-up."""
    cases = events & (times <= at)
    known = cases | (times >= at)
    if not sample[known].can_estimate(cases[known]):
        return Estimate()
    order = _order(times, events).astype(np.float64)
    weights = np.ones(len(times))
    weights[cases] = 1 / kaplan_meier(order, ~events, order[cases])
    return sample.estimate(
        ranking_draws(sample[known], scores[known], cases[known], weights[known])[0], cases, known & ~cases
    )


def log_rank(sample: Sample, groups: Integers, times: Floats, events: Flags) -> LogRank | None:
    """The usual test if each patient has one row, and otherwise its robust form (Lin and Wei, 1989), by patient."""
    members = np.array([groups == group for group in np.unique(groups)[1:]])
    if not len(members) or not events.any():
        return None
    ends, deaths = np.unique(times[events], return_counts=True)
    at_risk, *within = (
        rows.sum() - np.searchsorted(np.sort(times[rows]), ends) for rows in (events | ~events, *members)
    )
    shares = np.array(within) / at_risk
    excess = members[:, events].sum(axis=1) - shares @ deaths
    if not sample.has_repeats:
        spread = shares * deaths * (at_risk - deaths) / np.maximum(at_risk - 1, 1)
        variance = np.diag(spread.sum(axis=1)) - spread @ shares.T
    else:
        passed, hazard = np.searchsorted(ends, times, "right"), deaths / at_risk
        exposure, expected = np.append(0, hazard.cumsum()), np.pad((shares * hazard).cumsum(axis=1), [(0, 0), (1, 0)])
        residuals = events * (members - shares[:, passed - 1]) - (members * exposure[passed] - expected[:, passed])
        by_patient = np.array([np.bincount(sample.patients, row) for row in residuals])
        variance = by_patient @ by_patient.T
    statistic = float(excess @ np.linalg.pinv(variance) @ excess)
    return LogRank(chi_squared=statistic, degrees=len(members), p=scipy.special.chdtrc(len(members), statistic))
