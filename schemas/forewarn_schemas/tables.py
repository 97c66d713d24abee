"""The canonical tables that every source maps onto."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

TableName = Literal["patients", "encounters", "exams", "observations", "events"]


class Type(StrEnum):
    TEXT = "text"
    WORD = "word"  # text from a vocabulary; letter case and separators do not matter
    DATE = "date"
    TIME = "time"


@dataclass(frozen=True)
class Column:
    name: str
    type: Type = Type.TEXT
    required: bool = True
    may_be_blank: bool = False
    # Each canonical word with its other spellings. Other words are unreadable if `closed`, and kept otherwise.
    words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    closed: bool = False


@dataclass(frozen=True)
class Table:
    name: TableName
    columns: tuple[Column, ...]
    clock: str | None  # the column that says when a row occurred
    keeps_other_columns: bool = False  # as subgroups


def _optional(name: str, type: Type = Type.TEXT, words: Mapping[str, tuple[str, ...]] | None = None) -> Column:
    return Column(name, type, required=False, may_be_blank=True, words=words or {})


FEW_ROWS = 4  # so many bad rows never break a table, unless they are all that it has
CANCELLED = "cancelled"
CANCELLED_SPELLINGS = ("canceled", "entered in error", "deleted", "retracted")
ADVERSE_EVENTS = ("icu", "intubation", "death")
ADMISSION = "admission"  # the start of an inpatient encounter, as a kind of event
# After these, an absent event is not evidence that none occurred.
LOST_TO_FOLLOW_UP = ("transfer", "hospice", "died")

_PATIENT = Column("patient_id")
_AVAILABLE = _optional("available_at", Type.TIME)
_STATUS = _optional("status", Type.WORD, {CANCELLED: CANCELLED_SPELLINGS})
_SETTINGS = {
    "ed": ("emergency", "emer", "er"),
    "inpatient": ("imp", "ip"),
    "outpatient": ("amb", "ambulatory", "op"),
}
_DISPOSITIONS = {
    "transfer": ("transferred", "transfer out", "other hospital", "another hospital", "acute hospital", "other hcf"),
    "hospice": ("home hospice", "hospice home", "hospice facility"),
    "died": ("death", "dead", "deceased", "expired", "exp"),
}
_EVENT_KINDS = {
    "icu": ("icu admission", "intensive care"),
    "intubation": ("intubated", "invasive ventilation"),
    "death": ("died", "deceased", "expired"),
    "do_not_intubate": ("dni",),
    "non_invasive_ventilation": ("niv", "noninvasive ventilation"),
    "high_flow_oxygen": ("hfnc", "high flow nasal cannula"),
    "vasopressor": ("vasopressors",),
}

PATIENTS = Table(
    "patients",
    (
        _PATIENT,
        _optional("birth_date", Type.DATE),
        _optional("sex", Type.WORD, {"female": ("f",), "male": ("m",)}),
        _optional("mrn"),
        _optional("merged_into"),
        _optional("merged_at", Type.TIME),
    ),
    clock=None,
    keeps_other_columns=True,
)
ENCOUNTERS = Table(
    "encounters",
    (
        Column("encounter_id"),
        _PATIENT,
        Column("setting", Type.WORD, words=_SETTINGS, closed=True),
        Column("started_at", Type.TIME),
        _optional("ended_at", Type.TIME),
        _optional("disposition", Type.WORD, _DISPOSITIONS),
        _AVAILABLE,
    ),
    clock="started_at",
    keeps_other_columns=True,
)
EXAMS = Table(
    "exams",
    (
        Column("exam_id"),
        _PATIENT,
        _optional("encounter_id"),
        Column("acquired_at", Type.TIME),
        _AVAILABLE,
        _optional("reported_at", Type.TIME),
        Column("image", may_be_blank=True),
    ),
    clock="acquired_at",
    keeps_other_columns=True,
)
OBSERVATIONS = Table(
    "observations",
    (
        _PATIENT,
        Column("code"),
        Column("value", may_be_blank=True),
        _optional("unit"),
        Column("occurred_at", Type.TIME),
        _AVAILABLE,
        _STATUS,
    ),
    clock="occurred_at",
)
EVENTS = Table(
    "events",
    (_PATIENT, Column("kind", Type.WORD, words=_EVENT_KINDS), Column("occurred_at", Type.TIME), _AVAILABLE, _STATUS),
    clock="occurred_at",
)
TABLES: Mapping[TableName, Table] = {t.name: t for t in (PATIENTS, ENCOUNTERS, EXAMS, OBSERVATIONS, EVENTS)}
