"""`forewarn replay`: live scores computed again from the source, as a test of "replay equals live"."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import polars as pl

from forewarn.archives.opening import open_archive
from forewarn.clock import Clock, floor_hour, now
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import exam_points
from forewarn.progress import Progress, silent
from forewarn.scoring.dispatch import Dispatcher
from forewarn.sources.focus import Focus
from forewarn.sources.snapshot import read_snapshot
from forewarn.spark import workspace
from forewarn.store.operations import choose_version, existing_ledger
from forewarn.store.statuses import Track, is_status
from forewarn.store.tables import SCORES
from forewarn_models.bundle import Bundle, digest
from forewarn_models.golden import TOLERANCE
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError, NothingScoredError, UnavailableError
from forewarn_schemas.population import FirstExam
from forewarn_schemas.statuses import Mode, Status

MAX_SAMPLE = 10_000
Row = dict[str, Any]


class Cause(StrEnum):
    EXAM_GONE = "exam_gone"
    EXAM_REWRITTEN = "exam_rewritten"
    POPULATION_CHANGED = "population_changed"
    DECISION_CHANGED = "decision_changed"
    ROW_REWRITTEN = "row_rewritten"
    ROW_BACKDATED = "row_backdated"
    ROW_REMOVED = "row_removed"
    IMAGE_CHANGED = "image_changed"
    COMPUTATION = "computation"


@dataclass(frozen=True)
class Difference:
    exam_id: str
    cause: Cause
    detail: str
    stored_risk: float
    replayed_risk: float | None


@dataclass(frozen=True)
class Replay:
    model_version: str
    target: str  # of the risks
    checked: int
    same: int
    differences: list[Difference]


def _feature_causes(before: dict[str, float], after: dict[str, float]) -> list[tuple[Cause, str]]:
    changed = {
        (Cause.ROW_REWRITTEN, "Another value now for"): [n for n in before if n in after and before[n] != after[n]],
        (Cause.ROW_BACKDATED, "The source now says that it had"): sorted(after.keys() - before.keys()),
        (Cause.ROW_REMOVED, "The source no longer has, or no longer had by then,"): sorted(
            before.keys() - after.keys()
        ),
    }
    return [(cause, f"{words} {', '.join(names)}.") for (cause, words), names in changed.items() if names]


def _causes(stored: Row, again: Row | None, used: tuple[str, ...], population: str) -> list[tuple[Cause, str]]:
    if again is None:
        return [(Cause.EXAM_GONE, "The source no longer has a usable row for it.")]
    if (again["patient_id"], again["occurred_at"]) != (stored["patient_id"], stored["occurred_at"]):
        return [(Cause.EXAM_REWRITTEN, "Its row names another patient or time.")]
    causes = []
    if (again["status"], again["as_of"]) != (Status.ELIGIBLE, stored["as_of"]):
        cause = Cause.DECISION_CHANGED if stored["population"] == population else Cause.POPULATION_CHANGED
        if again["reason"]:
            return [(cause, f"It would now be {again['status']}: {again['reason']}.")]
        causes.append((cause, f"It would now be scored as of {again['as_of']:%Y-%m-%d %H:%M} UTC."))
    causes += _feature_causes(dict(stored["features"]), {n: v for n, v in dict(again["features"]).items() if n in used})
    if again["refusal"] or again["image_checksums"] != stored["image_checksums"]:
        refused = f"It is now refused: {again['refusal']}."
        causes.append(
            (Cause.IMAGE_CHANGED, refused if again["refusal"] else "Its files are not those that were scored.")
        )
    elif not causes:
        outputs = dict(again["outputs"])
        if (gap := max(abs(outputs[name] - value) for name, value in dict(stored["outputs"]).items())) > TOLERANCE:
            causes.append((Cause.COMPUTATION, f"The same inputs give outputs up to {gap:.4f} apart."))
    return causes


def _recomputed(settings: Settings, bundle: Bundle, scores: pl.DataFrame, hour: datetime) -> dict[str, Row]:
    recipe, population = bundle.manifest.recipe, settings.population_for(bundle.manifest.recipe.population)
    snapshot = read_snapshot(
        settings,
        hour,
        lambda exams: exams.join(scores, on="exam_id", how="semi"),
        recipe.triggers(settings.dictionary),
        Focus(scores[key := "patient_id" if recipe.points == "labs" else "exam_id"], key),
        earlier_exams=any(isinstance(rule, FirstExam) for rule in population.rules),
    )
    if snapshot.selected.is_empty():
        return {}
    with workspace(settings.spark, snapshot.rows) as space:
        rows = Cohort(space, snapshot, settings, population).evaluate(exam_points(snapshot.selected), recipe)
        images = snapshot.selected.select("images", "owners", point_id="exam_id")
        if len(eligible := rows.filter(is_status(Status.ELIGIBLE)).join(images, on="point_id")):
            results = Dispatcher(space, None, [bundle], open_archive(settings) if recipe.networks else None).score(
                eligible
            )
            if outage := results["outage"].drop_nulls().first():
                raise UnavailableError(str(outage))
            rows = rows.join(results.drop("new_images"), on="point_id", how="left")
    return {row["point_id"]: row for row in rows.to_dicts()}


def replay(
    settings: Settings,
    sample: int = 100,
    *,
    days: int = 30,
    seed: int = 0,
    model_version: str | None = None,
    clock: Clock = now,
    progress: Progress = silent,
) -> Replay:
    """A random `sample` of the live scores from the `days` up to the newest. Images are read again."""
    if not (0 < sample <= MAX_SAMPLE and 0 < days <= 36_500):
        raise ConfigError(f"The sample must be from 1 to {MAX_SAMPLE:,} scores, of 1 to 36,500 days.")
    ledger = existing_ledger(settings)
    bundle = ledger.bundle(choose_version(ledger, settings, model_version))
    own = ledger.scan(SCORES).filter(Track(bundle.version, Mode.LIVE).rows, pl.col("point_id") == pl.col("exam_id"))
    scores = own.filter(pl.col("as_of") >= pl.col("as_of").max() - timedelta(days=days)).sort("point_id").collect()
    if scores.is_empty():
        raise NothingScoredError("This model has no live score yet: run `forewarn score` first.")
    scores = scores.sample(min(sample, len(scores)), seed=seed).sort("point_id")
    progress("Replaying", 0, 1)
    again, recipe = _recomputed(settings, bundle, scores, floor_hour(clock())), bundle.manifest.recipe
    progress("Replaying", 1, 1)
    population, risk = (
        digest(settings.population_for(recipe.population).model_dump()),
        f"risk_{recipe.main_target.name}",
    )
    differences = []
    for stored in scores.to_dicts():
        row = again.get(stored["point_id"])
        risks = dict(stored["outputs"])[risk], dict((row or {}).get("outputs") or ()).get(risk)
        causes = _causes(stored, row, bundle.manifest.features, population)
        differences += [Difference(stored["exam_id"], *cause, *risks) for cause in causes]
    differing = len({difference.exam_id for difference in differences})
    return Replay(bundle.version, recipe.main_target.name, len(scores), len(scores) - differing, differences)
