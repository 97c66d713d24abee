"""Radiologists' six-zone opacity scores (Toussie et al., 2020): a row per exam and reader, and a column per zone."""

from collections.abc import Collection

import polars as pl

from forewarn.sources.cells import as_text
from forewarn.sources.storage import is_stored, stored_batches
from forewarn_schemas.config import Settings, TableMapping
from forewarn_schemas.errors import BrokenTableError

ZONES = tuple(f"{side}_{level}" for side in ("right", "left") for level in ("upper", "middle", "lower"))
SEVERE_FROM = 2
_TABLE = "readings"
_ANSWERS = dict.fromkeys(("1", "1.0", "yes", "y", "true"), 1) | dict.fromkeys(("0", "0.0", "no", "n", "false"), 0)


def has_zones(columns: Collection[str]) -> bool:
    return any(zone in columns for zone in ZONES)


def opacity_scores(rows: pl.DataFrame, origin: str) -> pl.DataFrame:
    """`exam_id`, and the number of `zones` in which every reader of that exam saw an opacity."""
    if absent := [name for name in ("exam_id", *ZONES) if name not in rows]:
        raise BrokenTableError(f"{origin} has no column {absent[0]}.")
    rows = pl.DataFrame(map(as_text, rows.select("exam_id", *ZONES))).filter(
        pl.any_horizontal(pl.col(ZONES).is_not_null())
    )
    rows = rows.with_columns(pl.col(ZONES).str.to_lowercase().replace_strict(_ANSWERS, default=None))
    for cells in rows:
        if cells.has_nulls():
            raise BrokenTableError(f"{origin}: `{cells.name}` is blank or not 1 or 0 in {cells.null_count():,} rows.")
    return rows.group_by("exam_id").agg(pl.col(ZONES).min()).select("exam_id", zones=pl.sum_horizontal(ZONES))


def warehouse_scores(settings: Settings) -> pl.DataFrame | None:
    if not is_stored(settings, _TABLE, TableMapping()):
        return None
    batches = stored_batches(settings, _TABLE, ["exam_id", *ZONES], TableMapping(), None, None)
    return opacity_scores(pl.concat((batch.rows for batch in batches), how="diagonal_relaxed"), _TABLE)
