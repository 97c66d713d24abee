"""How well scores rank events above the rest: AUC, PR AUC and their curves."""

import numpy as np

from forewarn_models.statistics.bootstrap import Sample, Sums
from forewarn_models.statistics.estimate import Curve, Estimate, Flags, Floats, Integers
from forewarn_schemas.documents import Strict

_DRAWN_LEVELS = 500
_CURVE_POINTS = 101


class Ranking(Strict):
    exams: int
    auc: Estimate = Estimate()
    pr_auc: Estimate = Estimate()  # average precision


def _measures(sums: Sums) -> Sums:
    """AUC and average precision, from the weight of events and of others in each cell, highest scores first."""
    hits, others = np.split(sums, 2)
    true, false = hits.cumsum(axis=0), others.cumsum(axis=0)
    auc = 1 - np.einsum("kd,kd->d", hits, false - others / 2) / (true[-1] * false[-1])
    return np.stack([auc, np.einsum("kd,kd->d", hits, true / np.maximum(true + false, 1e-30)) / true[-1]])


def ranking_draws(sample: Sample, scores: Floats, events: Flags, weights: Floats | None = None) -> Floats:
    """AUC, then average precision. Only the events' scores are thresholds, so the rows between two share a cell.

    With very many events, the draws use fewer thresholds, which stay in the cache, and are centred on the exact figure.
    """
    order = np.argsort(-scores)
    falling, is_event = -scores[order], events[order]
    values = np.ones(len(scores)) if weights is None else weights[order]

    def cells(levels: Floats) -> tuple[Integers, int]:
        count = 2 * len(levels) + 1
        return (2 * count_below(levels, falling)).astype(np.intp) + count * ~is_event, 2 * count

    levels = np.unique(falling[is_event])
    exact, count = cells(levels)
    figures = _measures(np.bincount(exact, values, count).astype(np.float64)[:, None])
    # Closer together at the top, where precision changes fastest.
    picks = np.rint(np.linspace(0, 1, _DRAWN_LEVELS) ** 2 * (len(levels) - 1)).astype(np.intp)
    drawn, count = cells(np.unique(levels[picks])) if len(levels) > _DRAWN_LEVELS else (exact, count)
    draws = sample.statistic(order, drawn, values, count, _measures)
    return np.asarray(np.clip(draws - draws[:, :1] + figures, 0, 1))


def ranking(sample: Sample, scores: Floats, events: Flags) -> Ranking:
    """Over the rows that have a score."""
    known = ~np.isnan(scores)
    sample, scores, events = sample[known], scores[known], events[known]
    if not sample.can_estimate(events):
        return Ranking(exams=len(scores))
    auc, pr_auc = ranking_draws(sample, scores, events)
    return Ranking(
        exams=len(scores), auc=sample.estimate(auc, events, ~events), pr_auc=sample.estimate(pr_auc, events, ~events)
    )


def flagged_by_threshold(scores: Floats, events: Flags) -> tuple[Floats, Integers, Integers]:
    """Each distinct score, falling, with the events and the others that score at least that."""
    levels, level = np.unique(-scores, return_inverse=True)
    true, false = (np.bincount(level[rows], minlength=len(levels)).cumsum() for rows in (events, ~events))
    return -levels, true, false


def auc_and_precision(scores: Floats, events: Flags) -> tuple[float, float]:
    """AUC and average precision, with no interval."""
    _, true, false = flagged_by_threshold(scores, events)
    auc, precision = _measures(np.concatenate([np.diff(true, prepend=0), np.diff(false, prepend=0)])[:, None] * 1.0)
    return auc.item(), precision.item()


def curves(scores: Floats, events: Flags) -> tuple[Curve, Curve]:
    """The ROC and precision-recall curves, thinned to points spaced evenly along them."""
    _, true, false = flagged_by_threshold(scores, events)
    recall, fall_out = true / true[-1], false / false[-1]
    kept = np.unique(np.searchsorted(recall + fall_out, np.linspace(0, 2, _CURVE_POINTS)))
    roc = Curve.of(np.append(0, fall_out[kept]), np.append(0, recall[kept]))
    return roc, Curve.of(recall[kept], (true / (true + false))[kept])


def count_below(ordered: Floats | Integers, values: Floats | Integers) -> Floats:
    """How many of `ordered` lie below each value, with a tie counting half."""
    return np.asarray((np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2)
