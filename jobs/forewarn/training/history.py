"""Training material from the warehouse's history."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

import polars as pl

from forewarn.archives.folder import Folder
from forewarn.archives.opening import open_archive
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import exam_points, is_first_of_stay, rescoring_rounds, vital_sign_points
from forewarn.cohort.table import bad_exam_rows, look_ahead
from forewarn.progress import Progress
from forewarn.sources.canonical import SUBGROUP
from forewarn.sources.snapshot import Snapshot, read_snapshot
from forewarn.sources.warehouse import is_synthetic
from forewarn.sources.zones import SEVERE_FROM, warehouse_scores
from forewarn.spark import Workspace, workspace
from forewarn.store.erasure import without_erased
from forewarn.store.ledger import Ledger
from forewarn.store.statuses import is_status
from forewarn.training.material import Material, clinical_rows, has_labels, prepare, with_lesson
from forewarn_models.bundle import SYNTHETIC_NOTICE
from forewarn_schemas.config import Settings
from forewarn_schemas.parts import Rescoring
from forewarn_schemas.population import FirstExam, LookAhead, Population
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part, Status
from forewarn_schemas.variables import all_features

_ELIGIBLE = is_status(Status.ELIGIBLE)


@dataclass(frozen=True)
class _History:
    space: Workspace
    snapshot: Snapshot
    settings: Settings
    recipe: Recipe

    def _decided(self, points: pl.DataFrame, population: Population) -> pl.DataFrame:
        """One person stays in one part, under whichever ids their exams were taken."""
        cohort, recipe = Cohort(self.space, self.snapshot, self.settings, population), self.recipe
        rows = cohort.evaluate(points, recipe, (*recipe.targets, *recipe.curve_targets))
        return rows.with_columns(self.snapshot.people.person(pl.col("patient_id")))

    @property
    def _wider(self) -> Population:
        own = self.recipe.population
        return own.model_copy(update={"rules": (self.recipe.training_population or own).rules})

    def exams(self) -> pl.DataFrame:
        """`extra` marks the exams of patients who are in the training population only."""
        points, population = exam_points(self.snapshot.selected), self.recipe.population
        rows = look_ahead(self._decided(points, population), self.snapshot, population).with_columns(extra=False)
        if self._wider != population:
            more = self._decided(points, self._wider).filter(_ELIGIBLE).with_columns(extra=True)
            more = more.join(rows.filter(_ELIGIBLE), on="patient_id", how="anti")
            rows = pl.concat([rows.join(more, on="point_id", how="anti"), more])
        return rows

    def with_sites(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Where tables share the column, the one nearest to the exam wins."""
        tables, sites = self.snapshot.tables, [pl.lit(None, pl.String)]
        exams = self.snapshot.selected.rename({"exam_id": "point_id"})
        for key, table in (
            ("point_id", exams),
            ("encounter_id", tables["encounters"]),
            ("patient_id", tables["patients"]),
        ):
            if f"{SUBGROUP}site" in table:
                stated = table.select(key, f"{SUBGROUP}site").drop_nulls().unique(key, keep="last")
                sites.append(pl.col(key).replace_strict(*stated, default=None, return_dtype=pl.String))
        return rows.with_columns(site=pl.coalesce(sites))

    def with_rescorings(self, exams: pl.DataFrame, spec: Rescoring) -> pl.DataFrame:
        """Each has its exam's images and part."""
        inherited = exams.select("^(tensors|halved|pixels|headers|part|lesson)$", source="point_id")
        rounds, found = rescoring_rounds(exams, spec, self.snapshot.as_of), [exams.with_columns(source="point_id")]
        for extra, population in ((False, self.recipe.population), (True, self._wider)):
            if len(own := rounds.join(exams.filter(extra=extra), left_on="source", right_on="point_id", how="semi")):
                rows = self._decided(exam_points(own), population).filter(_ELIGIBLE)
                rows = rows.join(own.select("source", point_id="exam_id"), on="point_id").join(inherited, on="source")
                found.append(rows.filter(has_labels(rows, self.recipe)).with_columns(is_first=False))
        return self._before_test(pl.concat(found, how="diagonal_relaxed"), exams).sort("occurred_at", "point_id")

    def _before_test(self, rows: pl.DataFrame, exams: pl.DataFrame) -> pl.DataFrame:
        if self.recipe.split.by != "time":
            return rows
        tested = pl.col("part") == Part.TEST.value
        early = pl.col("occurred_at") < exams.filter(tested)["occurred_at"].min()
        return rows.filter(early | tested if "part" in rows else early)

    def at_vital_signs(self, exams: pl.DataFrame) -> pl.DataFrame:
        """Of the development patients."""
        fitted, population = exams.filter(part=Part.DEVELOPMENT.value), self.recipe.population
        observations = self._before_test(
            self.snapshot.tables["observations"].join(fitted, on="patient_id", how="semi"), exams
        )
        rules = tuple(rule for rule in population.rules if not isinstance(rule, FirstExam | LookAhead))
        cohort = Cohort(self.space, self.snapshot, self.settings, population.model_copy(update={"rules": rules}))
        return cohort.evaluate(vital_sign_points(observations), self.recipe, self.recipe.targets).filter(_ELIGIBLE)


