"""The exams table's rows, under the warehouse's own patient ids."""

from datetime import datetime

import polars as pl

from forewarn.sources.canonical import GOOD, TableReader
from forewarn.sources.focus import Focus
from forewarn.sources.people import Register
from forewarn.sources.warehouse import discovers_exams


def read_exams(reader: TableReader, register: Register, focus: Focus | None) -> pl.DataFrame:
    """Exams that are discovered from images know their patients by record number."""
    if not discovers_exams(reader.settings):
        return reader.whole(focus)
    if focus and focus.key == "patient_id" and len(focus.ids):
        details = register.people(focus.ids, datetime.now().astimezone()).details
        numbered = details.drop_nulls("mrn")
        focus = Focus(focus.ids.replace(numbered["patient_id"], numbered["mrn"]))
    rows = reader.whole(focus)
    return rows.with_columns(patient_id=register.patient_ids(rows["patient_id"]))


def latest_rows(reader: TableReader, register: Register, exam_ids: pl.Series, as_of: datetime) -> pl.DataFrame:
    """What the source says of these exams by `as_of`, newest row first."""
    rows = read_exams(reader, register, Focus(exam_ids, "exam_id", thin=True))
    rows = rows.filter(GOOD, pl.col("exam_id").is_in(exam_ids.implode()), pl.col("known_at") <= as_of)
    return rows.sort("known_at", descending=True, maintain_order=True)
