"""The features that come from other features, from the patient's details or from the point's times."""

from collections.abc import Mapping
from datetime import timedelta

import polars as pl

from forewarn.tabular import as_map, matrix
from forewarn_models import news2
from forewarn_schemas.variables import Kind, Variable, names_of


def with_derived(
    decided: pl.DataFrame, points: pl.DataFrame, patients: pl.DataFrame, variables: Mapping[str, Variable]
) -> pl.DataFrame:
    """Add them to the `features` of eligible points. A condition that was never recorded is absent."""
    wanted = names_of(variables, [Kind.DERIVED, Kind.CONDITION])
    if not wanted or decided.is_empty():
        return decided
    rows = decided.join(points.select("point_id", "imaged_at"), on="point_id", how="left", maintain_order="left")
    rows = rows.join(patients.select("patient_id", "sex"), on="patient_id", how="left", maintain_order="left")
    vitals, features = (
        dict(zip(news2.PARTS, matrix(rows, "features", list(news2.PARTS)).T, strict=True)),
        pl.col("features"),
    )
    known = {
        "male": pl.col("sex").replace_strict({"male": 1.0, "female": 0.0}, default=None),
        "news2": pl.lit(pl.Series(news2.news2(vitals))).fill_nan(None),
        "hours_since_image": (pl.col("occurred_at") - pl.col("imaged_at")) / timedelta(hours=1),
        "hours_since_admission": (pl.col("occurred_at") - pl.col("stay_started_at")) / timedelta(hours=1),
    }
    more = as_map({name: known.get(name, pl.when(features.map.get(name).is_null()).then(0)) for name in wanted})
    together = features.map.entries().list.concat(more.map.entries()).cast(pl.Map(pl.String, pl.Float64))
    return rows.with_columns(features=pl.when(features.is_not_null()).then(together)).drop("imaged_at", "sex")