def _severe(settings: Settings, rows: pl.DataFrame) -> pl.Series | None:
    if (scores := warehouse_scores(settings)) is None:
        return None
    return rows["point_id"].replace_strict(scores["exam_id"], scores["zones"], default=None) >= SEVERE_FROM


def from_warehouse(settings: Settings, recipe: Recipe, as_of: datetime, work: Path, progress: Progress) -> Material:
    recipe = recipe.model_copy(update={"population": settings.population_for(recipe.population)})
    variables = recipe.used_variables(settings.dictionary)
    snapshot = read_snapshot(
        settings,
        as_of,
        partial(without_erased, ledger=Ledger(settings.store.path)),
        recipe.triggers(settings.dictionary),
    )

    with workspace(settings.spark, snapshot.rows) as space:
        progress("Applying the cohort rules", 0, 1)
        decided = (history := _History(space, snapshot, settings, recipe)).exams()
        progress("Applying the cohort rules", 1, 1)
        images = snapshot.selected.select("images", "owners", point_id="exam_id")
        exams = decided.filter(_ELIGIBLE).join(images, on="point_id").sort("occurred_at", "point_id")
        exams = history.with_sites(exams).with_columns(is_first=is_first_of_stay())
        eligible, learnt = with_lesson(exams, recipe, lambda: _severe(settings, exams))
        archive = open_archive(settings) if recipe.networks else Folder(work)
        rows, unused, scope = prepare(eligible, recipe, archive, work, settings.spark, progress)
        if recipe.rescoring:
            rows = history.with_rescorings(rows, recipe.rescoring)
        clinical = rows.filter(part=Part.DEVELOPMENT.value)
        if not (recipe.split.folds or recipe.mlp or recipe.rescoring):
            at_vitals = history.at_vital_signs(rows)
            clinical = pl.concat([at_vitals, clinical.select(at_vitals.columns)])

    others = [decided.filter(~_ELIGIBLE), bad_exam_rows(snapshot), unused]
    return Material(
        recipe=recipe,
        features=all_features(variables),
        units={name: variable.unit for name, variable in variables.items()},
        rows=rows,
        unused=pl.concat(others, how="diagonal_relaxed"),
        clinical=clinical_rows(clinical, recipe, all_features(variables)),
        scope=scope,
        provenance={"Source": f"The warehouse as of {as_of:%Y-%m-%dT%H:%M:%SZ}."} | learnt,
        notice=SYNTHETIC_NOTICE if is_synthetic(settings) else None,
        set_aside=snapshot.set_aside,
    )
