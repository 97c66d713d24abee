"""Whether a model still performs as it did on its test patients. docs/verdict.md gives the reasoning."""

import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import scipy

from forewarn_models.statistics.delong import auc_variance, placements
from forewarn_models.statistics.estimate import MIN_EVENTS, Flags, Floats, Integers
from forewarn_schemas.documents import Strict
from forewarn_schemas.recipe import Margins

RECENT_WEEKS = 13
Z_HOLDING = 1.645  # one-sided 5%
# Wide enough for a look every week, at both criteria and both periods: see benchmarks/verdict.py.
Z_DEGRADED = 2.8
_MOST_EVENTS = 100_000
_FIGURES = ("auc", "observed_over_expected")


class Finding(StrEnum):
    HOLDING = "holding"
    DEGRADED = "degraded"
    TOO_EARLY = "too early to tell"


class Evidence(Strict):
    """What a set of exams says of both criteria. Errors are standard errors, by patient."""

    events: int  # patients with one
    auc: float
    logit_auc_error: float
    observed_over_expected: float
    log_ratio_error: float

    def auc_limit(self, z: float) -> float:
        bounded = min(max(self.auc, 1e-9), 1 - 1e-9)
        return float(scipy.special.expit(math.log(bounded / (1 - bounded)) + z * self.logit_auc_error))

    def with_events(self, events: int) -> "Evidence":
        """The same figures, as precise as they would be with so many events."""
        scale = math.sqrt(self.events / events)
        errors = {"logit_auc_error": self.logit_auc_error * scale, "log_ratio_error": self.log_ratio_error * scale}
        return self.model_copy(update={"events": events, **errors})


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


def auc_loss(now: Evidence, reference: Evidence, z: float) -> float:
    """The fall in AUC, or a limit of it `z` errors away, from the limits of both figures (Zou and Donner, 2008)."""
    reach = math.hypot(reference.auc_limit(z) - reference.auc, now.auc - now.auc_limit(-z))
    return reference.auc - now.auc + math.copysign(reach, z)


def calibration_loss(now: Evidence, reference: Evidence, z: float) -> float:
    """The log of the factor by which observed over expected lies outside the span from the reference's to 1."""
    ratio, before = math.log(now.observed_over_expected), math.log(reference.observed_over_expected)
    return max(ratio - max(before, 0), min(before, 0) - ratio) + z * math.hypot(
        now.log_ratio_error, reference.log_ratio_error
    )


def _criteria(now: Evidence, reference: Evidence, margins: Margins, z: float) -> dict[str, tuple[float, float]]:
    return {
        "auc": (auc_loss(now, reference, z), margins.auc),
        "calibration": (calibration_loss(now, reference, z), math.log(margins.observed_over_expected)),
    }


def beyond_margin(now: Evidence, reference: Evidence, margins: Margins, z: float = 0) -> list[str]:
    return [name for name, (loss, margin) in _criteria(now, reference, margins, z).items() if loss >= margin]


def failed(now: Evidence, reference: Evidence, margins: Margins) -> list[str]:
    """The criteria that are worse by more than the margin, and surely worse."""
    at_best = _criteria(now, reference, margins, -Z_DEGRADED)
    return [name for name in beyond_margin(now, reference, margins) if at_best[name][0] > 0]


def judge(periods: Sequence[Evidence], reference: Evidence, margins: Margins) -> Finding:
    if any(failed(period, reference, margins) for period in periods):
        return Finding.DEGRADED
    if not periods or beyond_margin(periods[0], reference, margins, Z_HOLDING):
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
