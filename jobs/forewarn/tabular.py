"""Result tables as CSV or Parquet files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from forewarn.files import replacing
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.places import check_local

_NEGATIVE_NUMBER = r"^-\d+([.,]\d+)?$"


def widen(frame: pl.DataFrame, column: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
    """Replace a map column with a column per key; by default the keys that occur, in order of appearance."""
    if keys is None:
        keys = frame[column].map.keys().explode().drop_nulls().unique(maintain_order=True).to_list()
    return frame.with_columns(pl.col(column).map.get(key).alias(key) for key in keys).drop(column)


def matrix(frame: pl.DataFrame, column: str, keys: Sequence[str]) -> NDArray[np.float64]:
    """A map column's values, with NaN for those that a row lacks."""
    return frame.select(pl.col(column).map.get(key).alias(key) for key in keys).to_numpy()


def as_map(columns: Mapping[str, pl.Expr]) -> pl.Expr:
    """The reverse of `widen`, for numbers."""
    entries = pl.concat_list(
        pl.struct(key=pl.lit(name), value=values.cast(pl.Float64)) for name, values in columns.items()
    )
    return entries.list.filter(pl.element().struct["value"].is_not_null()).cast(pl.Map(pl.String, pl.Float64))


def check_destination(path: Path) -> None:
    check_local(path)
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
            inert = flat.with_columns(
                pl.when(cs.string().str.contains(_NEGATIVE_NUMBER))
                .then(cs.string())
                .otherwise(cs.string().str.replace(r"^([=+\-@\t\r])", "'${1}"))
                .name.keep()
            )
            inert = inert.rename(lambda name: f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name)
            inert.write_csv(draft, datetime_format="%Y-%m-%dT%H:%M:%S%.f%:z")
