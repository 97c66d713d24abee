"""One track's exams as the ledger held them at an audit's time, and which of its scores may be counted."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import polars as pl

from forewarn.cohort.counts import count_statuses
from forewarn.cohort.points import is_first_of_stay
from forewarn.store.ledger import Ledger
from forewarn.store.statuses import Track, is_status, present
from forewarn.store.tables import SCORES, SPLITS, STATUSES
from forewarn_models import news2
from forewarn_models.bundle import Manifest, digest
from forewarn_models.ensemble import output_names
from forewarn_schemas.config import Settings
from forewarn_schemas.population import LookAhead
from forewarn_schemas.statuses import Mode, Part, Status

TIMELY = timedelta(hours=2)


class CountedAs(StrEnum):
    FOLLOWED = "followed"
    LATE = "late"
    FITTED = "fitted"


@dataclass(frozen=True)
class TrackScores:
    track: Track
    not_scored: dict[str, int]
    rows: pl.DataFrame  # a row per score, oldest first, with a column per output
    split_is_guessed: bool
    fitted: pl.Series  # the patients that the model was fitted on


def _statuses(ledger: Ledger, track: Track, as_of: datetime) -> pl.LazyFrame:
    """What had been stored by `as_of`. If nothing had, the audit is of a replayed past: what was decided by then."""
    rows = ledger.scan(STATUSES).filter(track.rows)
    stored = rows.filter(pl.col("recorded_at") <= as_of)
    if stored.select(pl.len()).collect().item():
        return present(stored)
    later = (pl.col("as_of") > as_of).fill_null(False)
    taken = present(rows).filter((pl.col("acquired_at") <= as_of).fill_null(True))
    return taken.with_columns(
        status=pl.when(later).then(pl.lit(Status.WAITING.value)).otherwise("status"),
        reason=pl.when(~later).then("reason"),
    )


def read_scores(ledger: Ledger, track: Track, settings: Settings, as_of: datetime) -> TrackScores:
    manifest = ledger.manifest(track.model_version)
    recipe = manifest.recipe
    statuses = _statuses(ledger, track, as_of).select("exam_id", "status", "reason").collect(engine="streaming")
    outputs = {name for target in recipe.targets for name in output_names(recipe, target).values()}
    outputs |= {target.name for target in recipe.curve_targets}
    looks_ahead = any(isinstance(rule, LookAhead) for rule in recipe.population.rules)
    scores = ledger.scan(SCORES).filter(track.rows)
    rows = scores.select(
        *("point_id", "exam_id", "patient_id", "stay_id", "stay_started_at", "encounter_id", "occurred_at"),
        *("as_of", "scored_at", "approximate", pl.col("setting").cast(pl.Categorical)),
        *(pl.col("outputs").map.get(name).alias(name) for name in sorted(outputs)),
        *(pl.col("features").map.get(name).cast(pl.Float32).alias(name) for name in news2.PARTS),
        device=pl.col("headers").map.get("device").cast(pl.Categorical),
        as_tested=(pl.col("population") == digest(recipe.population.model_dump())) & (not looks_ahead),
    ).join(statuses.lazy().filter(is_status(Status.SCORED)), left_on="point_id", right_on="exam_id", how="semi")
    found = rows.collect(engine="streaming").sort("occurred_at", "point_id")

    split = ledger.scan(SPLITS).filter(model_version=track.model_version).collect()
    guessed = split.is_empty() and not settings.audit.trained_elsewhere
    fitted = _possibly_fitted(found, manifest) if guessed else split.filter(pl.col("part") != Part.TEST.value)
    live = track.mode is Mode.LIVE
    counted_as = (
        pl.when(pl.col("patient_id").is_in(fitted["patient_id"].implode()))
        .then(pl.lit(CountedAs.FITTED.value))
        .when((pl.col("scored_at") - pl.col("as_of") > TIMELY) & live)
        .then(pl.lit(CountedAs.LATE.value))
        .otherwise(pl.lit(CountedAs.FOLLOWED.value))
    )
    found = found.with_columns(
        counted_as=counted_as.cast(pl.Categorical),
        is_first=is_first_of_stay(),
        in_test_set=pl.col("patient_id").is_in(split.filter(part=Part.TEST.value)["patient_id"].implode()),
    )
    if live:  # A prospective score predicts only what came after it was stored.
        found = found.with_columns(
            as_of=pl.when(counted_as=CountedAs.FOLLOWED.value).then("scored_at").otherwise("as_of")
        )
    not_scored = count_statuses(statuses.filter(~is_status(Status.SCORED)))
    return TrackScores(track, not_scored, found.drop("scored_at"), guessed, fitted["patient_id"])


def _possibly_fitted(scores: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    period = manifest.fitted_period
    return scores.filter(pl.col("occurred_at").dt.date().is_between(*period)) if period else scores.clear()
