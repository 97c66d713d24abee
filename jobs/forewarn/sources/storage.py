"""A source's tables by name, from its database or its folder."""

from collections.abc import Iterator, Sequence

from forewarn.sources import folder
from forewarn.sources.files import RawBatch
from forewarn.sources.focus import Focus
from forewarn_schemas.config import Settings, TableMapping


def in_database(settings: Settings, mapping: TableMapping) -> bool:
    return settings.source.database is not None and not mapping.file


def is_stored(settings: Settings, name: str, mapping: TableMapping) -> bool:
    if mapping.file or mapping.table or mapping.query:
        return True
    if settings.source.database is None:
        return folder.find_table(settings.warehouse, name, mapping) is not None
    from forewarn.sources.database import has_table

    return has_table(settings.source.database, name)


def stored_batches(
    settings: Settings, name: str, columns: Sequence[str], mapping: TableMapping, clock: str | None, focus: Focus | None
) -> Iterator[RawBatch]:
    if settings.source.database is None or mapping.file:
        return folder.read_table(settings.warehouse, name, columns, mapping)
    from forewarn.sources.database import Relation

    return Relation(settings.source.database, name, mapping).read(clock, focus)
