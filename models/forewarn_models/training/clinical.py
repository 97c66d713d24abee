"""The gradient-boosted clinical model of one target."""

from collections.abc import Sequence

import lightgbm
import numpy as np

from forewarn_models.fusion import Floats
from forewarn_schemas.recipe import Boosting

_HIDDEN_SHARE = 0.3


def train_booster(matrix: Floats, labels: Floats, names: Sequence[str], spec: Boosting, seed: int) -> lightgbm.Booster:
    """Fit on the rows with a label.

    LightGBM reads a missing value as zero if that input was never missing in training, and an SpO2 of zero is an
    emergency. So every row is given again with some variables hidden, and each split learns where missing belongs.
    """
    known = ~np.isnan(labels)
    matrix, labels = matrix[known], labels[known]
    variables = [name.removesuffix("_min").removesuffix("_max") for name in names]
    _, variable_of = np.unique(variables, return_inverse=True)
    hidden = np.random.default_rng(seed).random((len(matrix), variable_of.max() + 1)) < _HIDDEN_SHARE
    dataset = lightgbm.Dataset(
        np.concatenate([matrix, np.where(hidden[:, variable_of], np.nan, matrix)]),
        np.tile(labels, 2),
        weight=np.repeat([1, 0.25], len(labels)),
        feature_name=list(names),
    )
    parameters = {
        "objective": "binary",
        "learning_rate": spec.learning_rate,
        "num_leaves": spec.leaves,
        # A patient gives many similar rows, so leaves must be large not to single one out.
        "min_data_in_leaf": int(np.clip(len(labels) // 50, 20, 500)),
        "feature_fraction": 0.5,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    return lightgbm.train(parameters, dataset, spec.trees)
