"""Fit every part of the ensemble, and write the bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import torch

from forewarn_models.bundle import Manifest, PartSize, seal_bundle
from forewarn_models.ensemble import Ensemble, ImageOutputs, gbm_file, nothing_measured
from forewarn_models.fusion import Floats
from forewarn_models.golden import write_golden
from forewarn_models.serving import ServedNetwork
from forewarn_models.training.calibration import fit_fusion
from forewarn_models.training.clinical import train_booster
from forewarn_models.training.exams import Exams
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.gmic import Gmic, curve_loss, window_loss
from forewarn_models.training.held_out import with_held_out_figures
from forewarn_models.training.loop import train_network
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part
from forewarn_schemas.variables import Variable, all_features

Progress = Callable[[str, int, int], None]
_PARITY_IMAGES = 4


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
    served = {name: ServedNetwork(folder, name, spec, threads) for name, spec in recipe.networks.items()}
    images: dict[int, list[ImageOutputs]] = {}
    for row in (held := np.flatnonzero(exams.parts != Part.DEVELOPMENT).tolist()):
        tensors = [np.load(path) for path in exams.tensors[row]]
        images[row] = [{name: network.read(tensor).outputs for name, network in served.items()} for tensor in tensors]
        progress("Scoring the held-out patients", len(images), len(held))
    rows = exams.rows(Part.CALIBRATION)
    matrix = exams.features[rows]
    fusion = {
        target.name: fit_fusion(
            np.array([np.mean([float(image["gmic"][i]) for image in images[row]]) for row in rows]) if served else None,
            np.asarray(boosters[i].predict(matrix)),
            nothing_measured(matrix, names),
            exams.labels[rows, i],
        )
        for i, target in enumerate(recipe.targets)
    }

    months = exams.times[exams.parts != Part.TEST].astype("datetime64[M]")
    manifest = Manifest(
        recipe=recipe,
        notice=notice,
        features=tuple(names),
        units={name: variable.unit for name, variable in variables.items()},
        fusion=fusion,
        parts={p: PartSize(patients=len(set(exams.patients[exams.rows(p)])), exams=len(exams.rows(p))) for p in Part},
        fitted_period=(months.min().item(), (months.max() + 1).item() - timedelta(days=1)),
        onnx_difference=difference,
    )
    ensemble = Ensemble(folder, manifest, threads)
    write_golden(folder, ensemble)
    scores = {row: ensemble.score(images[row], dict(zip(names, exams.features[row], strict=True))) for row in images}
    seal_bundle(folder, with_held_out_figures(manifest, exams, scores))


def _fit_networks(folder: Path, recipe: Recipe, exams: Exams, progress: Progress) -> float:
    """Train and export the networks, and return the greatest difference between ONNX and PyTorch."""
    images = [(row, tensor) for row in exams.rows(Part.DEVELOPMENT) for tensor in exams.tensors[row]]
    rows, tensors = [row for row, _ in images], [tensor for _, tensor in images]
    unseen = [np.load(path) for row in exams.rows(Part.CALIBRATION)[:_PARITY_IMAGES] for path in exams.tensors[row]]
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
    return max(differences, default=0)
