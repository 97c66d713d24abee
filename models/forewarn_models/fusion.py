"""From the parts' outputs to calibrated risks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from forewarn_schemas.documents import Strict
from forewarn_schemas.population import Target

Floats = NDArray[np.float64]


def logit(probability: Floats) -> Floats:
    bounded = np.clip(probability, 1e-6, 1 - 1e-6)
    return np.log(bounded / (1 - bounded))


def expit(log_odds: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -log_odds))


class Calibration(Strict):
    """Platt scaling on the log-odds."""

    slope: float
    intercept: float

    def __call__(self, probability: Floats) -> Floats:
        return expit(self.slope * logit(probability) + self.intercept)


class Fusion(Strict):
    """One target's blend (the paper's equation 1) and its calibration."""

    image_weight: float
    imputed_clinical: float  # stands in for the clinical model where nothing was measured
    calibration: Calibration
    # With a constant in it, the blend varies less, so the calibration above would understate every difference.
    imputed_calibration: Calibration
    clinical_calibration: Calibration  # for a flat table's rows that have no image
    joint_calibration: Calibration | None = None

    def risk(self, image: Floats, clinical: Floats, imputed: NDArray[np.bool_], joint: Floats | None = None) -> Floats:
        """`image` is NaN where there is none. A `joint` network's output takes the blend's place."""
        clinical = np.where(imputed, self.imputed_clinical, clinical)
        blended = blend(self.image_weight, np.nan_to_num(image), clinical)
        both = (
            self.joint_calibration(joint) if self.joint_calibration and joint is not None else self.calibration(blended)
        )
        both = np.where(imputed, self.imputed_calibration(blended), both)
        return np.where(np.isnan(image), self.clinical_calibration(clinical), both)


def blend(image_weight: float, image: Floats, clinical: Floats | float) -> Floats:
    return image_weight * image + (1 - image_weight) * clinical


def never_falling(risks: Floats, targets: Sequence[Target]) -> Floats:
    """Raise each column of `risks` to the greatest risk of the same events over a shorter horizon."""
    columns = []
    for target in targets:
        within = [
            other == target
            or (
                other.hours < target.hours
                and not target.until
                and (other.events, other.unless) == (target.events, target.unless)
            )
            for other in targets
        ]
        columns.append(risks[:, within].max(axis=1))
    return np.stack(columns, axis=1)


def risk_curve(hazards: Floats) -> Floats:
    """The chance of an event by the end of each interval (the paper's equation 6)."""
    return 1 - np.cumprod(1 - hazards, axis=-1)
