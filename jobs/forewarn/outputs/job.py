"""`forewarn publish`, which the hourly job calls too."""

from datetime import datetime, timedelta

import polars as pl

from forewarn.clock import Clock, Moment, instant, now
from forewarn.outputs.fhir import write_assessments
from forewarn.sources.warehouse import is_synthetic
from forewarn.store.operations import existing_ledger
from forewarn.store.registry import serving_model
from forewarn.store.statuses import Track
from forewarn.store.tables import REGISTRY, SCORES
from forewarn_models.bundle import read_seal
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.statuses import Mode


def check_may_publish(settings: Settings, notice: str | None) -> None:
    if not settings.outputs.allow_demo and (why := notice or (is_synthetic(settings) and "the patients are synthetic")):
        raise ConfigError(
            f"Scores are stored, but not published ({why}). Remove [outputs], or set `allow_demo` to test them."
        )


def publish(settings: Settings, since: Moment | None = None, *, clock: Clock = now) -> dict[str, int]:
    """Send the serving model's live scores to each output, and count those that it lacked.

    By default they are those decided within `lookback_hours`. Scores that the model made in shadow are never sent.
    """
    outputs, serving = settings.outputs, serving_model(settings)
    if not (outputs.database or outputs.fhir) or serving is None:
        raise ConfigError("Publishing needs a promoted model, and `database` or `fhir` under [outputs].")
    ledger, version = existing_ledger(settings), read_seal(serving).version
    manifest = ledger.manifest(version)
    check_may_publish(settings, manifest.notice)
    start: datetime = instant(since or clock() - timedelta(hours=settings.scoring.lookback_hours), settings.timezone)
    scores = ledger.scan(SCORES).filter(Track(version, Mode.LIVE).rows, pl.col("as_of") >= start)
    log = ledger.scan(REGISTRY).filter(model_version=version).sort("sequence").collect()
    for began, ended in (
        log.with_columns(ended=pl.col("at").shift(-1)).filter(action="shadow").select("at", "ended").rows()
    ):
        scores = scores.filter(~pl.col("scored_at").is_between(began, ended or began))
    columns = (
        "point_id",
        "model_version",
        "exam_id",
        "patient_id",
        "encounter_id",
        "occurred_at",
        "as_of",
        "scored_at",
    )
    wide = scores.select(
        *columns, "outputs", "clinical_imputed", "notice", pl.col("stale_feeds").list.join(" ")
    ).collect()
    rows = pl.concat(
        wide.with_columns(
            target=pl.lit(target.name),
            events=pl.lit(" ".join(target.events or manifest.recipe.population.adverse_events)),
            hours=pl.lit(None if target.until else target.hours, pl.Float64),
            risk=pl.col("outputs").map.get(f"risk_{target.name}"),
        ).drop("outputs")
        for target in manifest.recipe.targets
    ).sort("as_of", "point_id", maintain_order=True)
    sent = {}
    if outputs.fhir:
        sent["fhir"] = write_assessments(outputs.fhir, rows)
    if outputs.database:
        from forewarn.outputs.database import insert_scores

        sent["database"] = insert_scores(outputs.database, rows)
    return sent
