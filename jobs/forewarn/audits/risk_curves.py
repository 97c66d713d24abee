"""How well scores foretell when an event comes."""

from collections.abc import Mapping

import numpy as np

from forewarn.audits.cases import Cases
from forewarn.audits.figures import CurveTime, RiskGroup, Survival
from forewarn_models.statistics.calibration import deciles
from forewarn_models.statistics.estimate import Curve, Estimate
from forewarn_models.statistics.survival import concordance, kaplan_meier, log_rank, time_dependent_auc

_THIRDS = ("lowest third", "middle third", "highest third")
_STEPS = 97


def survival(cases: Cases, score_at: Mapping[float, str], is_curve: bool) -> Survival:
    """`score_at` names the score to judge at each time. With `is_curve`, that is the risk by then."""
    if not cases.estimable:
        return Survival(**dict(cases.counts), c_index=Estimate(), times={}, groups={}, log_rank=None)
    hours = cases.numbers("hours")
    third = np.searchsorted(np.quantile(cases.risks, [1 / 3, 2 / 3]), cases.risks)
    groups = {}
    for number in np.unique(third):
        members = cases[third == number]
        grid = np.linspace(0, hours[third == number].max(), _STEPS)
        free = kaplan_meier(members.numbers("hours"), members.events, grid)
        groups[_THIRDS[number]] = RiskGroup(**dict(members.counts), free_of_event=Curve.of(grid, free))
    return Survival(
        **dict(cases.counts),
        c_index=concordance(cases.sample, cases.risks, hours, cases.events),
        # A score that came after a time had nothing to say of it.
        times={f"{at:g}": _at(cases[cases.numbers("delay") < at], name, at, is_curve) for at, name in score_at.items()},
        groups=groups,
        log_rank=log_rank(cases.sample, third, hours, cases.events),
    )


def _at(cases: Cases, name: str, at: float, is_curve: bool) -> CurveTime:
    if not cases.estimable:
        return CurveTime(paper_concordance=Estimate(), auc=Estimate(), reliability=())
    scores, hours, events = cases.numbers(name), cases.numbers("hours"), cases.events
    by_then = events & (hours <= at)
    known = by_then | (hours >= at)
    reliable = is_curve and cases.sample[known].can_estimate(by_then[known])
    return CurveTime(
        paper_concordance=concordance(cases.sample[events], scores[events], hours[events], events[events]),
        auc=time_dependent_auc(cases.sample, scores, hours, events, at),
        reliability=deciles(cases.sample[known], scores[known], by_then[known]) if reliable else (),
    )
