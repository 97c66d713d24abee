"""Blend weights and calibration, fitted on the calibration patients."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from forewarn_models.fusion import Calibration, Floats, Fusion, blend, logit
from forewarn_models.statistics.estimate import Curve
from forewarn_models.statistics.ranking import auc_and_precision

# Neither part gets zero: an exam with no measurements has only its image to go on. Ties go to the most even blend.
WEIGHTS = sorted(np.arange(5, 96) / 100, key=lambda weight: abs(weight - 0.5))


def fit_calibration(scores: Floats, labels: Floats) -> Calibration:
    """Platt's method, with his softened labels so that a small, separable sample gives no risk of 0 or 1.

    The slope cannot be negative: calibration may flatten a model's ranking but never reverse it.
    """
    events, others = labels.sum(), (1 - labels).sum()
    soft = np.where(labels == 1, (events + 1) / (events + 2), 1 / (others + 2))
    odds = logit(scores)
    centre, spread = odds.mean(), max(float(odds.std()), 1e-6)
    design = np.stack([(odds - centre) / spread, np.ones_like(odds)], axis=1)

    def entropy(coefficients: Floats) -> tuple[float, Floats]:
        fitted = design @ coefficients
        return np.sum(np.logaddexp(0, fitted) - soft * fitted), design.T @ (expit(fitted) - soft)

    slope, intercept = minimize(entropy, np.zeros(2), jac=True, bounds=[(0, None), (None, None)]).x
    return Calibration(slope=slope / spread, intercept=intercept - slope * centre / spread)


def merit(predictions: Floats, labels: Floats) -> float:
    """The mean of AUC and PR AUC, over the columns that hold both outcomes. NaN labels are left out."""
    columns = ((scores[~np.isnan(y)], y[~np.isnan(y)] == 1) for scores, y in zip(predictions.T, labels.T, strict=True))
    figures = [auc_and_precision(scores, events) for scores, events in columns if 0 < events.sum() < len(events)]
    return float(np.mean(figures)) if figures else 0


def fit_fusion(
    image: Floats | None, clinical: Floats, labels: Floats, joint: Floats | None = None
) -> tuple[Fusion, Curve]:
    """The weight of the greatest merit, and the merit of every weight. `clinical` is NaN where nothing was measured."""
    weights, image = ([0.0], np.zeros(len(labels))) if image is None else (WEIGHTS, image)
    known = ~np.isnan(labels)
    image, clinical, labels = image[known], clinical[known], labels[known]
    imputed = np.isnan(clinical)
    joint = None if imputed.all() else joint
    mean = float(labels.mean() if imputed.all() else clinical[~imputed].mean())
    clinical = np.where(imputed, mean, clinical)
    merits = {w: merit(blend(w, image, clinical)[:, None], labels[:, None]) for w in sorted({0, *weights, 1})}
    weight = float(max(weights, key=merits.__getitem__))
    fusion = Fusion(
        image_weight=weight,
        imputed_clinical=mean,
        calibration=fit_calibration(blend(weight, image, clinical), labels),
        imputed_calibration=fit_calibration(blend(weight, image, mean), labels),
        clinical_calibration=fit_calibration(clinical, labels),
        joint_calibration=None if joint is None else fit_calibration(joint[known][~imputed], labels[~imputed]),
    )
    return fusion, Curve.of(*np.array(list(merits.items())).T)
