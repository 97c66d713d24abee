"""The share of patients who could be called low-risk in their first two days (Mu et al., 2022)."""

from datetime import timedelta

import polars as pl

from forewarn.audits.figures import LowRisk
from forewarn.audits.scores import CountedAs
from forewarn_models.ensemble import output_names
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.thresholds import low_risk_share
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Label

HOURS, NPVS = (24, 32, 40, 48), (0.90, 0.95)


def low_risk(rows: pl.DataFrame, recipe: Recipe) -> list[LowRisk]:
    """`rows` are a track's followed scores, oldest first. A stay counts if it was still being scored at that hour."""
    spec, found = recipe.rescoring, []
    if spec is None or spec.low_risk_target is None:
        return []
    target = next(target for target in recipe.targets if target.name == spec.low_risk_target)
    names, label = output_names(recipe, target), pl.col(f"label_{target.name}").cast(pl.String)
    followed = rows.filter(
        label.is_in([Label.POSITIVE.value, Label.NEGATIVE.value]), counted_as=CountedAs.FOLLOWED.value
    )
    elapsed = (pl.col("occurred_at") - pl.col("stay_started_at")) / timedelta(hours=1)
    for hours in HOURS:
        stays = followed.filter(elapsed <= hours).group_by("patient_id", "stay_started_at", maintain_order=True)
        stays_then = stays.agg(
            *(pl.mean(column).alias(name) for name, column in names.items()),
            event=label.last() == Label.POSITIVE.value,
            is_recent=elapsed.last() > hours - spec.every_hours,
            lasts=(elapsed + pl.col(f"hours_{target.name}")).last() > hours,
        ).filter("is_recent", "lasts")
        if len(stays_then):
            sample, events = (
                Sample.of(stays_then["patient_id"].rank("dense").to_numpy()),
                stays_then["event"].to_numpy(),
            )
            shares = {
                name: {f"{npv:.2f}": low_risk_share(sample, stays_then[name].to_numpy(), events, npv) for npv in NPVS}
                for name in names
            }
            counts = {
                "exams": len(events),
                "patients": stays_then["patient_id"].n_unique(),
                "events": int(events.sum()),
            }
            found.append(LowRisk(**counts, hours=hours, shares=shares))
    return found
