"""FHIR R4 bulk exports as canonical tables. A resource may come again, changed, withdrawn or deleted."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from forewarn.sources.fhir_rows import Converter, Row, referred_id, stated_time
from forewarn.sources.files import RawBatch
from forewarn.sources.focus import ANY_ZONE, Focus
from forewarn.sources.ndjson import Export, Resource
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.tables import CANCELLED, Table

_REVISED = ("amended", "corrected", "entered-in-error", "cancelled")
_NEVER, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_INVALID = (AttributeError, KeyError, TypeError, ValueError)
_KEY = ("patient_id", "code", "kind", "occurred_at")


@dataclass(frozen=True, slots=True)
class _Version:
    updated: datetime
    available: datetime | None
    rows: list[Row]


def lists_exams(settings: Settings) -> bool:
    return "ImagingStudy" in Export(settings.warehouse).files


def _instant(text: str | None) -> datetime | None:
    return moment if text and (moment := datetime.fromisoformat(text)).tzinfo else None


def _in_focus(export: Export, focus: Focus, settings: Settings) -> set[object]:
    """The ids of observations with a version in `focus`. Dates are compared as text, with room for any zone."""
    margin = ANY_ZONE + timedelta(hours=settings.source.mapping("observations").delay_hours)
    first = f"{focus.since - margin:%F}" if focus.since else "9999"
    last = f"{focus.until + margin:%F}" if focus.until else "9999"
    patients, dated, wanted = set(focus.ids), settings.source.fhir.use_last_updated, set[object]()
    for number, resource in enumerate(export.resources("Observation")):
        with suppress(*_INVALID):  # so that it is read, and refused
            taken = stated_time(resource, "effective") or first
            updated = resource.get("meta", {}).get("lastUpdated", "") if dated else ""
            recent = max(taken, resource.get("issued", ""), updated) >= first and taken < last
            if not (recent or referred_id(resource.get("subject")) in patients):
                continue
        wanted.add(resource.get("id", number))
    return wanted


def _versions(
    export: Export, kind: str, convert: Callable[[Resource], Iterator[Row]], dated: bool, only: set[object] | None
) -> Iterator[list[_Version]]:
    """Of each resource, oldest first. `dated` is whether a version became available when it was last updated."""
    found: dict[object, list[_Version]] = defaultdict(list)
    for number, resource in enumerate(export.resources(kind)):
        if only is not None and resource.get("id", number) not in only:
            continue
        try:
            updated, issued = _instant(resource.get("meta", {}).get("lastUpdated")), _instant(resource.get("issued"))
            rows = list(convert(resource))
        except _INVALID:
            raise BrokenTableError(f"{kind} resource number {number + 1:,} is not valid FHIR R4.") from None
        known = found[resource.get("id", number)]
        available = issued or (updated if dated else None)
        if issued and updated and resource.get("status") in _REVISED:
            available = max(issued, updated)
        known.append(_Version(updated or issued or _NEVER, available, rows))
    for key, when in export.deletions(kind):
        found[key].append(_Version(_instant(when) or _LAST, _instant(when), []))
    return (sorted(versions, key=lambda version: version.updated) for versions in found.values())


def _with_corrections(resources: Iterator[list[_Version]]) -> list[Row]:
    """Every version's rows, and a cancellation of those that no resource stands by any longer."""
    rows, standing, dropped = [], set(), []
    for versions in resources:
        seen: list[Row] = []
        for version, later in zip(versions, [*versions[1:], None], strict=True):
            # With no time to tell them apart, only the last of several versions can be trusted.
            kept = version.rows if later is None or later.available else []
            moved = {"available_at": version.updated} if seen and version.available else {}
            new = [row for row in kept if row not in seen]
            rows += [row | {"available_at": version.available} | moved for row in new]
            if later and later.available:
                dropped += [
                    row | {"status": CANCELLED, "available_at": max(later.available, later.updated)} for row in kept
                ]
            seen = kept
        standing |= {tuple(map(row.get, _KEY)) for row in versions[-1].rows}
    return rows + [row for row in dropped if tuple(map(row.get, _KEY)) not in standing]


def read_table(settings: Settings, table: Table, focus: Focus | None) -> Iterator[RawBatch]:
    export = Export(settings.warehouse)
    convert, dated = Converter(settings, export), settings.source.fhir.use_last_updated
    parts = {
        "patients": [("Patient", convert.patient)],
        "encounters": [("Encounter", convert.encounter)],
        "exams": [("ImagingStudy", convert.study)],
        "observations": [("Observation", convert.observation), ("Condition", convert.condition)],
        "events": [("Patient", convert.death), ("Encounter", convert.icu), ("Procedure", convert.procedure)],
    }
    rows: list[Row] = []
    for kind, one in parts[table.name]:
        only = _in_focus(export, focus, settings) if focus and kind == "Observation" else None
        # The others are updated long after the fact, so their times say nothing of when it was known.
        if kind in ("Observation", "Procedure"):
            rows += _with_corrections(_versions(export, kind, one, dated, only))
        else:
            rows += [row for versions in _versions(export, kind, one, False, only) for row in versions[-1].rows]
    for row in rows:
        if moment := row.get("available_at"):
            row["available_at"] = moment.isoformat()
    schema = {column.name: pl.String for column in table.columns}
    yield RawBatch(f"The FHIR export's {table.name}", pl.DataFrame(rows, schema, strict=False), 0, {})
