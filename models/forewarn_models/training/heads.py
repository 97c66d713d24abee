"""Fitting the joint network and the survival forests, on what the served image network gives."""

from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from forewarn_models.bundle import Manifest
from forewarn_models.ensemble import Ensemble
from forewarn_models.fusion import Floats, blend
from forewarn_models.heads import FORESTS, Heads, joint_file
from forewarn_models.perceptron import shapley
from forewarn_models.statistics.estimate import Curve
from forewarn_models.training.calibration import WEIGHTS, merit
from forewarn_models.training.exams import ClinicalRows, Exams
from forewarn_models.training.forest import grow_forest
from forewarn_models.training.perceptron import fit_layers
from forewarn_models.training.readings import Progress, Readings
from forewarn_schemas.statuses import Part

RADIOGRAPH = "radiograph"
_DOTS, _USUAL = 200, 32


def fit_heads(folder: Path, manifest: Manifest, exams: Exams, progress: Progress) -> Manifest:
    recipe, fitted = manifest.recipe, exams[exams.rows(Part.DEVELOPMENT)]
    width = len(Ensemble(folder, manifest, 1).read(np.load(fitted.tensors[0][0]), "gmic").outputs) - len(recipe.targets)
    manifest = manifest.model_copy(update={"image_features": width if recipe.reads_features else 0})
    heads, image = Heads(folder, manifest), Readings.of(folder, manifest, "gmic", fitted.tensors, progress).outputs
    for number, target in enumerate(recipe.targets):
        if recipe.joint:
            rows = ClinicalRows(fitted.patients, fitted.features, fitted.labels[:, [number]])
            fit_layers(rows, heads.joint_inputs(image), recipe.joint, recipe.seed).save(
                folder / joint_file(target.name)
            )
            progress("Training the joint networks", number + 1, len(recipe.targets))
    if not recipe.forest:
        return manifest
    for name, inputs in zip(FORESTS, (heads.last_features(image), fitted.features), strict=True):
        grow_forest(inputs, fitted.curve_labels, recipe.forest, recipe.seed).save(folder / name)
    unseen = exams[exams.rows(Part.CALIBRATION)]
    image = Readings.of(folder, manifest, "gmic", unseen.tensors, progress).outputs
    curves = heads.forests[0](heads.last_features(image)), heads.forests[1](unseen.features)
    weight = max(WEIGHTS, key=lambda weight: merit(blend(weight, *curves), unseen.curve_labels))
    return manifest.model_copy(update={"forest_weight": float(weight)})


def beeswarm(ensemble: Ensemble, image: Floats, exams: Exams) -> dict[str, Curve]:
    """For the main target on calibration exams, weightiest first. The radiograph is one variable, and so is each lab.

    Each variable's dots are sorted by themselves, so that no exam can be put together from them.
    """
    recipe, heads = ensemble.manifest.recipe, ensemble.heads
    rows = np.random.default_rng(0).permutation(exams.rows(Part.CALIBRATION))[:_DOTS]
    inputs = np.hstack([exams.features[rows], heads.joint_inputs(image[rows])])
    owners = [name.removesuffix("_min").removesuffix("_max") for name in ensemble.manifest.features]
    names = [*dict.fromkeys(owners), RADIOGRAPH]
    groups = [names.index(owner) for owner in owners] + [len(names) - 1] * (inputs.shape[1] - len(owners))
    values = shapley(heads.joint[recipe.main_target.name], inputs, inputs[:_USUAL], groups)
    shown = np.column_stack([exams.features[rows], image[rows, recipe.targets.index(recipe.main_target)]])
    dots = {}
    for number in np.argsort(-np.abs(values[:, :-1]).mean(axis=0)):
        ranks = rankdata(column := shown[:, groups.index(number)], nan_policy="omit") / max(
            1, (~np.isnan(column)).sum()
        )
        order = np.argsort(values[:, number])
        dots[names[number]] = Curve.of(np.nan_to_num(ranks, nan=0.5).round(1)[order], values[order, number].round(3))
    return dots
