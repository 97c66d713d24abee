"""Fitting the clinical models."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import lightgbm
import numpy as np
from sklearn.linear_model import LogisticRegression

from forewarn_models.bundle import Trial
from forewarn_models.clinical import Additive, Clinical, ClinicalModels, gbm_file
from forewarn_models.fusion import Floats
from forewarn_models.statistics.estimate import Integers
from forewarn_models.training.calibration import merit
from forewarn_models.training.exams import ClinicalRows
from forewarn_models.training.inputs import IMPUTATIONS, imputed, median, normal_scores
from forewarn_models.training.perceptron import fit_layers
from forewarn_models.training.search import select
from forewarn_schemas.parts import Boosting, Perceptron
from forewarn_schemas.recipe import Recipe

_HIDDEN_SHARE = 0.3
_RIDGE = 33  # a prior of about 0.17 in log-odds per standard deviation
_SPEC = "clinical.json"


def _with_hidden(matrix: Floats, names: Sequence[str], rng: np.random.Generator) -> tuple[list[Floats], list[float]]:
    """LightGBM reads a missing value as zero if that input was never missing in training, and an SpO2 of zero is an
    emergency. So every row is given again with some variables hidden, and each split learns where missing belongs.
    """
    variables = [name.removesuffix("_min").removesuffix("_max") for name in names]
    _, variable_of = np.unique(variables, return_inverse=True)
    hidden = rng.random((len(matrix), variable_of.max() + 1)) < _HIDDEN_SHARE
    return [matrix, np.where(hidden[:, variable_of], np.nan, matrix)], [1, 0.25]


def train_booster(matrix: Floats, labels: Floats, names: Sequence[str], spec: Boosting, seed: int) -> lightgbm.Booster:
    known, rng = ~np.isnan(labels), np.random.default_rng(seed)
    matrix, labels = matrix[known], labels[known]
    if spec.missing == "learn":
        copies, weights = _with_hidden(matrix, names, rng)
    else:
        copies, weights = [imputed(matrix, rng) for _ in range(IMPUTATIONS)], [1 / IMPUTATIONS] * IMPUTATIONS
    dataset = lightgbm.Dataset(
        np.concatenate(copies),
        np.tile(labels, len(copies)),
        weight=np.repeat(weights, len(labels)),
        feature_name=[*names],
    )
    parameters = {
        "objective": "binary",
        "learning_rate": spec.learning_rate,
        "num_leaves": spec.leaves,
        # A patient gives many similar rows, so leaves must be large not to single one out.
        "min_data_in_leaf": int(np.clip(len(labels) // 50, 20, 500)) * (len(copies) if spec.missing == "impute" else 1),
        "feature_fraction": 0.5,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1 if len(labels) < 20_000 else 0,
        "verbosity": -1,
    }
    return lightgbm.train(parameters, dataset, spec.trees)


def _logistic(matrix: Floats, labels: Floats, shapes: Sequence[tuple[Floats, Floats]], seed: int) -> Additive:
    known, rng = ~np.isnan(labels), np.random.default_rng(seed)
    rows = np.concatenate([imputed(matrix[known], rng) for _ in range(IMPUTATIONS)])
    design = np.stack([np.interp(column, *shape) for column, shape in zip(rows.T, shapes, strict=True)], axis=1)
    fit = LogisticRegression(alpha=_RIDGE * IMPUTATIONS).fit(design, np.tile(labels[known], IMPUTATIONS))
    return Additive(
        intercept=fit.intercept_.item(),
        knots=tuple(tuple(knots) for knots, _ in shapes),
        log_odds=tuple(tuple(slope * scores) for slope, (_, scores) in zip(fit.coef_[0], shapes, strict=True)),
    )


class ClinicalTrainer:
    """Medians and knots come from all of `rows` and from no label, so that members share them."""

    def __init__(self, recipe: Recipe, names: Sequence[str], rows: ClinicalRows) -> None:
        self._recipe, self._names, self._rows = recipe, names, rows
        self._targets = [target.name for target in recipe.targets]
        self._fill, self._shapes = {}, []
        if isinstance(recipe.clinical, Boosting) and recipe.clinical.missing == "impute":
            for name, column in zip(names, rows.features.T, strict=True):
                self._fill[name] = median(column)
                self._shapes.append(normal_scores(column))

    def member(self, spec: Boosting | Perceptron, fitted: Integers, home: Path, run: int) -> ClinicalModels:
        matrix, seed, logistic = self._rows.features[fitted], self._recipe.seed + run, {}
        for target, labels in zip(self._targets, self._rows.labels[fitted].T, strict=True):
            if isinstance(spec, Perceptron):
                rows = ClinicalRows(self._rows.patients[fitted], matrix, labels[:, None])
                fit_layers(rows, matrix[:, :0], spec, seed).save(home / gbm_file(target, 0, True))
                continue
            train_booster(matrix, labels, self._names, spec, seed).save_model(home / gbm_file(target, 0))
            if spec.logistic_share:
                logistic[target] = _logistic(matrix, labels, self._shapes, seed)
        share = spec.logistic_share if isinstance(spec, Boosting) else 0
        own = Clinical(
            perceptrons=isinstance(spec, Perceptron), fill=self._fill, logistic=logistic, logistic_share=share
        )
        (home / _SPEC).write_text(own.model_dump_json())
        return ClinicalModels(home, own, self._names, self._targets)

    def gather(self, members: Sequence[Path], folder: Path) -> Clinical:
        for number, home in enumerate(members):
            for target in self._targets:
                shutil.copyfile(
                    *(place / gbm_file(target, n, bool(self._recipe.mlp)) for place, n in ((home, 0), (folder, number)))
                )
        specs, logistic = [Clinical.model_validate_json((home / _SPEC).read_bytes()) for home in members], {}
        for target, first in specs[0].logistic.items():
            fits = [spec.logistic[target] for spec in specs]
            terms = tuple(tuple(np.mean(each, axis=0)) for each in zip(*(fit.log_odds for fit in fits), strict=True))
            intercept = float(np.mean([fit.intercept for fit in fits]))
            logistic[target] = Additive(intercept=intercept, knots=first.knots, log_odds=terms)
        return specs[0].model_copy(update={"members": len(members), "logistic": logistic})

    def select(
        self, folder: Path, work: Path, report: Callable[[int, int], None]
    ) -> tuple[Clinical, tuple[Trial, ...]]:
        search = self._recipe.search

        def attempt(
            spec: Boosting | Perceptron, fitted: Integers, held: Integers, home: Path, run: int
        ) -> float | None:
            predictions = self.member(spec, fitted, home, run).predict(self._rows.features[held])
            report(run + 1, search.configurations * search.splits or 1)
            measured = ~np.isnan(predictions[:, 0])
            return merit(predictions[measured], self._rows.labels[held][measured])

        members, trials = select(self._recipe.clinical, self._recipe, self._rows, work, attempt)
        return self.gather(members, folder), trials

    def cross_fit(
        self, folds: Integers, folder: Path, work: Path, report: Callable[[int, int], None]
    ) -> tuple[Clinical, Floats]:
        """A member per fold, and each row's prediction by the member that never saw it."""
        unseen, homes = np.empty(self._rows.labels.shape), [work / str(fold) for fold in range(folds.max() + 1)]
        for fold, home in enumerate(homes):
            home.mkdir(parents=True, exist_ok=True)
            models = self.member(self._recipe.clinical, np.flatnonzero(folds != fold), home, fold)
            unseen[folds == fold] = models.predict(self._rows.features[folds == fold])
            report(fold + 1, len(homes))
        return self.gather(homes, folder), unseen
