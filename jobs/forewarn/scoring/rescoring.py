"""Scoring again from an exam's stored image outputs, with no image and no executor."""

import polars as pl

from forewarn.tabular import as_map, matrix
from forewarn_models.bundle import Bundle
from forewarn_models.clinical import nothing_measured
from forewarn_models.ensemble import Ensemble, image_columns


def rescored(points: pl.DataFrame, exams: pl.DataFrame, bundle: Bundle) -> pl.DataFrame:
    """`points`, each with its `source` among the scores `exams`, as a worker's results."""
    manifest = bundle.manifest
    rows = points.join(
        exams.select("outputs", "image_checksums", "headers", "skipped_images", source="point_id"), on="source"
    )
    images = {name: matrix(rows, "outputs", columns) for name, columns in image_columns(manifest.recipe).items()}
    features = matrix(rows, "features", manifest.features)
    scores = pl.DataFrame(Ensemble(bundle.path, manifest, 1).scores(images, features))
    return rows.with_columns(
        outputs=scores.select(as_map({name: pl.col(name) for name in scores.columns})).to_series(),
        clinical_imputed=nothing_measured(features, manifest.features),
        refusal=pl.lit(None, pl.String),
    )
