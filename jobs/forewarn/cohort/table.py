"""The retrospective cohort: a row per exam, as `forewarn cohort` writes it and `forewarn train` uses it."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from forewarn.clock import Moment, instant, now
from forewarn.cohort.counts import count_statuses
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import exam_points
from forewarn.sources.snapshot import Snapshot, read_snapshot
from forewarn.spark import workspace
from forewarn.tabular import check_destination, widen, write_table
from forewarn_schemas.config import Settings
from forewarn_schemas.population import LookAhead, Population
from forewarn_schemas.recipe import DEFAULT_RECIPE, load_recipe
from forewarn_schemas.statuses import Reason, Status
from forewarn_schemas.variables import all_features


@dataclass(frozen=True)
class CohortTable:
    exams: pl.DataFrame
    counts: dict[str, int]  # "status" or "status: reason" -> exams
    set_aside: dict[str, dict[str, int]]
    unmapped_observations: int
    approximate: bool


def look_ahead(decided: pl.DataFrame, snapshot: Snapshot, population: Population) -> pl.DataFrame:
    """Apply the opt-in rules that use what is known now and was not known at the time."""
    reported = snapshot.selected.filter(pl.col("reported_at") <= snapshot.as_of)["exam_id"]
    latest = snapshot.tables["encounters"].sort("available_at", "ended_at").unique("encounter_id", keep="last")
    in_hospital = latest.filter((pl.col("ended_at") > snapshot.as_of).fill_null(True))["patient_id"]
    rules = {
        "has_report": (~pl.col("point_id").is_in(reported.implode()), Reason.NO_REPORT),
        "discharged": (pl.col("patient_id").is_in(in_hospital.implode()), Reason.STILL_IN_HOSPITAL),
    }
    for rule in population.rules:
        if isinstance(rule, LookAhead):
            fails, reason = rules[rule.rule]
            dropped = fails & (pl.col("status") == Status.ELIGIBLE.value)
            decided = decided.with_columns(
                pl.when(~dropped).then(pl.col("^(features|label_.*)$")).name.keep(),
                status=pl.when(dropped).then(pl.lit(Status.EXCLUDED.value)).otherwise("status"),
                reason=pl.when(dropped).then(pl.lit(reason.value)).otherwise("reason"),
            )
    return decided


def bad_exam_rows(snapshot: Snapshot) -> pl.DataFrame:
    return snapshot.bad_exams.select(
        "patient_id",
        point_id="exam_id",
        occurred_at="acquired_at",
        status=pl.lit(Status.QUARANTINED.value),
        reason=pl.lit(Reason.BAD_EXAM_ROW.value),
    )


def build_cohort(
    settings: Settings,
    as_of: Moment | None = None,
    out: Path | str | None = None,
    recipe: Path | str = DEFAULT_RECIPE,
) -> CohortTable:
    """Status, features and labels of every exam considered by `as_of`. No image is opened."""
    if out is not None:
        check_destination(Path(out))
    plan = load_recipe(recipe)
    population = settings.population_for(plan.population)
    snapshot = read_snapshot(
        settings, instant(as_of or now(), settings.timezone), triggers=plan.triggers(settings.dictionary)
    )
    with workspace(settings.spark, snapshot.rows) as space:
        cohort = Cohort(space, snapshot, settings, population)
        on_disk = cohort.scan(points := exam_points(snapshot.selected), plan.windows, plan.targets)
        del snapshot.tables["observations"]  # most of the memory in use
        decided = cohort.with_derived(on_disk.collect(), points, plan)
    rows = pl.concat([look_ahead(decided, snapshot, population), bad_exam_rows(snapshot)], how="diagonal_relaxed")
    features = all_features({n: v for n, v in settings.dictionary.items() if v.by_default or n in plan.variables})
    exams = (
        widen(rows, "features", features)
        .sort("point_id")
        .select(
            pl.col("point_id").alias("exam_id"),
            "status",
            "reason",
            "as_of",
            "patient_id",
            "stay_id",
            pl.col("occurred_at").alias("acquired_at"),
            *features,
            *(f"label_{target.name}" for target in plan.targets),
        )
    )
    if out is not None:
        write_table(exams, Path(out))
    return CohortTable(
        exams, count_statuses(exams), snapshot.set_aside, snapshot.unmapped_observations, snapshot.approximate
    )
