"""One table that a user hands over, read as the warehouse's are. An unreadable cell is an error, not a gap."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from forewarn.sources.cells import as_text, without_placeholders
from forewarn.sources.files import Header, plain_name, read_file
from forewarn.sources.numbers import NumberReader
from forewarn.sources.times import TimeReader
from forewarn_schemas.config import Settings, TableMapping
from forewarn_schemas.errors import BrokenTableError

_PATIENT = re.compile(r"^(patients?|mrn|pid|subject)$|(patient|subject|person|pat)[_.]?(id|no|number|key)$")


class FlatTable:
    def __init__(self, path: Path | str, needed: Sequence[str], settings: Settings, likely: Sequence[str] = ()) -> None:
        """The header is found by the `needed` and the `likely` names."""
        self.name, self._settings = Path(path).name, settings
        header = Header(
            [plain_name(name) for name in (*needed, *likely)], "check the file and the column names", not needed
        )
        batches = list(read_file(Path(path), self.name, header, TableMapping()))
        if malformed := sum(batch.malformed for batch in batches):
            raise BrokenTableError(f"{self.name}: {malformed:,} rows do not have the header's number of fields.")
        rows = pl.concat(batch.rows for batch in batches)
        rows = rows.with_columns(as_text(cells) for cells in rows if cells.dtype == pl.String)
        self._rows = rows.filter(pl.any_horizontal(pl.all().is_not_null()))
        self.columns = rows.columns
        self.spellings = {name: batches[0].spellings[name].strip() or name for name in rows.columns}
        if absent := [name for name in needed if plain_name(name) not in self.columns]:
            raise BrokenTableError(f"{self.name} has no column {absent[0]}. It has {', '.join(self.columns[:40])}.")

    def __len__(self) -> int:
        return len(self._rows)

    def as_read(self) -> pl.DataFrame:
        return self._rows

    def as_saved(self) -> pl.DataFrame:
        return self._rows.rename(self.spellings)

    def patient_columns(self) -> list[str]:
        """Those whose names say that they identify a patient."""
        return [self.spellings[name] for name in self.columns if _PATIENT.search(name)]

    def identifiers(self, column: str) -> pl.Series:
        cells = as_text(self._rows[plain_name(column)])
        self.refuse(column, cells.is_null(), "is blank")
        return cells

    def text(self, column: str, first: int | None = None) -> pl.Series:
        cells = as_text(self._rows[plain_name(column)][:first])
        return cells.to_frame(column).select(without_placeholders(pl.first())).to_series()

    def readable_numbers(self, column: str, percent: float = 0.01) -> pl.Series:
        """Null where a cell is not one. `percent` is what 1% reads as."""
        cells, mark = self._rows[plain_name(column)], self._settings.source.decimal_mark
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64).fill_nan(None)
        if mark != "," and (plain := as_text(cells).cast(pl.Float64, strict=False)).count() == cells.count():
            return plain.fill_nan(None)
        text = self.text(column)
        spellings = text.unique()
        numbers = NumberReader(f"{self.name}: `{column}`", mark)(spellings.str.strip_chars_end(" %"))
        numbers = (numbers * percent).zip_with(spellings.str.ends_with("%").fill_null(False), numbers)
        return text.replace_strict(spellings, numbers, return_dtype=pl.Float64)

    def numbers(self, column: str, percent: float = 0.01) -> pl.Series:
        numbers = self.readable_numbers(column, percent)
        if numbers.has_nulls():
            self.refuse(column, numbers.is_null() & self.text(column).is_not_null(), "is not a number")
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
