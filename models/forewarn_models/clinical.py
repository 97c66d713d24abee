"""The served clinical models: LightGBM members, perhaps with a logistic regression, or small networks."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from forewarn_models.fusion import Floats, expit
from forewarn_models.perceptron import Layers
from forewarn_schemas.documents import Strict
from forewarn_schemas.variables import DICTIONARY, Kind, names_of

if TYPE_CHECKING:
    from lightgbm import Booster

Features = Mapping[str, float]
_BACKGROUND = set(names_of(DICTIONARY, [Kind.AGE, Kind.CONDITION, Kind.DERIVED])) - {"news2"}


class Additive(Strict):
    """A logistic regression. Each feature's log-odds runs straight between knots, and stays level beyond them."""

    intercept: float
    knots: tuple[tuple[float, ...], ...]
    log_odds: tuple[tuple[float, ...], ...]

    def contributions(self, matrix: Floats) -> Floats:
        terms = [np.interp(*each) for each in zip(matrix.T, self.knots, self.log_odds, strict=True)]
        return np.stack([*terms, np.full(len(matrix), self.intercept)], axis=1)


class Clinical(Strict):
    members: int = 1
    perceptrons: bool = False
    conversions: dict[str, tuple[float, float]] = {}  # factor and offset, from a feature's unit to the model's
    fill: dict[str, float] = {}  # what stands in for a missing value; LightGBM gets the others as missing
    logistic: dict[str, Additive] = {}  # by target
    logistic_share: float = 0


def gbm_file(target: str, member: int, perceptron: bool = False) -> str:
    return f"gbm_{target}_{member}.{'npz' if perceptron else 'txt'}"


def feature_matrix(rows: Sequence[Features], names: Sequence[str]) -> Floats:
    matrix = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(matrix, dtype=np.float64).reshape(len(rows), len(names))


def nothing_measured(matrix: Floats, names: Sequence[str]) -> NDArray[np.bool_]:
    """What is known of nearly everyone without any measurement, such as age, does not count."""
    return np.asarray(np.isnan(matrix[:, [name not in _BACKGROUND for name in names]]).all(axis=1))


class ClinicalModels:
    """Members are averaged in log-odds, so that the features' contributions add up to the output exactly."""

    def __init__(self, folder: Path, spec: Clinical, names: Sequence[str], targets: Sequence[str]) -> None:
        self._folder, self._spec, self._names, self._targets = folder, spec, names, targets

    @cached_property
    def _boosters(self) -> dict[str, list[Booster]]:
        from lightgbm import Booster  # slow to import, and an image alone never needs it

        return {
            target: [Booster(model_file=self._folder / gbm_file(target, i)) for i in range(self._spec.members)]
            for target in self._targets
        }

    @cached_property
    def _perceptrons(self) -> dict[str, list[Layers]]:
        members = range(self._spec.members)
        return {t: [Layers.load(self._folder / gbm_file(t, i, True)) for i in members] for t in self._targets}

    def _log_odds(self, matrix: Floats, target: str, by_feature: bool) -> Floats:
        spec = self._spec
        if spec.perceptrons:
            return np.array(
                [m.contributions(matrix) if by_feature else m(matrix) for m in self._perceptrons[target]]
            ).mean(axis=0)
        factors, offsets = np.array([spec.conversions.get(name, (1, 0)) for name in self._names]).T
        inputs = np.where(np.isnan(matrix), [spec.fill.get(n, np.nan) for n in self._names], matrix * factors + offsets)
        options = {"pred_contrib" if by_feature else "raw_score": True, "num_threads": 1}
        members = [booster.predict(inputs, **options) for booster in self._boosters[target]]  # type: ignore[arg-type]
        odds = np.array(members).mean(axis=0)
        if spec.logistic:
            terms = spec.logistic[target].contributions(inputs)
            odds += spec.logistic_share * ((terms if by_feature else terms.sum(axis=1)) - odds)
        return np.asarray(odds)

    def predict(self, matrix: Floats) -> Floats:
        """A column per target, and NaN in the rows where nothing was measured."""
        result = np.full((len(matrix), len(self._targets)), np.nan)
        if (rows := ~nothing_measured(matrix, self._names)).any():
            result[rows] = expit(np.stack([self._log_odds(matrix[rows], t, False) for t in self._targets], axis=1))
        return result

    def contributions(self, matrix: Floats, target: str) -> Floats:
        """Each feature's SHAP value in the log-odds, followed by the base value."""
        return self._log_odds(matrix, target, True)
