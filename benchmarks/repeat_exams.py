"""Synthetic scores with repeat exams, for the simulations and the statistical tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from forewarn_models.statistics.estimate import Flags, Floats, Integers

HORIZON = 96.0
_EXAMS_PER_PATIENT = 2


@dataclass(frozen=True)
class Exams:
    patients: Integers  # in order of arrival
    risks: Floats
    other: Floats  # a second score, just as good
    events: Flags
    hours: Floats


def repeat_exams(rng: np.random.Generator, count: int, blur: float = 0, shift: float = 0) -> Exams:
    """A patient's exams share one outcome and most of their score, which is the worst case for treating them as apart.

    The risks are calibrated, with an AUC of 0.76 and an event rate of 0.22. `blur` is the share of their variance that
    is replaced by noise, and `shift` is added to the true log-odds.
    """
    patients = np.repeat(np.arange(count), rng.geometric(1 / _EXAMS_PER_PATIENT, count))[:count]
    shown, also_shown, noise = (
        rng.standard_normal((3, count))[:, patients] * 0.95 + rng.standard_normal((3, count)) * 0.31
    )
    truth = (shown + also_shown) / 2**0.5
    luck = rng.random(count)[patients]
    chance = expit(-2.05 + shift + 2 * truth)
    events = luck < chance
    hours = np.where(events, np.ceil(HORIZON * luck / chance), HORIZON)
    blurred = (1 - blur) ** 0.5 * shown + blur**0.5 * noise
    return Exams(patients, expit(-1.553 + 1.097 * blurred), expit(-1.553 + 1.097 * also_shown), events, hours)
