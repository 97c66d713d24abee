"""Result tables as CSV or Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
import polars.selectors as cs

from forewarn.files import replacing
from forewarn_schemas.errors import ConfigError


def widen(frame: pl.DataFrame, column: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
    """Replace a map column with a column per key; by default the keys that occur, in order of appearance."""
    if keys is None:
        keys = frame[column].map.keys().explode().drop_nulls().unique(maintain_order=True).to_list()
    return frame.with_columns(pl.col(column).map.get(key).alias(key) for key in keys).drop(column)


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"Cannot tell the format of {path}: end its name in .csv or .parquet.")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_destination(path)
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            frame.write_parquet(draft)
        else:
            flat = frame.with_columns(cs.list().cast(pl.List(pl.String)).list.join(" "))
            # A spreadsheet runs a cell that starts like a formula.
            inert = flat.with_columns(cs.string().str.replace(r"^([=+\-@\t\r])", "'${1}"))
            inert.write_csv(draft, datetime_format="%Y-%m-%dT%H:%M:%S%.f%:z")
