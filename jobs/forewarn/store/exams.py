"""One model's decided exams, with all that the ledger holds on them, in the shape of a drift reference."""

from datetime import datetime

import polars as pl

from forewarn.store.ledger import Ledger
from forewarn.store.statuses import is_status, present
from forewarn.store.tables import IMAGE_OUTPUTS, SCORES, STATUSES
from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import PIXELS, graph_hashes
from forewarn_schemas.statuses import Mode, Status


def decided_exams(ledger: Ledger, version: str) -> pl.LazyFrame:
    """An exam that was both scored live and backfilled counts once, as it was live."""
    rows = present(ledger.scan(STATUSES).filter(model_version=version)).filter(~is_status(Status.WAITING))
    rows = rows.sort(pl.col("mode") == Mode.LIVE.value).unique("exam_id", keep="last")
    return rows.select(
        "exam_id",
        "mode",
        "patient_id",
        "status",
        "reason",
        as_of=pl.coalesce("as_of", "hour"),
        occurred_at="acquired_at",
    )


def stored_exams(ledger: Ledger, bundle: Bundle, after: datetime | None, until: datetime) -> pl.DataFrame:
    """Those decided in a period, oldest first. `pixels` and `pooled` are of each exam's first image."""
    within = (pl.col("as_of") <= until) & (pl.col("as_of") > after if after else True)
    scores = ledger.scan(SCORES).filter(within, model_version=bundle.version)
    scores = scores.select(
        "mode", "outputs", "features", "headers", exam_id="point_id", checksum=pl.col("image_checksums").list.first()
    )
    rows = (
        decided_exams(ledger, bundle.version).filter(within).join(scores, on=["exam_id", "mode"], how="left").collect()
    )
    hashes, wanted = graph_hashes(bundle), pl.col("checksum").is_in(rows["checksum"].drop_nulls().implode())
    for graph, name, stored in ((PIXELS, "pixels", "outputs"), ("gmic", "pooled", "pooled")):
        images = ledger.scan(IMAGE_OUTPUTS).filter(wanted, graph_hash=hashes.get(graph, ""))
        rows = rows.join(images.select("checksum", pl.col(stored).alias(name)).collect(), on="checksum", how="left")
    return rows.drop("mode", "checksum").sort("as_of", "exam_id")
