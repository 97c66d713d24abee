"""OMOP CDM 5.4 as canonical tables, from files or from a database."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from forewarn.sources.cells import as_text, without_placeholders
from forewarn.sources.files import RawBatch
from forewarn.sources.focus import Focus
from forewarn.sources.storage import is_stored, stored_batches
from forewarn.sources.times import TimeReader
from forewarn.sources.values import ICD_DETAIL, known_codes
from forewarn_schemas.config import Settings, TableMapping
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.standards import OMOP_VOCABULARY
from forewarn_schemas.tables import Table

_STILL_A_PATIENT = 32220
_SEXES = {"8507": "male", "8532": "female"}
_MIDNIGHT = r"(?i)[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? ?am) ?(z|[+\-]\d\d(:?\d\d)?)?$"
_QUALIFIER = r"(?i)\s*\(qualifier value\)$"


@dataclass(frozen=True)
class _Rows:
    """One batch of an OMOP table, as text. An absent column reads as blank."""

    frame: pl.DataFrame
    settings: Settings

    def __getitem__(self, name: str) -> pl.Expr:
        return without_placeholders(pl.col(name)) if name in self.frame else pl.lit(None, pl.String)

    def among(self, name: str, concepts: Sequence[int]) -> pl.Expr:
        return self[name].is_in([str(concept) for concept in concepts]).fill_null(False)

    def named(self, name: str, sets: Mapping[str, Sequence[int]]) -> pl.Expr:
        words = {str(concept): word for word, concepts in sets.items() for concept in concepts}
        return self[name].replace_strict(words, default=None, return_dtype=pl.String)

    def time(self, stem: str, day: str = "day") -> pl.Expr:
        """By convention, a time that is not known is written as midnight."""
        stated, date = self[f"{stem}_datetime"], self[day].str.replace(_MIDNIGHT, "")
        unknown = stated.str.contains(_MIDNIGHT) & self.settings.source.omop.midnight_is_unknown
        return pl.coalesce(pl.when(~unknown).then(stated), date)

    def dates(self, text: pl.Expr) -> pl.Expr:
        reader = TimeReader("An OMOP table", None, self.settings.source.date_order)
        return pl.lit(reader.dates(self.frame.select(text).to_series()))

    def events(self, kind: pl.Expr, occurred_at: pl.Expr) -> pl.DataFrame:
        rows = self.frame.select("patient_id", kind=kind, occurred_at=occurred_at, available_at=self["available_at"])
        return rows.drop_nulls("kind")


def _person(rows: _Rows) -> pl.DataFrame:
    """A birthday that is not stated is taken to be in mid-year."""
    born = pl.format(
        "{}-{}-{}", rows["year_of_birth"], rows["month_of_birth"].fill_null("7"), rows["day_of_birth"].fill_null("1")
    )
    return rows.frame.select(
        "patient_id",
        birth_date=pl.coalesce(rows["birth_datetime"], born),
        sex=rows["gender_concept_id"].replace_strict(_SEXES, default=None),
        mrn=rows["mrn"],
        race=rows["race_concept_id"],
        ethnicity=rows["ethnicity_concept_id"],
    )


def _visit(rows: _Rows) -> pl.DataFrame:
    sets = rows.settings.source.omop
    setting = rows.named(
        "visit_concept_id", {"outpatient": sets.outpatient, "inpatient": sets.inpatient, "ed": sets.ed}
    )
    start, end = rows.time("visit_start"), rows.time("visit_end", "visit_end_date")
    # An emergency visit whose end is not known gets its start as its end. It is taken to last through the next day.
    next_day = rows.dates(rows["day"]).dt.offset_by("1d").cast(pl.String)
    ended = (
        pl.when(rows.among("visit_type_concept_id", [_STILL_A_PATIENT]))
        .then(None)
        .when(setting == "ed", start == end)
        .then(next_day)
        .otherwise(end)
    )
    return rows.frame.select(
        "patient_id",
        encounter_id=rows["visit_occurrence_id"],
        setting=setting.fill_null("outpatient"),
        started_at=start,
        ended_at=ended,
        disposition=pl.when(ended.is_not_null()).then(rows.named("discharged_to_concept_id", sets.discharged_to)),
        care_site=rows["care_site_id"],
    )


def _measurement(rows: _Rows) -> pl.DataFrame:
    sets, known = rows.settings.source.omop, list(known_codes(rows.settings))
    concept = rows["measurement_concept_id"].replace("0", None)
    standard, local = concept.replace(OMOP_VOCABULARY["codes"]), rows["measurement_source_value"]
    code = pl.coalesce(*(pl.when(c.str.to_lowercase().is_in(known)).then(c) for c in (concept, standard, local)))
    units = OMOP_VOCABULARY["units"] | {str(number): unit for number, unit in sets.units.items()}
    # The source's own unit is of the value before any conversion, so it stands in only for a missing concept.
    unit = rows["unit_concept_id"].replace("0", None)
    unit = pl.coalesce(unit.replace_strict(units, default="concept " + unit), rows["unit_source_value"])
    answer = rows.named("value_as_concept_id", {"yes": sets.positive, "no": sets.negative})
    return rows.frame.select(
        "patient_id",
        code=pl.coalesce(code, concept, local, pl.lit("0")),
        value=pl.coalesce(rows["value_as_number"], answer, rows["value_source_value"].str.replace(_QUALIFIER, "")),
        unit=unit,
        occurred_at=rows.time("measurement"),
        available_at=rows["available_at"],
    )


def _condition(rows: _Rows) -> pl.DataFrame:
    code = rows["condition_source_value"].str.replace(ICD_DETAIL, "${1}")
    known = code.str.to_lowercase().is_in(list(known_codes(rows.settings)))
    times = {"occurred_at": rows.time("condition_start"), "available_at": rows["available_at"]}
    return rows.frame.filter(known).select("patient_id", code=code, value=pl.lit("yes"), **times)


def _icu(rows: _Rows, stem: str) -> pl.DataFrame:
    sets = rows.settings.source.omop
    in_icu = rows.among(f"{stem}_concept_id", sets.icu) | rows.among("care_site_id", sets.icu_care_sites)
    return rows.events(pl.when(in_icu).then(pl.lit("icu")), rows.time(f"{stem}_start"))


def _procedure(rows: _Rows) -> pl.DataFrame:
    return rows.events(rows.named("procedure_concept_id", rows.settings.source.omop.procedures), rows.time("procedure"))


def _device(rows: _Rows) -> pl.DataFrame:
    kind = rows.named("device_concept_id", rows.settings.source.omop.devices)
    return rows.events(kind, rows.time("device_exposure_start"))


def _death(rows: _Rows) -> pl.DataFrame:
    """Where only the month or the year is known, the date is its last day, and there is no time."""
    day, undated = rows.dates(rows["day"]), rows["death_datetime"].is_null()
    occurred = (
        pl.when(undated, day.dt.strftime("%m%d") == "1231")
        .then(day.dt.strftime("%Y"))
        .when(undated, day == day.dt.month_end())
        .then(day.dt.strftime("%Y-%m"))
        .otherwise(rows.time("death"))
    )
    return rows.events(pl.lit("death"), occurred)


@dataclass(frozen=True)
class _Part:
    table: str
    day: str | None
    needs: tuple[str, ...]
    convert: Callable[[_Rows], pl.DataFrame]
    optional: bool = False


_VISIT = ("visit_occurrence", "visit_start_date", ("visit_occurrence_id", "visit_concept_id", "visit_end_date"))
_PARTS = {
    "patients": [_Part("person", None, ("year_of_birth",), _person)],
    "encounters": [_Part(*_VISIT, _visit)],
    "observations": [
        _Part("measurement", "measurement_date", ("measurement_concept_id",), _measurement),
        _Part("condition_occurrence", "condition_start_date", (), _condition, optional=True),
    ],
    "events": [
        _Part(*_VISIT, partial(_icu, stem="visit")),
        _Part(
            "visit_detail", "visit_detail_start_date", ("visit_detail_concept_id",), partial(_icu, stem="visit_detail")
        ),
        _Part("procedure_occurrence", "procedure_date", ("procedure_concept_id",), _procedure),
        _Part("device_exposure", "device_exposure_start_date", ("device_concept_id",), _device),
        _Part("death", "death_date", (), _death),
    ],
}


def read_table(settings: Settings, table: Table, focus: Focus | None) -> Iterator[RawBatch]:
    sets = settings.source.omop
    for part in _PARTS[table.name]:
        if (part.convert is _device and not sets.devices) or (
            part.optional and not is_stored(settings, part.table, TableMapping())
        ):
            continue
        columns = {"patient_id": "person_id"} | ({"day": part.day} if part.day else {})
        if sets.loaded_at and table.name in ("observations", "events"):
            columns["available_at"] = sets.loaded_at
        mapping = TableMapping(columns=columns, delay_hours=settings.source.mapping(table.name).delay_hours)
        wanted = focus and replace(focus, codes=(), key="person_source_value" if focus.key == "mrn" else focus.key)
        for batch in stored_batches(settings, part.table, [*columns, *part.needs], mapping, "day", wanted):
            if absent := [name for name in part.needs if name not in batch.rows]:
                raise BrokenTableError(f"{batch.origin} has no column {absent[0]}, which OMOP CDM 5.4 requires.")
            text = pl.DataFrame(map(as_text, batch.rows)).rename({"person_source_value": "mrn"}, strict=False)
            yield replace(
                batch, rows=part.convert(_Rows(text.filter(pl.any_horizontal(pl.all().is_not_null())), settings))
            )
