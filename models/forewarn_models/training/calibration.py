"""Blend weights and calibration, fitted on the calibration patients."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from forewarn_models.fusion import Calibration, Floats, Fusion, blend, logit

# Neither part gets zero: an exam with no measurements has only its image to go on. Ties go to the most even blend.
_WEIGHTS = sorted(np.arange(5, 96) / 100, key=lambda weight: abs(weight - 0.5))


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


def fit_fusion(image: Floats | None, clinical: Floats, imputed: NDArray[np.bool_], labels: Floats) -> Fusion:
    """The weight that maximises the mean of AUC and PR AUC, and the paper's mean imputation."""
    weights, image = ([0.0], np.zeros(len(labels))) if image is None else (_WEIGHTS, image)
    known = ~np.isnan(labels)
    image, clinical, imputed, labels = image[known], clinical[known], imputed[known], labels[known]
    mean = float(labels.mean() if imputed.all() else clinical[~imputed].mean())
    clinical = np.where(imputed, mean, clinical)

    def merit(weight: float) -> float:
        blended = blend(weight, image, clinical)
        return float(roc_auc_score(labels, blended) + average_precision_score(labels, blended))

    weight = float(max(weights, key=merit))
    return Fusion(
        image_weight=weight,
        imputed_clinical=mean,
        calibration=fit_calibration(blend(weight, image, clinical), labels),
        imputed_calibration=fit_calibration(blend(weight, image, mean), labels),
    )
