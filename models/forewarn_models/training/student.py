"""Distillation: a plain network learns the outputs that a teacher's members and views average to."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from forewarn_models.bundle import Bundle, Gate, Manifest
from forewarn_models.ensemble import Ensemble, fuse
from forewarn_models.training.exams import Exams
from forewarn_models.training.fit import Fitted, Progress, served
from forewarn_models.training.gate import auc_drops
from forewarn_models.training.gmic import window_loss
from forewarn_models.training.networks import export_member, seeded_training
from forewarn_models.training.readings import Readings
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.statuses import Part

AUC_MARGIN = 0.01


def fit_student(folder: Path, draft: Manifest, exams: Exams, teacher: Bundle, progress: Progress) -> Fitted:
    """The clinical models are the teacher's own. The two are compared on the calibration patients."""
    recipe, theirs = draft.recipe, teacher.manifest
    tensors, _ = exams[exams.rows(Part.DEVELOPMENT)].images("gmic")
    read = partial(Readings.of, teacher.path, theirs, progress=progress)
    lessons = np.hstack([read(name, [[path] for path in tensors]).outputs for name in theirs.recipe.networks])
    count = len(recipe.targets)
    free = np.clip(1 - np.pad(lessons[:, count:], [(0, 0), (1, 0)]), 1e-6, 1)
    lessons[:, count:] = np.clip(1 - free[:, 1:] / free[:, :-1], 0, 1)  # the curve's hazards
    lessons = lessons[:, : count + len(recipe.curve_targets)]

    model = seeded_training(
        recipe.networks["gmic"], window_loss, tensors, lessons, recipe, 0, partial(progress, "Training the student")
    )
    difference = export_member(model, "gmic", 0, recipe, exams, folder)
    teacher.copy_parts(folder, ["gbm"])
    parts = {"members": {"gmic": 1}, "clinical": theirs.clinical, "onnx_difference": difference}
    fitted = served(folder, draft.model_copy(update=parts), exams, progress)

    rows = exams.rows(Part.CALIBRATION)
    unseen = exams[rows]
    images = {name: read(name, unseen.tensors).outputs for name in theirs.recipe.networks}
    before = fuse(theirs, images, Ensemble(teacher.path, theirs, 1).clinical.predict(unseen.features))
    teachers, own = (
        np.stack([scores[f"risk_{t.name}"][some] for t in recipe.targets], axis=1)
        for scores, some in ((before, slice(None)), (fitted.scores, rows))
    )
    drop = max(auc_drops(teachers, own, unseen.labels), default=None)
    if drop is None or drop > AUC_MARGIN:
        found = (
            "There are too few events to compare the student with its teacher"
            if drop is None
            else f"The student's AUC is {drop:.3f} below its teacher's"
        )
        raise TrainingError(f"{found}, and it must be within {AUC_MARGIN}. Try more data, --epochs or --size.")
    held = Gate(passed=True, why=f"Its AUC is within {AUC_MARGIN} of its teacher's.", exams=len(rows), auc_drop=drop)
    return replace(
        fitted, manifest=fitted.manifest.model_copy(update={"gates": {"student": held} | fitted.manifest.gates})
    )
