"""`forewarn distill`: a student whose one trunk gives the risks, the curve and the saliency in one pass."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from forewarn.clock import Moment
from forewarn.progress import Progress, silent
from forewarn.store.ledger import Ledger
from forewarn.store.registry import find_model
from forewarn.store.tables import SPLITS
from forewarn.training.job import TrainSummary, draft_of, finish, gather
from forewarn.training.material import as_exams
from forewarn.training.pretraining import check_starts
from forewarn.training.workshop import check_libraries, check_new, workshop
from forewarn_models.bundle import Bundle
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.parts import IMAGENET, RANDOM
from forewarn_schemas.recipe import Recipe

_SIZE, _BACKBONE = 512, "resnet18.tv_in1k"


def student_recipe(teacher: Recipe, size: int | None, backbone: str | None, epochs: int | None) -> Recipe:
    if not teacher.gmic or teacher.preprocessing.framing != "crop":
        raise ConfigError("A teacher must have been trained here, on images.")
    if teacher.mlp or teacher.lungs or teacher.joint or teacher.forest:
        raise ConfigError("This model makes one pass already: a teacher is a GMIC ensemble.")
    from_scratch = teacher.gmic.start == RANDOM
    network = {
        "architecture": "plain",
        "size": size or min(_SIZE, teacher.gmic.size),
        "global_backbone": backbone or (teacher.gmic.global_backbone if from_scratch else _BACKBONE),
        "start": RANDOM if from_scratch else IMAGENET,
        "l1_weight": 0,
        "learning_rate": teacher.gmic.learning_rate if from_scratch else 3e-5,
        "head_learning_rate": None if from_scratch else 5e-4,
        "epochs": epochs or 2 * teacher.gmic.epochs,
    }
    changes = {
        "name": f"{teacher.name}-student",
        "method": "single",
        "search": {"configurations": 0},
        "augmentation": {"at_test": 1},
    }
    return teacher.changed(changes | {"gmic": network} | ({"drc": {"architecture": "shared"}} if teacher.drc else {}))


def _parts(ledger: Ledger, teacher: Bundle) -> pl.DataFrame:
    return ledger.scan(SPLITS).filter(model_version=teacher.version).select("patient_id", "part").collect()


def distill(
    settings: Settings,
    teacher: Path | str,
    out: Path | str,
    *,
    size: int | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    table: Path | str | None = None,
    as_of: Moment | None = None,
    progress: Progress = silent,
) -> TrainSummary:
    """Patients keep the parts that they had in the teacher's training. A student that falls short is not written."""
    target, ledger = check_new(out), Ledger(settings.store.path)
    check_libraries()
    model = find_model(ledger, teacher)
    check_starts(plan := student_recipe(model.manifest.recipe, size, backbone, epochs))
    with workshop(target) as work:
        material, parts = gather(settings, plan, table, as_of, work, progress), _parts(ledger, model)
        if parts.is_empty() and material.provenance["Source"] != model.manifest.provenance["Source"]:
            raise ConfigError(
                "This store has no record of whom the teacher was fitted on: use the one that it was trained with."
            )
        if tuple(material.features) != model.manifest.features or not material.recipe.gmic:
            raise ConfigError("The student needs the teacher's own variables and images.")
        known = dict(parts.rows())
        rows = material.rows.with_columns(
            part=pl.col("patient_id").replace_strict(known, default=pl.col("part"), return_dtype=pl.String)
        )
        material = replace(material, rows=rows, provenance=material.provenance | {"Teacher": model.version})
        from forewarn_models.training.student import fit_student

        exams = as_exams(rows, material.recipe, material.features)
        fitted = fit_student(
            folder := work / "bundle", draft_of(material, material.recipe, folder), exams, model, progress
        )
        return finish(settings, material, fitted, folder, target, from_table=table is not None)
