"""A warehouse that is a folder of CSV or Parquet files."""

import csv
import re
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from forewarn_schemas.config import TableMapping
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.tables import Table

SYNTHETIC_MARKER = "SYNTHETIC.txt"
_SUFFIXES = (".csv", ".tsv", ".parquet")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 20
_BATCH_BYTES = 32 << 20
_BATCH_ROWS = 500_000
_RELEASE_SECONDS = 2
_Batch = tuple[pl.DataFrame, int, dict[str, str]]


@dataclass(frozen=True)
class RawBatch:
    """Rows as the source holds them, under canonical column names."""

    origin: str
    rows: pl.DataFrame
    malformed: int  # lines with the wrong number of fields
    spellings: dict[str, str]  # each column's name in the source


@dataclass(frozen=True)
class Header:
    """The names by which a CSV file's header is found, and what to do if it is not."""

    names: list[str]
    advice: str
    optional: bool = False  # whether a header may have none of them


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\-]+", "_", name.strip().lower())


def read_batches(warehouse: Path, table: Table, mapping: TableMapping) -> Iterator[RawBatch]:
    """At least one batch per file, even an empty one."""
    for path in _files(warehouse, table, mapping):
        origin = str(path.relative_to(warehouse) if path.is_relative_to(warehouse) else path)
        advice = f"add one, or map yours under [source.tables.{table.name}.columns]"
        yield from read_file(path, origin, Header([column.name for column in table.columns], advice), mapping)


def read_file(path: Path, origin: str, expected: Header, mapping: TableMapping) -> Iterator[RawBatch]:
    try:
        is_parquet = path.suffix.lower() == ".parquet"
        for batch in _parquet_batches(path, mapping) if is_parquet else _csv_batches(path, expected, mapping):
            yield RawBatch(origin, *batch)
    except UnicodeError:
        raise BrokenTableError(f"{origin} is not UTF-8 text: save it as CSV UTF-8.") from None
    except (OSError, csv.Error, pa.ArrowException) as error:  # their messages can quote a row
        cause = getattr(error, "strerror", None) or "it is damaged, still being written, or not UTF-8"
        raise BrokenTableError(f"Cannot read {origin}: {cause}.") from None


def _files(warehouse: Path, table: Table, mapping: TableMapping) -> list[Path]:
    if not warehouse.is_dir():
        raise BrokenTableError(f"The warehouse {warehouse} is not a folder.")
    names = [table.name + suffix for suffix in ("", *_SUFFIXES)]
    found = [warehouse / mapping.file] if mapping.file else [p for p in warehouse.iterdir() if p.name.lower() in names]
    if len(found) > 1:
        both = " and ".join(sorted(path.name for path in found))
        raise BrokenTableError(f"{warehouse} holds {both}: keep one, or set `file` under [source.tables.{table.name}].")
    if found and found[0].is_dir():
        folder = found[0]
        parts = (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _SUFFIXES and path.is_file())
        found = [p for p in parts if not any(name[0] in "._" for name in p.relative_to(folder).parts)]
    if not found:
        raise BrokenTableError(f"{warehouse} has no {table.name} table: add {table.name}.csv or {table.name}.parquet.")
    return found


def _canonical_names(header: list[str], mapping: TableMapping) -> list[str]:
    """A column that bears the name of a mapped one gives way to it."""
    renames = {plain_name(name): f"source_{name}" for name in mapping.columns}
    renames |= {plain_name(source): canonical for canonical, source in mapping.columns.items()}
    return [renames.get(name, name) or f"unnamed_{i}" for i, name in enumerate(map(plain_name, header))]


def _checked_names(path: Path, header: list[str], mapping: TableMapping) -> list[str]:
    names = _canonical_names(header, mapping)
    if len(set(names)) < len(names):
        positions = [i + 1 for i, name in enumerate(names) if names.count(name) > 1]
        raise BrokenTableError(f"{path.name}: columns {positions} repeat a name; give each its own.")
    if absent := [source for canonical, source in mapping.columns.items() if canonical not in names]:
        raise BrokenTableError(f"{path.name} has no column {absent[0]}, which the configuration maps.")
    return names


def _parquet_batches(path: Path, mapping: TableMapping) -> Iterator[_Batch]:
    with pyarrow.parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        names = _checked_names(path, file.schema_arrow.names, mapping)
        batches = file.iter_batches(_BATCH_ROWS) if file.metadata.num_rows else [file.schema_arrow.empty_table()]
        for batch in batches:
            yield (
                pl.DataFrame(batch.rename_columns(names)).drop(cs.nested() | cs.binary()),
                0,
                dict(zip(names, file.schema_arrow.names, strict=True)),
            )


def _csv_batches(path: Path, expected: Header, mapping: TableMapping) -> Iterator[_Batch]:
    # The header is the line, and the separator the character, that yield the most canonical names.
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _TITLE_LINES)) or [""]
    wanted = set(expected.names)
    readings = [(n, s, next(csv.reader([line], delimiter=s))) for n, line in enumerate(lines) for s in _SEPARATORS]
    line, separator, header = max(readings, key=lambda r: len(wanted.intersection(_canonical_names(r[2], mapping))))
    if expected.optional and not wanted.intersection(_canonical_names(header, mapping)):
        # With no name to go by, it is the first line that has about as many cells as any.
        widths = [(sum(bool(cell.strip()) for cell in cells), n, s, cells) for n, s, cells in readings]
        first = min(n for width, n, _, _ in widths if width >= 0.6 * max(widths)[0])
        _, line, separator, header = max((w for w in widths if w[1] == first), key=lambda w: w[0])
        if not header:
            raise BrokenTableError(f"{path.name} is empty: it needs a header.")
    elif not wanted.intersection(_canonical_names(header, mapping)):
        raise BrokenTableError(f"{path.name} has no header with any of {', '.join(expected.names)}: {expected.advice}.")
    names = _checked_names(path, header, mapping)
    malformed: list[int] = []
    spellings = dict(zip(names, header, strict=True))

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(" \t" + separator):
            malformed.append(row.text.count("\n") + 1)  # an unclosed quote swallows the lines after it
        return "skip"

    if any(later.strip() for later in lines[line + 1 :]) or len(lines) == _TITLE_LINES:
        with pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=line + 1, column_names=names, block_size=_BATCH_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ) as reader:
            for batch in reader:
                seen = len(malformed)
                yield pl.DataFrame(batch), sum(malformed[:seen]), spellings
                del malformed[:seen]
        # Arrow drops the handler on a thread of its own, which hangs the process if Python is exiting by then.
        weakref.finalize(set_aside, (released := threading.Event()).set)
        del reader, set_aside
        released.wait(_RELEASE_SECONDS)
    yield pl.DataFrame(schema=dict.fromkeys(names, pl.String)), sum(malformed), spellings
