"""`forewarn recalibrate`: new fusion weights, calibration and thresholds for the same parts, from stored scores."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.audits.job import follow_model
from forewarn.audits.scores import CountedAs
from forewarn.clock import Clock, Moment, now
from forewarn.progress import Progress, silent
from forewarn.sources.warehouse import is_synthetic
from forewarn.store.exams import stored_exams
from forewarn.store.tables import SPLITS
from forewarn.tabular import matrix
from forewarn.training.job import TrainSummary
from forewarn.training.material import as_exams, has_labels, labels_of
from forewarn.training.sealing import record, reference_rows, seal
from forewarn.training.workshop import check_new
from forewarn_models.bundle import SYNTHETIC_NOTICE, building
from forewarn_models.ensemble import Ensemble, part_columns
from forewarn_models.training.held_out import conclude
from forewarn_models.training.split import check_events, deal
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.statuses import Part, Status


def recalibrate(
    settings: Settings,
    out: Path | str,
    *,
    days: int = 180,
    as_of: Moment | None = None,
    model_version: str | None = None,
    clock: Clock = now,
    progress: Progress = silent,
) -> TrainSummary:
    """From the last `days` of scores with mature labels, of patients that the model was not fitted on.

    Half of those patients calibrate, and the other half give the new version's test figures.
    """
    target = check_new(out)
    if not 0 < days <= 36_500:
        raise ConfigError("--days must be from 1 to 36,500.")
    progress("Matching outcomes", 0, 1)
    subject = follow_model(settings, as_of, model_version, None, clock)
    progress("Matching outcomes", 1, 1)
    ledger, parent = subject.ledger, subject.ledger.bundle(subject.version)
    recipe = parent.manifest.recipe
    recipe = recipe.model_copy(
        update={
            "population": settings.population_for(recipe.population),
            "split": recipe.split.model_copy(update={"folds": None}),
        }
    )
    columns = ("point_id", "counted_as", "is_first", pl.col("setting").cast(pl.String), "^label_.*$")
    scored = pl.concat(track.rows.select("patient_id", "occurred_at", *columns) for track in subject.followed.tracks)
    fitted = scored.filter(counted_as=CountedAs.FITTED.value).select("patient_id", part=pl.lit(Part.DEVELOPMENT.value))
    usable = scored.join(fitted, on="patient_id", how="anti").unique("point_id", keep="first", maintain_order=True)
    usable = usable.filter(has_labels(usable, recipe))
    usable = usable.filter(pl.col("occurred_at") > pl.col("occurred_at").max() - timedelta(days=days))

    stored = stored_exams(ledger, parent, None, subject.as_of).rename({"exam_id": "point_id"})
    rows = stored.join(usable.select(columns), on="point_id").drop_nulls("outputs").sort("occurred_at", "point_id")
    patients, labels = np.array(rows["patient_id"]), labels_of(rows, recipe.targets)
    parts = np.array(
        deal(patients, labels, {Part.TEST.value: 0.5, Part.CALIBRATION.value: 0.5}, recipe.seed), dtype=str
    )
    check_events(patients, parts, labels, recipe, [Part.CALIBRATION, Part.TEST])
    rows = rows.with_columns(part=pl.Series(parts))
    exams = as_exams(rows, recipe, parent.manifest.features)

    first, last = rows["occurred_at"][0], rows["occurred_at"][-1]
    source = f"Model {parent.version}, recalibrated on its scores from {first:%Y-%m} to {last:%Y-%m}."
    synthetic = parent.manifest.notice == SYNTHETIC_NOTICE or is_synthetic(settings)
    changes = {
        "recipe": recipe,
        "notice": SYNTHETIC_NOTICE if synthetic else None,
        "cohort": {Status.ELIGIBLE.value: len(rows)},
        "provenance": {"Parts from": parent.manifest.provenance["Source"]}
        | parent.manifest.provenance
        | {"Source": source},
    }
    images = {name: matrix(rows, "outputs", names) for name, names in part_columns(recipe).items()}
    clinical = Ensemble(parent.path, parent.manifest, 1).clinical.predict(exams.features)
    manifest, scores = conclude(parent.manifest.model_copy(update=changes), exams, images, clinical)
    if parent.manifest.fitted_period and manifest.fitted_period:
        ends = (*parent.manifest.fitted_period, *manifest.fitted_period)
        manifest = manifest.model_copy(update={"fitted_period": (min(ends), max(ends))})

    with building(target) as folder:
        parent.copy_parts(folder, ["gbm", "head", *recipe.networks])
        bundle = seal(folder, manifest)
        earlier = ledger.scan(SPLITS).filter(pl.col("part") != Part.TEST.value, model_version=parent.version).collect()
        split = pl.concat([each.select("patient_id", "part") for each in (earlier, fitted, rows)])
        used = reference_rows(rows, manifest, scores, [None if v is None else v.to_numpy() for v in rows["pooled"]])
        others = stored.filter(pl.col("status") != Status.SCORED.value, pl.col("occurred_at").is_between(first, last))
        record(ledger, bundle, split, pl.concat([used, others], how="diagonal_relaxed"))
    return TrainSummary.of(bundle, target)
