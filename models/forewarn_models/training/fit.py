"""Fit every part of the ensemble, and write the bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from forewarn_models.bundle import HeldOut, Manifest, PartSize, seal_bundle
from forewarn_models.ensemble import Ensemble, gbm_file, nothing_measured
from forewarn_models.fusion import Floats, Fusion
from forewarn_models.golden import write_golden
from forewarn_models.serving import ServedNetwork
from forewarn_models.training.calibration import fit_fusion, held_out
from forewarn_models.training.clinical import train_booster
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.gmic import Gmic, curve_loss, window_loss
from forewarn_models.training.loop import train_network
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part
from forewarn_schemas.variables import Variable, all_features

Progress = Callable[[str, int, int], None]
_PARITY_IMAGES = 4


@dataclass(frozen=True)
class Exams:
    """A row per exam. Labels have a column per target, and NaN where there is no mature label."""

    patients: NDArray[np.str_]
    parts: NDArray[np.str_]
    tensors: list[list[Path]]
    features: Floats
    labels: Floats
    curve_labels: Floats

    def rows(self, part: Part) -> NDArray[np.intp]:
        return np.flatnonzero(self.parts == part)


@dataclass(frozen=True)
class ClinicalRows:
    """Development patients only, at the times of their vital signs and exams."""

    features: Floats
    labels: Floats


def fit_bundle(
    folder: Path,
    recipe: Recipe,
    variables: Mapping[str, Variable],
    exams: Exams,
    clinical: ClinicalRows,
    notice: str | None,
    progress: Progress,
) -> None:
    threads, names = torch.get_num_threads(), all_features(variables)
    difference = _fit_networks(folder, recipe, exams, progress)
    boosters = []
    for target, labels in zip(recipe.targets, clinical.labels.T, strict=True):
        boosters.append(train_booster(clinical.features, labels, names, recipe.gbm, recipe.seed))
        boosters[-1].save_model(folder / gbm_file(target.name))
        progress("Training the clinical models", len(boosters), len(recipe.targets))

    # Fusion is fitted on what will be served, not on PyTorch's outputs.
    served = ServedNetwork(folder, "gmic", recipe.gmic, threads)
    rows, outputs = exams.rows(Part.CALIBRATION), list[Floats]()
    for row in rows:
        outputs.append(np.mean([served.read(np.load(t)).outputs for t in exams.tensors[row]], axis=0, dtype=np.float64))
        progress("Calibrating", len(outputs), len(rows))
    image, matrix = np.array(outputs), exams.features[rows]
    fusion: dict[str, Fusion] = {
        target.name: fit_fusion(
            image[:, i], np.asarray(boosters[i].predict(matrix)), nothing_measured(matrix, names), exams.labels[rows, i]
        )
        for i, target in enumerate(recipe.targets)
    }

    manifest = Manifest(
        recipe=recipe,
        notice=notice,
        features=tuple(names),
        units={name: variable.unit for name, variable in variables.items()},
        fusion=fusion,
        parts={p: PartSize(patients=len(set(exams.patients[exams.rows(p)])), exams=len(exams.rows(p))) for p in Part},
        onnx_difference=difference,
    )
    ensemble = Ensemble(folder, manifest, threads)
    write_golden(folder, ensemble)
    seal_bundle(folder, manifest.model_copy(update={"held_out": _test(ensemble, exams, progress)}))


def _fit_networks(folder: Path, recipe: Recipe, exams: Exams, progress: Progress) -> float:
    """Train and export both networks, and return the greatest difference between ONNX and PyTorch."""
    images = [(row, tensor) for row in exams.rows(Part.DEVELOPMENT) for tensor in exams.tensors[row]]
    rows, tensors = [row for row, _ in images], [tensor for _, tensor in images]
    unseen = [np.load(exams.tensors[row][0]) for row in exams.rows(Part.CALIBRATION)[:_PARITY_IMAGES]]
    tasks = {"gmic": (exams.labels, window_loss), "drc": (exams.curve_labels, curve_loss)}
    torch.manual_seed(recipe.seed)
    # Both are built first, so that a backbone that cannot be loaded shows at once.
    models = {n: Gmic(spec, tasks[n][0].shape[1], pretrained=spec.pretrained) for n, spec in recipe.networks.items()}
    differences = []
    for name, model in models.items():
        labels, loss = tasks[name]
        report = partial(progress, f"Training {name.upper()}")
        train_network(
            model, loss, tensors, labels[rows], recipe.augmentation, np.random.default_rng(recipe.seed), report
        )
        export_network(model, folder, name)
        differences.append(
            check_export(model, ServedNetwork(folder, name, model.spec, torch.get_num_threads()), unseen)
        )
    return max(differences)


def _test(ensemble: Ensemble, exams: Exams, progress: Progress) -> dict[str, HeldOut]:
    """Score the test patients by the path that scores live exams."""
    rows, scores = exams.rows(Part.TEST), list[dict[str, float]]()
    for row in rows:
        images = [ensemble.outputs(np.load(tensor)) for tensor in exams.tensors[row]]
        scores.append(ensemble.score(images, dict(zip(ensemble.manifest.features, exams.features[row], strict=True))))
        progress("Testing", len(scores), len(rows))
    return {
        target.name: held_out(
            {part: np.array([score[f"{part}_{target.name}"] for score in scores]) for part in ("risk", "gmic", "gbm")},
            exams.labels[rows, i],
        )
        for i, target in enumerate(ensemble.manifest.recipe.targets)
    }
