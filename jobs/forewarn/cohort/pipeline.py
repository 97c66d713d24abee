"""Decisions, features and labels for a set of prediction points."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from forewarn.cohort.decisions import decide
from forewarn.cohort.derived import with_derived
from forewarn.cohort.features import features
from forewarn.cohort.knowledge import attach, corrected, known, with_replacement
from forewarn.cohort.labels import Maturity, discharge, outcomes
from forewarn.cohort.points import exam_points, with_age
from forewarn.sources.history import History
from forewarn.spark import Workspace, collect
from forewarn_schemas.config import Settings
from forewarn_schemas.population import FeatureWindows, FirstExam, Population, PositiveTest, Target
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Status

_ENCOUNTER = ("started_at", "encounter_id", "ended_at", "setting", "disposition")
_EVENT = ("occurred_at", "occurred_until", "kind")


class Cohort:
    def __init__(self, space: Workspace, history: History, settings: Settings, population: Population) -> None:
        self._space, self._history, self._settings, self._population = space, history, settings, population

    def _table(self, rows: pl.DataFrame, *columns: str) -> DataFrame:
        return self._space.table(rows.select("patient_id", *columns, "available_at", "known_at")).repartition(
            "patient_id"
        )

    @cached_property
    def _encounters(self) -> DataFrame:
        rows = self._table(self._history.tables["encounters"], *_ENCOUNTER)
        return with_replacement(rows, ["encounter_id"], ["ended_at", "started_at", "setting", "disposition"])

    @cached_property
    def _events(self) -> DataFrame:
        return corrected(self._table(self._history.tables["events"], *_EVENT, "cancelled"), _EVENT)

    def _observations(self, rows: pl.DataFrame) -> DataFrame:
        table = self._table(rows, "variable", "value", "occurred_at", "cancelled")
        return corrected(table, ["variable", "occurred_at"], ["value"])

    def _decisions(self, points: pl.DataFrame) -> DataFrame:
        tables, rules = self._history.tables, self._population.rules
        tested = [rule.variable for rule in rules if isinstance(rule, PositiveTest)]
        tests = self._observations(tables["observations"].filter(pl.col("variable").is_in(tested)))
        # Only one rule compares a point with the patient's other exams.
        others = tables["exams"] if any(isinstance(rule, FirstExam) for rule in rules) else tables["exams"].clear()
        exams = exam_points(others).with_columns(
            known_at="considered_at", replaced_at=pl.lit(None, others.schema["known_at"])
        )

        frame = self._space.table(with_age(points, tables["patients"], self._settings.timezone))
        frame = attach(frame, "encounters", self._encounters, _ENCOUNTER)
        frame = attach(frame, "events", self._events, _EVENT)
        frame = attach(frame, "tests", tests.filter(F.col("value") == 1), ["occurred_at", "variable"])
        frame = attach(frame, "exams", self._space.table(exams), ["occurred_at", "point_id"])
        return decide(frame, self._population, self._history.as_of)

    def _followed_up(self, points: DataFrame, targets: Sequence[Target]) -> DataFrame:
        """With the array `outcomes`."""
        frame = attach(attach(points, "events", self._events, _EVENT), "encounters", self._encounters, _ENCOUNTER)
        undated = self._space.table(self._history.undated_events.group_by("patient_id").agg(undated="kind"))
        as_of = F.lit(self._history.as_of)
        frame = frame.join(F.broadcast(undated), "patient_id", "left").withColumns(
            {history: known(history, as_of) for history in ("events", "encounters")}
        )
        by_stay = any(target.until for target in targets)
        frame = frame.withColumn(
            "discharged_at", discharge(self._population) if by_stay else F.lit(None).cast("timestamp")
        )
        maturity = Maturity(self._history.events_complete_through, self._settings.source.reporting_lag_hours)
        return frame.withColumn("outcomes", outcomes(targets, self._population, maturity))

    def outcomes(self, points: pl.DataFrame, targets: Sequence[Target]) -> pl.LazyFrame:
        """For points that were decided earlier, and in their order, a column of `labels.outcome` per target."""
        decided = points.select("patient_id", "occurred_at", "as_of", "stay_id", "stay_started_at").with_row_index()
        frame = self._followed_up(self._space.table(decided.with_columns(pl.col("index").cast(pl.Int32))), targets)
        found = frame.select("index", *(F.col("outcomes")[i].alias(f"outcome_{t.name}") for i, t in enumerate(targets)))
        # Java cannot compile a method as long as whole-stage generation makes of this.
        self._space.spark.conf.set("spark.sql.codegen.wholeStage", False)
        return self._space.scan(found).sort("index").drop("index")

    def evaluate(self, points: pl.DataFrame, recipe: Recipe, targets: Sequence[Target] = ()) -> pl.DataFrame:
        """A row per point: its decision, its `features` as a map if it is eligible, and a label per target."""
        with self._evaluated(points, recipe.windows, targets) as frame:
            return self.with_derived(collect(frame).sort("point_id"), points, recipe)

    def with_derived(self, decided: pl.DataFrame, points: pl.DataFrame, recipe: Recipe) -> pl.DataFrame:
        variables = {name: v for name, v in self._settings.dictionary.items() if name in recipe.variables}
        return with_derived(decided, points, self._history.tables["patients"], variables)

    def scan(self, points: pl.DataFrame, windows: FeatureWindows, targets: Sequence[Target]) -> pl.LazyFrame:
        """The same with no derived features, in no order, and on disk until it is wanted."""
        with self._evaluated(points, windows, targets) as frame:
            return self._space.scan(frame)

    @contextmanager
    def _evaluated(
        self, points: pl.DataFrame, windows: FeatureWindows, targets: Sequence[Target]
    ) -> Iterator[DataFrame]:
        decided = self._decisions(points).persist()
        try:
            eligible = F.col("status") == Status.ELIGIBLE.value
            observations = self._observations(self._history.tables["observations"])
            measured = features(decided.filter(eligible), observations, self._settings.dictionary, windows)
            age = F.map_filter(F.create_map(F.lit("age"), "age"), lambda _, value: value.isNotNull())
            together = F.when(F.col("measured").isNull(), age).otherwise(F.map_concat(age, "measured"))
            labels = {f"label_{t.name}": F.when(eligible, F.col("outcomes")[i]["label"]) for i, t in enumerate(targets)}
            frame = (
                self._followed_up(decided, targets).withColumns(labels).select(*decided.columns, *labels)
                if labels
                else decided
            )
            frame = frame.join(measured, ["patient_id", "point_id"], "left")
            yield frame.withColumn("features", F.when(eligible, together)).drop("age", "measured")
        finally:
            decided.unpersist()
