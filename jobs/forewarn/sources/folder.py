"""A warehouse that is a folder of tables."""

from collections.abc import Iterator, Sequence

from forewarn.sources.files import SUFFIXES, Header, RawBatch, delta_batches, read_file
from forewarn_schemas.config import TableMapping
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.places import Place, below, files_in, kind_of, reaching

SYNTHETIC_MARKER = "SYNTHETIC.txt"


def find_table(warehouse: Place, name: str, mapping: TableMapping) -> Place | None:
    if kind_of(warehouse) != "folder":
        raise BrokenTableError(f"The warehouse {warehouse} is not a folder.")
    if mapping.file:
        return warehouse / mapping.file
    with reaching(warehouse):
        found = [path for path in warehouse.iterdir() if path.name.lower() in [name + s for s in ("", *SUFFIXES)]]
    if len(found) > 1:
        both = " and ".join(sorted(path.name for path in found))
        raise BrokenTableError(f"{warehouse} holds {both}: keep one, or set `file` under [source.tables.{name}].")
    return found[0] if found else None


def read_table(warehouse: Place, name: str, columns: Sequence[str], mapping: TableMapping) -> Iterator[RawBatch]:
    """At least one batch per file, even an empty one. A CSV file's header is found by `columns`."""
    table = find_table(warehouse, name, mapping)
    files = [table] if table else []
    if table and kind_of(table) == "folder":
        if kind_of(table / "_delta_log"):
            yield from delta_batches(table, table.name, mapping)
            return
        with reaching(table):
            files = [path for path in files_in(table) if path.name.lower().endswith(SUFFIXES)]
    if not files:
        raise BrokenTableError(f"{warehouse} has no {name} table: add {name}.csv or {name}.parquet.")
    header = Header(list(columns), f"add one, or map yours under [source.tables.{name}.columns]")
    for path in files:
        yield from read_file(path, below(warehouse, path), header, mapping)
