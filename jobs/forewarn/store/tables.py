"""The ledger's tables."""

from dataclasses import dataclass

import polars as pl

from forewarn.sources.times import UTC_TIME

TEXT = pl.String()
NUMBERS = pl.Map(pl.String, pl.Float64)


@dataclass(frozen=True)
class LedgerTable:
    name: str
    schema: dict[str, pl.DataType]
    key: tuple[str, ...]


# `sequence` counts an exam's changes; the highest is its present status. `hour` is the time that the run decided for.
STATUSES = LedgerTable(
    "statuses",
    {
        "exam_id": TEXT,
        "model_version": TEXT,
        "mode": TEXT,
        "sequence": pl.Int32(),
        "status": TEXT,
        "reason": TEXT,
        "patient_id": TEXT,
        "stay_id": TEXT,
        "acquired_at": UTC_TIME,
        "as_of": UTC_TIME,
        "hour": UTC_TIME,
        "recorded_at": UTC_TIME,
        "run_id": TEXT,
    },
    ("exam_id", "model_version", "mode", "sequence"),
)
# A point is not always an exam, an exam may have many points, and outputs are named, so any recipe fits.
SCORES = LedgerTable(
    "scores",
    {
        "point_id": TEXT,
        "model_version": TEXT,
        "mode": TEXT,
        "exam_id": TEXT,
        "patient_id": TEXT,
        "stay_id": TEXT,
        "stay_started_at": UTC_TIME,
        "encounter_id": TEXT,
        "setting": TEXT,
        "occurred_at": UTC_TIME,
        "as_of": UTC_TIME,
        "scored_at": UTC_TIME,
        "outputs": NUMBERS,
        "features": NUMBERS,
        "clinical_imputed": pl.Boolean(),
        "image_checksums": pl.List(TEXT),
        "headers": pl.Map(pl.String, pl.String),
        "skipped_images": pl.List(TEXT),
        "stale_feeds": pl.List(TEXT),
        "approximate": pl.Boolean(),
        "population": TEXT,  # a hash of the rules that let it in
        "notice": TEXT,
        "run_id": TEXT,
    },
    ("point_id", "model_version", "mode"),
)
IMAGE_OUTPUTS = LedgerTable(
    "image_outputs",
    {"checksum": TEXT, "graph_hash": TEXT, "outputs": pl.List(pl.Float32), "pooled": pl.List(pl.Float32)},
    ("checksum", "graph_hash"),
)
SPLITS = LedgerTable(
    "splits", {"model_version": TEXT, "patient_id": TEXT, "part": TEXT}, ("model_version", "patient_id")
)
RUNS = LedgerTable(
    "runs",
    {
        "run_id": TEXT,
        "model_version": TEXT,
        "mode": TEXT,
        "hour": UTC_TIME,
        "finished_at": UTC_TIME,
        "reconciled": pl.Boolean(),
        "summary": TEXT,
    },
    ("run_id",),
)
# Every audit keeps its own labels, so that a later one can tell which have changed.
LABELS = LedgerTable(
    "labels",
    {
        "labels_id": TEXT,
        "mode": TEXT,
        "target": TEXT,
        "point_id": TEXT,
        "counted_as": TEXT,
        "label": TEXT,
        "cause": TEXT,
        "hours": pl.Float64(),
    },
    ("labels_id", "mode", "target", "point_id"),
)
AUDITS = LedgerTable(
    "audits",
    {
        "audit_id": TEXT,
        "labels_id": TEXT,
        "model_version": TEXT,
        "as_of": UTC_TIME,
        "made_at": UTC_TIME,
        "figure": TEXT,  # its pointer in the JSON report
        "value": pl.Float64(),
        "low": pl.Float64(),
        "high": pl.Float64(),
        "text": TEXT,
        "x": pl.List(pl.Float64),
        "y": pl.List(pl.Float64),
    },
    ("audit_id", "figure"),
)
# The exams of a model's training that drift is measured against.
REFERENCES = LedgerTable(
    "references",
    {
        **{name: SCORES.schema[name] for name in ("model_version", "exam_id", "patient_id", "occurred_at", "as_of")},
        "status": TEXT,
        "reason": TEXT,
        **{name: SCORES.schema[name] for name in ("outputs", "features", "headers")},
        "pixels": pl.List(pl.Float32),
        "pooled": pl.List(pl.Float32),
        "event": pl.Boolean(),
    },
    ("model_version", "exam_id"),
)
# A row for each report itself, and one for each of its alerts and signals. `content` is its part of the JSON report.
DRIFT = LedgerTable(
    "drift",
    {
        "drift_id": TEXT,
        "entry": TEXT,
        "name": TEXT,
        "model_version": TEXT,
        "reference": TEXT,
        "scheduled": pl.Boolean(),
        "as_of": UTC_TIME,
        "made_at": UTC_TIME,
        "content": TEXT,
    },
    ("drift_id", "entry", "name", "scheduled"),
)
REGISTRY = LedgerTable(
    "registry",
    {"sequence": pl.Int32(), "action": TEXT, "model_version": TEXT, "by": TEXT, "at": UTC_TIME, "reason": TEXT},
    ("sequence",),
)
ERASURES = LedgerTable("erasures", {"patient_hash": TEXT, "salt": TEXT, "by": TEXT, "at": UTC_TIME}, ("patient_hash",))
LEDGER = {
    table.name: table
    for table in (STATUSES, SCORES, IMAGE_OUTPUTS, SPLITS, RUNS, LABELS, AUDITS, REFERENCES, DRIFT, REGISTRY, ERASURES)
}
