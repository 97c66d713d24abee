"""`forewarn models float32`: a bundle again, without its int8 graphs."""

from pathlib import Path

import polars as pl

from forewarn.store.ledger import Ledger
from forewarn.store.registry import find_model
from forewarn.store.tables import REFERENCES, SPLITS
from forewarn.training.job import TrainSummary
from forewarn.training.sealing import record, seal
from forewarn.training.workshop import check_new
from forewarn_models.bundle import INT8, building
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError


def in_float32(settings: Settings, model: Path | str, out: Path | str) -> TrainSummary:
    """A new version, since its scores differ. It keeps the calibration, which the gate showed to fit both."""
    target, ledger = check_new(out), Ledger(settings.store.path)
    parent = find_model(ledger, model)
    if not parent.manifest.int8:
        raise ConfigError("This model is in float32 already.")
    provenance = parent.manifest.provenance | {
        "Precision": f"Model {parent.version} in float32; the figures are that model's"
    }
    with building(target) as folder:
        parent.copy_parts(folder, ["gbm", "head", *parent.manifest.members], int8=False)
        bundle = seal(folder, parent.manifest.model_copy(update={INT8: (), "provenance": provenance}))
        split, reference = (
            ledger.scan(table).filter(model_version=parent.version).collect() for table in (SPLITS, REFERENCES)
        )
        if len(split):
            record(ledger, bundle, split, reference.with_columns(point_id=pl.col("exam_id")))
    return TrainSummary.of(bundle, target)
