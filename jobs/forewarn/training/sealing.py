"""The last steps of every bundle: golden cases, the model card, the seal, and what the store must know of it."""

import platform
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forewarn.reports.card import CARD, card_page
from forewarn.store.ledger import Ledger
from forewarn.store.tables import REFERENCES, SPLITS
from forewarn.tabular import as_map
from forewarn_models.bundle import Bundle, Manifest, open_bundle, seal_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.golden import write_golden
from forewarn_models.serving import cores
from forewarn_models.training.held_out import Scores
from forewarn_schemas.statuses import Label, Part, Status

_LIBRARIES = ("forewarn", "torch", "timm", "lightgbm", "onnxruntime", "numpy")


def seal(folder: Path, manifest: Manifest) -> Bundle:
    versions = [f"{found.name} {found.version}" for name in _LIBRARIES for found in list(distributions(name=name))[:1]]
    software = {"Software": ", ".join([*versions, f"Python {platform.python_version()}"])}
    manifest = manifest.model_copy(update={"provenance": manifest.provenance | software})
    write_golden(folder, Ensemble(folder, manifest, cores()))
    (folder / CARD).write_text(card_page(manifest), encoding="utf-8")
    seal_bundle(folder, manifest)
    return open_bundle(folder)


def reference_rows(
    rows: pl.DataFrame, manifest: Manifest, scores: Scores, pooled: Sequence[NDArray[np.float32] | None]
) -> pl.DataFrame:
    """The exams that drift is measured against. Only calibration patients give outputs: the parts never saw them."""
    label = pl.col(f"label_{manifest.recipe.main_target.name}")
    unseen = (pl.col("part") == Part.CALIBRATION.value) | bool(manifest.recipe.split.folds)
    vectors = pl.Series([None if vector is None else vector.tolist() for vector in pooled], dtype=pl.List(pl.Float32))
    described = rows.with_columns(
        status=pl.lit(Status.SCORED.value),
        outputs=pl.when(unseen).then(pl.DataFrame(scores).select(as_map({n: pl.col(n) for n in scores})).to_series()),
        pooled=pl.when(unseen).then(vectors),
        event=pl.when(label.is_in([Label.POSITIVE.value, Label.NEGATIVE.value])).then(label == Label.POSITIVE.value),
    )
    # The test patients stay out of it, and count towards the rates of exclusion and quarantine only.
    hidden = pl.when(pl.col("part") != Part.TEST.value).then(pl.col("^(features|headers|pixels|event)$")).name.keep()
    return described.with_columns(hidden)


def record(ledger: Ledger, bundle: Bundle, split: pl.DataFrame, reference: pl.DataFrame | None) -> None:
    """The split is stored before the bundle: no audit may meet a model whose patients are unknown."""
    version = pl.lit(bundle.version)
    ledger.insert(SPLITS, split.select("patient_id", "part", model_version=version))
    if reference is not None:
        rows = reference.with_columns(model_version=version, exam_id="point_id")
        absent = (pl.lit(None, dtype).alias(name) for name, dtype in REFERENCES.schema.items() if name not in rows)
        ledger.insert(REFERENCES, rows.with_columns(absent))
    ledger.keep(bundle)
