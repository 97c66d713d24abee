"""One table that a user hands over, read as the warehouse's are. An unreadable cell is an error, not a gap."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from forewarn.sources.cells import as_text, without_placeholders
from forewarn.sources.folder import Header, plain_name, read_file
from forewarn.sources.numbers import NumberReader
from forewarn.sources.times import TimeReader
from forewarn_schemas.config import Settings, TableMapping
from forewarn_schemas.errors import BrokenTableError


class FlatTable:
    def __init__(self, path: Path | str, needed: Sequence[str], settings: Settings) -> None:
        self.name, self._settings = Path(path).name, settings
        header = Header([plain_name(name) for name in needed], "check the file and the column names")
        batches = list(read_file(Path(path), self.name, header, TableMapping()))
        if malformed := sum(batch.malformed for batch in batches):
            raise BrokenTableError(f"{self.name}: {malformed:,} rows do not have the header's number of fields.")
        rows = pl.concat(batch.rows for batch in batches)
        rows = rows.with_columns(as_text(cells) for cells in rows if cells.dtype == pl.String)
        self._rows = rows.filter(pl.any_horizontal(pl.all().is_not_null()))
        self.columns = rows.columns
        if absent := [name for name in needed if plain_name(name) not in self.columns]:
            raise BrokenTableError(f"{self.name} has no column {absent[0]}. It has {', '.join(self.columns[:40])}.")

    def __len__(self) -> int:
        return len(self._rows)

    def identifiers(self, column: str) -> pl.Series:
        cells = as_text(self._rows[plain_name(column)])
        self.refuse(column, cells.is_null(), "is blank")
        return cells

    def text(self, column: str) -> pl.Series:
        return pl.select(
            without_placeholders(pl.lit(as_text(self._rows[plain_name(column)]))).alias(column)
        ).to_series()

    def numbers(self, column: str) -> pl.Series:
        cells = self._rows[plain_name(column)]
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            numbers = cells.cast(pl.Float64).fill_nan(None)
        else:
            text = self.text(column)
            numbers = NumberReader(f"{self.name}: `{column}`", self._settings.source.decimal_mark)(
                text.str.strip_chars_end(" %")
            )
            numbers = (numbers / 100).zip_with(text.str.ends_with("%").fill_null(False), numbers)
            self.refuse(column, numbers.is_null() & text.is_not_null(), "is not a number")
        self.refuse(column, numbers.is_infinite(), "is infinite")
        return numbers

    def wall_times(self, column: str) -> pl.Series:
        """As the file states them, whatever their zone."""
        reader = TimeReader(f"{self.name}: `{column}`", None, self._settings.source.date_order)
        times = reader.wall_times(self.text(column))
        self.refuse(column, times.is_null(), "is blank or not a date like 2020-11-07")
        return times

    def refuse(self, column: str, rows: pl.Series, fault: str) -> None:
        if count := int(rows.sum()):
            first = rows.arg_true()[0] + 1
            raise BrokenTableError(
                f"{self.name}: `{column}` {fault} in {count:,} of {len(rows):,} rows, first in row {first:,}."
            )
