"""One table in a CSV, Parquet or Excel file, or in a Delta folder."""

import csv
import io
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date, datetime
from itertools import chain, islice
from zipfile import BadZipFile, ZipFile

import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from deltalake.exceptions import DeltaError
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from forewarn_schemas.config import TableMapping
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.places import Place, is_remote, reaching

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".parquet", ".xlsx")
MAX_WORKBOOK_BYTES = 1 << 30  # unpacked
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


def read_file(path: Place, origin: str, expected: Header, mapping: TableMapping) -> Iterator[RawBatch]:
    try:
        with reaching(path) if is_remote(path) else nullcontext():
            content = path.read_bytes() if is_remote(path) and path.suffix.lower() != ".parquet" else None
        if path.suffix.lower() == ".parquet":
            batches = _parquet_batches(path, mapping)
        elif path.suffix.lower() == ".xlsx":
            batches = _csv_batches(path, _first_sheet(path, content), expected, mapping)
        else:
            batches = _csv_batches(path, content, expected, mapping)
        yield from (RawBatch(origin, *batch) for batch in batches)
    except UnicodeError:
        raise BrokenTableError(f"{origin} is not UTF-8 text: save it as CSV UTF-8.") from None
    except (OSError, csv.Error, pa.ArrowException, BadZipFile) as error:  # their messages can quote a row
        cause = getattr(error, "strerror", None) or "it is damaged, still being written, or not UTF-8"
        raise BrokenTableError(f"Cannot read {origin}: {cause}.") from None


def _canonical_names(header: list[str], mapping: TableMapping) -> list[str]:
    """A column that bears the name of a mapped one gives way to it."""
    renames = {plain_name(name): f"source_{name}" for name in mapping.columns}
    renames |= {plain_name(source): canonical for canonical, source in mapping.columns.items()}
    return [renames.get(name, name) or f"unnamed_{i}" for i, name in enumerate(map(plain_name, header))]


def checked_names(origin: str, header: list[str], mapping: TableMapping) -> list[str]:
    names = _canonical_names(header, mapping)
    if len(set(names)) < len(names):
        positions = [i + 1 for i, name in enumerate(names) if names.count(name) > 1]
        raise BrokenTableError(f"{origin}: columns {positions} repeat a name; give each its own.")
    if absent := [source for canonical, source in mapping.columns.items() if canonical not in names]:
        raise BrokenTableError(f"{origin} has no column {absent[0]}, which the configuration maps.")
    return names


def _parquet_batches(path: Place, mapping: TableMapping) -> Iterator[_Batch]:
    with (
        path.open("rb") if is_remote(path) else nullcontext(path) as source,
        pyarrow.parquet.ParquetFile(source, coerce_int96_timestamp_unit="us") as file,
    ):
        names = checked_names(path.name, file.schema_arrow.names, mapping)
        batches = file.iter_batches(_BATCH_ROWS) if file.metadata.num_rows else [file.schema_arrow.empty_table()]
        for batch in batches:
            yield (
                pl.DataFrame(batch.rename_columns(names)).drop(cs.nested() | cs.binary()),
                0,
                dict(zip(names, file.schema_arrow.names, strict=True)),
            )


def delta_batches(folder: Place, origin: str, mapping: TableMapping) -> Iterator[RawBatch]:
    """Through the table's log, since its folder also holds the rows that were replaced."""
    with reaching(folder):
        try:
            rows = pl.scan_delta(str(folder))
            header = rows.collect_schema().names()
            spellings = dict(zip(checked_names(origin, header, mapping), header, strict=True))
            rows = rows.rename({source: name for name, source in spellings.items()}).drop(cs.nested() | cs.binary())
            for batch in chain([rows.head(0).collect()], rows.collect_batches(chunk_size=_BATCH_ROWS)):
                yield RawBatch(origin, batch, 0, spellings)
        except pl.exceptions.PolarsError, DeltaError:
            raise BrokenTableError(f"Cannot read the Delta table {origin}: its log or a file is damaged.") from None


def _first_sheet(path: Place, content: bytes | None) -> bytes:
    """As CSV. A workbook cannot tell a date from its midnight, so a column with no other time holds dates."""
    content = content or path.read_bytes()
    if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) > MAX_WORKBOOK_BYTES:
        raise BrokenTableError(f"{path.name} unpacks to over {MAX_WORKBOOK_BYTES >> 20:,} MiB: save it as CSV.")
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        shown = (sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
        sheets = [
            rows for name in shown if (rows := workbook.get_sheet_by_name(name, load_merged_cells=False).to_python())
        ]
    except CalamineError:
        raise BadZipFile from None
    if len(sheets) != 1:
        raise BrokenTableError(
            f"{path.name} has {len(sheets)} sheets with content: save the table in a file by itself."
        )
    columns = []
    for cells in zip(*sheets[0], strict=True):
        timed = any(isinstance(cell, datetime) for cell in cells)
        columns.append([_cell_text(cell, timed) for cell in cells])
    csv.writer(text := io.StringIO()).writerows(zip(*columns, strict=True))
    return text.getvalue().encode()


def _cell_text(cell: object, timed: bool) -> str:
    if isinstance(cell, float):  # no reader of numbers can take its mark for a thousands'
        return str(int(cell)) if cell.is_integer() else f"{cell!r}{'0' * (len(repr(cell).partition('.')[2]) == 3)}"
    return f"{cell} 00:00" if timed and type(cell) is date else str(cell)


def _csv_batches(path: Place, content: bytes | None, expected: Header, mapping: TableMapping) -> Iterator[_Batch]:
    def opened() -> pa.NativeFile:
        compression = "gzip" if path.suffix.lower() == ".gz" else None
        return pa.input_stream(str(path) if content is None else pa.py_buffer(content), compression)

    # The header is the line, and the separator the character, that yield the most canonical names.
    with io.TextIOWrapper(opened(), encoding="utf-8-sig") as file:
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
    names = checked_names(path.name, header, mapping)
    malformed: list[int] = []
    spellings = dict(zip(names, header, strict=True))

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(" \t" + separator):
            malformed.append(row.text.count("\n") + 1)  # an unclosed quote swallows the lines after it
        return "skip"

    if any(later.strip() for later in lines[line + 1 :]) or len(lines) == _TITLE_LINES:
        with pyarrow.csv.open_csv(
            opened(),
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
