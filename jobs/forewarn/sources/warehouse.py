"""Which adapter gives each canonical table. Nothing after this knows what kind of source it has."""

from collections.abc import Iterator

from forewarn.sources import fhir, omop
from forewarn.sources.files import RawBatch
from forewarn.sources.focus import Focus
from forewarn.sources.folder import SYNTHETIC_MARKER
from forewarn.sources.storage import is_stored, stored_batches
from forewarn_schemas.config import Settings
from forewarn_schemas.places import kind_of
from forewarn_schemas.tables import EXAMS, Table


def is_synthetic(settings: Settings) -> bool:
    return settings.source.path is not None and kind_of(settings.source.path / SYNTHETIC_MARKER) is not None


def discovers_exams(settings: Settings) -> bool:
    source = settings.source
    if source.discover_exams is not None:
        return source.discover_exams
    listed = source.format == "fhir" and fhir.lists_exams(settings)
    return not (listed or is_stored(settings, EXAMS.name, source.mapping(EXAMS.name)))


def raw_batches(settings: Settings, table: Table, focus: Focus | None) -> Iterator[RawBatch]:
    """A table that the settings place somewhere is read from there, whatever the format of the others."""
    source, mapping = settings.source, settings.source.mapping(table.name)
    if table is EXAMS and discovers_exams(settings):
        from forewarn.archives.discovery import discover

        return discover(settings, focus)
    if not (mapping.file or mapping.table or mapping.query):
        if source.format == "fhir" and (table is not EXAMS or fhir.lists_exams(settings)):
            return fhir.read_table(settings, table, focus)
        if source.format == "omop" and table is not EXAMS:
            return omop.read_table(settings, table, focus)
    return stored_batches(settings, table.name, [column.name for column in table.columns], mapping, table.clock, focus)
