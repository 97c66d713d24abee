"""Whether a model still performs as it did on its test patients. docs/verdict.md gives the reasoning."""

import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import scipy

from forewarn_models.statistics.bootstrap import degrees
from forewarn_models.statistics.delong import auc_variance, placements
from forewarn_models.statistics.estimate import MIN_EVENTS, Flags, Floats, Integers
from forewarn_schemas.documents import Strict
from forewarn_schemas.recipe import Margins

RECENT_WEEKS = 13
# The quantiles of a loss, for the error of the audited figure and for that of the reference.
_AS_IT_IS = (0.5, 0.5)
_AT_WORST = (0.95, 0.95)
# The audited figure gets a fresh chance to mislead every week, and the reference only one: see benchmarks/verdict.py.
_AT_BEST = (0.0005, 0.02)
_MOST_EVENTS = 100_000
_FIGURES = ("auc", "observed_over_expected")


class Finding(StrEnum):
    HOLDING = "holding"
    DEGRADED = "degraded"
    TOO_EARLY = "too early to tell"


class Evidence(Strict):
    """What a set of exams says of both criteria. Errors are standard errors, by patient."""

    events: int  # patients with one
    degrees: float  # of freedom
    auc: float
    logit_auc_error: float
    observed_over_expected: float
    log_ratio_error: float

    def auc_limit(self, z: float) -> float:
        bounded = min(max(self.auc, 1e-9), 1 - 1e-9)
        return float(scipy.special.expit(math.log(bounded / (1 - bounded)) + z * self.logit_auc_error))

    def with_events(self, events: int) -> Evidence:
        """The same figures, as precise as they would be with so many events."""
        scale = math.sqrt(self.events / events)
        errors = {"logit_auc_error": self.logit_auc_error * scale, "log_ratio_error": self.log_ratio_error * scale}
        return self.model_copy(update={"events": events, "degrees": self.degrees / scale**2, **errors})


def evidence(patients: Integers, risks: Floats, events: Flags) -> Evidence | None:
    cases, controls = (int(np.count_nonzero(np.bincount(patients[rows]))) for rows in (events, ~events))
    if min(cases, controls) < MIN_EVENTS:
        return None
    placed = placements(risks, events)
    # A perfect ranking has no variance to measure, so it is taken to be as sure as one half-misplaced event allows.
    least = 0.5 / min(cases, controls)
    auc = float(placed[events].mean())
    perfect = auc in (0, 1)
    auc = min(max(auc, least), 1 - least) if perfect else auc
    error = least if perfect else math.sqrt(max(0, auc_variance(placed, events, patients)))
    influence = np.bincount(patients, events / events.sum() - risks / risks.sum())
    return Evidence(
        events=cases,
        degrees=degrees(patients, events, ~events),
        auc=auc,
        logit_auc_error=error / (auc * (1 - auc)),
        observed_over_expected=events.sum() / risks.sum(),
        log_ratio_error=math.sqrt(influence @ influence),
    )


def periods(patients: Integers, risks: Floats, events: Flags, weeks: Floats) -> list[Evidence]:
    """The evidence of all exams and then of the recent ones, where a new fault is not diluted. Too few give none."""
    if (whole := evidence(patients, risks, events)) is None:
        return []
    recent = weeks > weeks.max() - RECENT_WEEKS
    latest = None if recent.all() else evidence(patients[recent], risks[recent], events[recent])
    return [whole, latest] if latest else [whole]


def _losses(now: Evidence, reference: Evidence, chances: tuple[float, float]) -> dict[str, float]:
    """Each criterion's loss, or a limit of it that joins a limit of each figure (Zou and Donner, 2008).

    The loss of calibration is the log of the factor by which observed over expected lies outside the span from the
    reference's to 1: coming closer to 1 is no loss.
    """
    own, theirs = (float(scipy.special.stdtrit(e.degrees, c)) for e, c in zip((now, reference), chances, strict=True))
    ratio, before = math.log(now.observed_over_expected), math.log(reference.observed_over_expected)
    auc_reach = math.hypot(now.auc - now.auc_limit(-own), reference.auc_limit(theirs) - reference.auc)
    ratio_reach = math.hypot(own * now.log_ratio_error, theirs * reference.log_ratio_error)
    return {
        "auc": reference.auc - now.auc + math.copysign(auc_reach, own),
        "calibration": max(ratio - max(before, 0), min(before, 0) - ratio) + math.copysign(ratio_reach, own),
    }


def beyond_margin(
    now: Evidence, reference: Evidence, margins: Margins, chances: tuple[float, float] = _AS_IT_IS
) -> list[str]:
    allowed = {"auc": margins.auc, "calibration": math.log(margins.observed_over_expected)}
    return [name for name, loss in _losses(now, reference, chances).items() if loss >= allowed[name]]


def failed(now: Evidence, reference: Evidence, margins: Margins) -> list[str]:
    """The criteria that are worse by more than the margin, and surely worse."""
    return [name for name in beyond_margin(now, reference, margins) if _losses(now, reference, _AT_BEST)[name] > 0]


def judge(periods: Sequence[Evidence], reference: Evidence, margins: Margins) -> Finding:
    if any(failed(period, reference, margins) for period in periods):
        return Finding.DEGRADED
    if not periods or beyond_margin(periods[0], reference, margins, _AT_WORST):
        return Finding.TOO_EARLY
    return Finding.TOO_EARLY if beyond_margin(periods[-1], reference, margins) else Finding.HOLDING


def events_needed(periods: Sequence[Evidence], events: int, reference: Evidence, margins: Margins) -> int | None:
    """How many more patients with an event would settle it, if the figures stay put or else if the model is unchanged.

    None means that no number would, because the reference itself is too uncertain for the margins.
    """

    def as_they_stand(more: int) -> list[Evidence]:
        return [period.with_events(period.events + more) for period in periods]

    def unchanged(more: int) -> list[Evidence]:
        if not periods:
            return [reference.with_events(events + more)] if events + more >= MIN_EVENTS else []
        now, share = periods[0], more / (events + more)
        diluted = {name: getattr(now, name) * (1 - share) + getattr(reference, name) * share for name in _FIGURES}
        return [now.with_events(events + more).model_copy(update=diluted)]

    extras = np.unique(np.geomspace(1, _MOST_EVENTS, 400).astype(int)).tolist()
    futures = ((more, future(more)) for future in (as_they_stand, unchanged) for more in extras)
    return next((more for more, future in futures if judge(future, reference, margins) != Finding.TOO_EARLY), None)
