"""Training material from the warehouse's history."""

from datetime import datetime
from pathlib import Path

import polars as pl

from forewarn.archives.folder import Folder
from forewarn.archives.opening import open_archive
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import exam_points, is_first_of_stay, vital_sign_points
from forewarn.cohort.table import bad_exam_rows, look_ahead
from forewarn.progress import Progress
from forewarn.sources.snapshot import read_snapshot
from forewarn.sources.warehouse import is_synthetic
from forewarn.spark import workspace
from forewarn.store.statuses import is_status
from forewarn.training.material import Material, clinical_rows, prepare
from forewarn_models.bundle import SYNTHETIC_NOTICE
from forewarn_schemas.config import Settings
from forewarn_schemas.population import FirstExam, LookAhead
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part, Status
from forewarn_schemas.variables import all_features


def from_warehouse(settings: Settings, recipe: Recipe, as_of: datetime, work: Path, progress: Progress) -> Material:
    population = settings.population_for(recipe.population)
    recipe = recipe.model_copy(update={"population": population})
    variables = recipe.used_variables(settings.dictionary)
    snapshot = read_snapshot(settings, as_of, triggers=recipe.triggers(settings.dictionary))

    with workspace(settings.spark, snapshot.rows) as space:
        progress("Applying the cohort rules", 0, 1)
        cohort, targets = Cohort(space, snapshot, settings, population), (*recipe.targets, *recipe.curve_targets)
        decided = look_ahead(
            cohort.evaluate(exam_points(snapshot.selected), recipe.windows, targets), snapshot, population
        )
        progress("Applying the cohort rules", 1, 1)
        images = snapshot.selected.select("images", "owners", point_id="exam_id")
        eligible = (
            decided.filter(is_status(Status.ELIGIBLE)).join(images, on="point_id").sort("occurred_at", "point_id")
        )
        # One person stays in one part, under whichever ids their exams were taken.
        eligible = eligible.with_columns(snapshot.people.person(pl.col("patient_id")))
        eligible = eligible.with_columns(is_first=is_first_of_stay())
        archive = open_archive(settings) if recipe.networks else Folder(work)
        rows, unused, scope = prepare(eligible, recipe, archive, work, settings.spark, progress)

        clinical = rows.filter(part=Part.DEVELOPMENT.value)
        if not recipe.split.folds:
            observations = snapshot.tables["observations"].join(clinical, on="patient_id", how="semi")
            if recipe.split.by == "time":
                test_starts = rows.filter(part=Part.TEST.value)["occurred_at"].min()
                observations = observations.filter(pl.col("occurred_at") < test_starts)
            rules = tuple(rule for rule in population.rules if not isinstance(rule, FirstExam | LookAhead))
            any_time = Cohort(space, snapshot, settings, population.model_copy(update={"rules": rules}))
            at_vitals = any_time.evaluate(vital_sign_points(observations), recipe.windows, recipe.targets)
            clinical = pl.concat([at_vitals.filter(is_status(Status.ELIGIBLE)), clinical.select(at_vitals.columns)])

    others = [decided.filter(~is_status(Status.ELIGIBLE)), bad_exam_rows(snapshot), unused]
    return Material(
        recipe=recipe,
        features=all_features(variables),
        units={name: variable.unit for name, variable in variables.items()},
        rows=rows,
        unused=pl.concat(others, how="diagonal_relaxed"),
        clinical=clinical_rows(clinical, recipe, all_features(variables)),
        scope=scope,
        provenance={"Source": f"The warehouse as of {as_of:%Y-%m-%dT%H:%M:%SZ}."},
        notice=SYNTHETIC_NOTICE if is_synthetic(settings) else None,
        set_aside=snapshot.set_aside,
    )
