"""Fitting a small network for one target."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from forewarn_models.fusion import Floats
from forewarn_models.perceptron import Layers
from forewarn_models.statistics.estimate import Flags
from forewarn_models.training.exams import ClinicalRows
from forewarn_models.training.inputs import KNOT_SCORES, imputed, median, normal_scores
from forewarn_models.training.split import deal
from forewarn_schemas.parts import Perceptron

_FOLDS, _ITERATIONS, _COPIES = 5, 60, 2
_MOST_ROWS = 50_000
_IMAGE_WEIGHT = 4  # however many inputs the image gives, together they may weigh as much as so many variables


def standardised(variables: Floats, rng: np.random.Generator) -> Floats:
    columns = zip(imputed(variables, rng).T, variables.T, strict=True)
    return np.column_stack([np.interp(filled, *normal_scores(column)) for filled, column in columns])


def fit_layers(rows: ClinicalRows, image: Floats, spec: Perceptron, seed: int) -> Layers:
    """On the variables and then `image`, which may have no columns. Each patient weighs the same."""
    rng = np.random.default_rng(seed)
    known = np.flatnonzero(~np.isnan(rows.labels[:, 0]))
    known = np.sort(rng.permutation(known)[:_MOST_ROWS])
    patients, variables, labels, image = rows.patients[known], rows.features[known], rows.labels[known], image[known]
    centre, spread = image.mean(axis=0), image.std(axis=0)
    # One scale for all, so that a feature which these images barely stir is not magnified.
    scale = np.sqrt(_IMAGE_WEIGHT / max((spread**2).sum(), 1e-12))
    copies = _COPIES if np.isnan(variables).mean() > 0.02 else 1
    design = np.vstack([np.hstack([standardised(variables, rng), (image - centre) * scale]) for _ in range(copies)])
    _, patient, counts = np.unique(patients, return_inverse=True, return_counts=True)
    events, weights = np.tile(labels[:, 0], copies), np.tile(1 / counts[patient] / copies, copies)

    def fitted(ridge: float, some: Flags) -> MLPClassifier:
        network = MLPClassifier(
            spec.hidden, "relu", solver="lbfgs", alpha=ridge, max_iter=_ITERATIONS, random_state=seed
        )
        return network.fit(design[some], events[some], sample_weight=weights[some])

    def loss(ridge: float) -> float:
        risks = np.empty(len(events))
        for fold in np.unique(folds):
            risks[folds == fold] = fitted(ridge, folds != fold).predict_proba(design[folds == fold])[:, 1]
        return float(-weights @ np.log(np.where(events == 1, risks, 1 - risks) + 1e-12))

    folds = np.tile(deal(patients, labels, dict.fromkeys(range(_FOLDS), 1 / _FOLDS), seed), copies)
    can_choose = len(spec.ridge) > 1 and min(len(set(folds[events == value])) for value in (0, 1)) > 1
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        network = fitted(min(spec.ridge, key=loss) if can_choose else spec.ridge[0], folds >= 0)

    layers = [np.vstack(each) for each in zip(network.coefs_, network.intercepts_, strict=True)]
    of_image = layers[0][variables.shape[1] : -1]
    of_image *= scale
    layers[0][-1] -= centre @ of_image
    shapes = [
        [np.pad(part, (0, len(KNOT_SCORES) - len(part)), "edge") for part in normal_scores(c)] for c in variables.T
    ]
    knots, scores = np.array(shapes).transpose(1, 0, 2)
    return Layers(np.array([median(column) for column in variables.T]), knots, scores, layers)
