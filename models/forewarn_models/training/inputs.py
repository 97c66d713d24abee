"""Filling and scaling the variables for training."""

import numpy as np
from scipy.special import ndtr

from forewarn_models.fusion import Floats

IMPUTATIONS = 3
KNOT_SCORES = np.linspace(-2.25, 2.25, 10)


def median(column: Floats) -> float:
    """Rounded, so that it is no patient's own value."""
    return 0.0 if np.isnan(column).all() else float(f"{np.nanmedian(column):.4g}")


def imputed(matrix: Floats, rng: np.random.Generator) -> Floats:
    """Gaps get other rows' values at random. A tree could recognise any constant, and so learn from what is missing."""
    filled = np.nan_to_num(matrix)
    for column, gaps in zip(filled.T, np.isnan(matrix).T, strict=True):
        if not gaps.all():
            column[gaps] = rng.choice(column[~gaps], gaps.sum())
    return filled


def normal_scores(column: Floats) -> tuple[Floats, Floats]:
    """Knots at a feature's quantiles, each with its normal score, so that no outlier has leverage."""
    values = column[~np.isnan(column)] if not np.isnan(column).all() else np.zeros(1)
    if len(levels := np.unique(values)) <= 3:
        return levels, (levels - values.mean()) / max(values.std(), 0.3)
    quantiles = [float(f"{value:.4g}") for value in np.quantile(values, ndtr(KNOT_SCORES))]
    knots, place = np.unique(quantiles, return_inverse=True)
    return knots, np.bincount(place, KNOT_SCORES) / np.bincount(place)
