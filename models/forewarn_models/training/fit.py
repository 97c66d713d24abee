"""Fit every part of the ensemble into a folder."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import Manifest
from forewarn_models.ensemble import Ensemble
from forewarn_models.fusion import Floats
from forewarn_models.statistics.estimate import Integers
from forewarn_models.training.clinical import ClinicalTrainer
from forewarn_models.training.exams import ClinicalRows, Exams
from forewarn_models.training.heads import beeswarm, fit_heads
from forewarn_models.training.held_out import Scores, conclude
from forewarn_models.training.readings import Gatekeeper
from forewarn_models.training.split import deal
from forewarn_schemas.statuses import Part

Progress = Callable[[str, int, int], None]
_EXPLAINED_ROWS = 2000


@dataclass(frozen=True)
class Fitted:
    """`scores` and `pooled` have a row per exam, and mean nothing for the development part."""

    manifest: Manifest
    scores: Scores
    pooled: Sequence[NDArray[np.float32] | None]


def _fingerprint(draft: Manifest, exams: Exams, clinical: ClinicalRows) -> str:
    """Of all that the parts are fitted on, so that an interrupted run resumes only the same work."""
    recipe, rows = draft.recipe, exams[exams.rows(Part.DEVELOPMENT)]
    content = hashlib.sha256(recipe.model_dump_json(exclude={"search": {"configurations"}}).encode())
    content.update(repr([bool(recipe.search.configurations), rows.patients.tolist()]).encode())
    content.update(repr([path.name for path in rows.images("gmic")[0]]).encode())
    for array in (rows.labels, rows.curve_labels, rows.image_labels, clinical.features, clinical.labels):
        content.update(np.nan_to_num(array, nan=-1e300).tobytes())
    return content.hexdigest()[:16]


def fit_parts(
    folder: Path, work: Path, draft: Manifest, exams: Exams, clinical: ClinicalRows, progress: Progress
) -> Fitted:
    """`draft` has the recipe, features and scope. `clinical` holds development patients only."""
    recipe, work = draft.recipe, work / _fingerprint(draft, exams, clinical)
    members, search, differences = {}, {}, [0.0]
    seen = exams
    if recipe.lungs:
        from forewarn_models.training.lungs import fit_lungs

        seen, how, difference = fit_lungs(recipe.lungs, recipe.seed, exams, folder, work, progress)
        draft = draft.model_copy(update={"provenance": draft.provenance | {"Lung masks": how}})
        differences.append(difference)
    for name in recipe.networks:
        from forewarn_models.training.networks import fit_network  # PyTorch takes long to load

        members[name], search[name], difference = fit_network(name, recipe, seen, folder, work, progress)
        differences.append(difference)

    trainer, report = (
        ClinicalTrainer(recipe, draft.features, clinical),
        partial(progress, "Training the clinical models"),
    )
    folds = unseen = None
    if count := recipe.split.folds:
        folds = np.array(deal(exams.patients, exams.labels, dict.fromkeys(range(count), 1 / count), recipe.seed))
        spec, unseen = trainer.cross_fit(folds, folder, work / "gbm", report)
    else:
        spec, search["gbm"] = trainer.select(folder, work / "gbm", report)
    manifest = draft.model_copy(
        update={
            "members": members,
            "clinical": spec,
            "onnx_difference": max(differences),
            "search": {part: trials for part, trials in search.items() if trials},
        }
    )

    if recipe.joint or recipe.forest:
        manifest = fit_heads(folder, manifest, exams, progress)
    return served(folder, manifest, exams, progress, unseen, folds)


def served(
    folder: Path,
    draft: Manifest,
    exams: Exams,
    progress: Progress,
    unseen: Floats | None = None,
    folds: Integers | None = None,
) -> Fitted:
    """Fusion is fitted on what will be served, not on PyTorch's outputs. `unseen` are cross-fitted clinical outputs."""
    recipe, ensemble = draft.recipe, Ensemble(folder, draft, 1)
    outputs = ensemble.clinical.predict(exams.features) if unseen is None else unseen
    manifest, readings = (
        Gatekeeper(folder, draft, exams, outputs, progress).served() if recipe.networks else (draft, {})
    )
    images = {name: found.outputs for name, found in readings.items()}
    manifest, scores = conclude(manifest, exams, ensemble.heads(images, exams.features), outputs, folds)
    if recipe.joint:
        manifest = manifest.model_copy(update={"beeswarm": beeswarm(ensemble, images["gmic"], exams)})
    pooled = readings["gmic"].pooled if readings else [None] * len(outputs)

    described = exams.features[exams.parts != Part.TEST]
    explained = described[:: len(described) // (_EXPLAINED_ROWS // (10 if recipe.mlp else 1)) + 1]
    importance = {
        t.name: np.abs(ensemble.clinical.contributions(explained, t.name)[:, :-1]).mean(axis=0) for t in recipe.targets
    }
    found = {
        "measured": dict(zip(draft.features, (~np.isnan(described)).mean(axis=0).round(3).tolist(), strict=True)),
        "importance": {
            t: dict(zip(draft.features, each.round(5).tolist(), strict=True)) for t, each in importance.items()
        },
    }
    return Fitted(manifest.model_copy(update=found), scores, pooled)
