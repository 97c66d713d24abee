"""The warehouse as it was known at one time, for the patients whose exams a job needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.canonical import GOOD, TableReader, set_aside_counts, table_readers
from forewarn.sources.exams import read_exams
from forewarn.sources.feeds import ceil_hour
from forewarn.sources.focus import Focus
from forewarn.sources.history import History, known_by, read_history
from forewarn.sources.people import Register
from forewarn.sources.values import known_codes
from forewarn_schemas.config import Feed, Settings
from forewarn_schemas.population import MAX_WAIT_HOURS
from forewarn_schemas.tables import TABLES
from forewarn_schemas.variables import Kind, names_of

OBSERVATION_FEEDS: dict[Feed, Kind] = {"vitals": Kind.VITAL, "labs": Kind.LAB, "tests": Kind.TEST}
_OBSERVATION_COLUMNS = ("patient_id", "variable", "value", "cancelled", "occurred_at", "available_at", "known_at")


@dataclass(frozen=True)
class Snapshot(History):
    """A history with `exams` and `observations` among its tables."""

    selected: pl.DataFrame  # the exams to decide
    bad_exams: pl.DataFrame  # selected exams that have an id but no usable row
    exam_ids: pl.Series  # of every exam considered by `as_of`, in the period that was read
    set_aside: dict[str, dict[str, int]]  # table -> problem -> rows, of those that were read
    unmapped_observations: int
    approximate: bool


def read_snapshot(
    settings: Settings,
    as_of: datetime,
    select: Callable[[pl.DataFrame], pl.DataFrame] = lambda exams: exams,
    triggers: Sequence[str] = (),
    period: Focus | None = None,
    *,
    earlier_exams: bool = False,
    given: pl.DataFrame | None = None,
) -> Snapshot:
    """Check the tables, and keep what was known at `as_of`. `select` narrows the exams, bad ones included.

    With `triggers`, each hour in which a patient has a new result of one of them stands in for an exam. A `period`
    that holds all that `select` takes spares the source the rest, but for its patients' `earlier_exams` if asked.
    Rows that are `given` take the place of the exams.
    """
    readers = table_readers(settings)
    register, codes = Register(readers["patients"]), tuple(known_codes(settings))

    def known(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(known_by(as_of)).select(_OBSERVATION_COLUMNS)

    def exams_in(focus: Focus | None) -> pl.DataFrame:
        if given is not None:
            return given
        if triggers:
            reader = TableReader(TABLES["observations"], settings)
            found = _lab_rounds(reader.whole(focus and replace(focus, codes=codes), known), triggers)
        else:
            found = _one_row_per_exam(read_exams(readers["exams"], register, focus), readers["exams"])
        return found.filter((pl.col("considered_at") <= as_of).fill_null(True))

    exams = exams_in(period and replace(period, thin=False))
    chosen, exam_ids = select(exams), exams["exam_id"]
    selected = chosen.filter(GOOD)
    people = register.people(selected["patient_id"], as_of)
    wanted, focus = pl.col("patient_id").is_in(people.ids.implode()), None
    if period:
        # Far enough back to tell, for any hour at which these exams are decided, whether a feed was stale.
        first, last = selected.select(first=pl.min("considered_at"), last=pl.max("considered_at")).row(0)
        since = (first or as_of) - timedelta(hours=1 + max(settings.source.stale_after.values()))
        until = min(as_of, (last or as_of) + timedelta(hours=MAX_WAIT_HOURS))
        focus = Focus(people.ids, since=since, until=until, codes=codes, thin=period.thin)
        exams = exams_in(Focus(people.ids)) if earlier_exams else exams
    history = read_history(readers, settings.source, as_of, people, focus)

    def own(batch: pl.DataFrame) -> pl.DataFrame:
        rows = known(batch)
        for feed, kind in OBSERVATION_FEEDS.items():
            history.feeds.note(feed, rows.filter(pl.col("variable").is_in(names_of(settings.dictionary, [kind]))))
        return rows.filter(wanted)

    observations = people.shared(readers["observations"].whole(focus, own))
    history.tables.update({"exams": exams.filter(GOOD, wanted), "observations": observations})
    nobody = selected.with_columns(owners=pl.lit([], pl.List(pl.String)))
    return Snapshot(
        **vars(history),
        selected=people.with_owners(selected) if settings.source.check_patient_ids else nobody,
        bad_exams=chosen.filter(~GOOD),
        exam_ids=exam_ids,
        set_aside=set_aside_counts(readers),
        unmapped_observations=readers["observations"].unmapped.total(),
        approximate=any(reader.approximate for reader in readers.values()),
    )


def _lab_rounds(observations: pl.DataFrame, triggers: Sequence[str]) -> pl.DataFrame:
    """Shaped like exams with no images, each taken at the time of its newest sample."""
    results = observations.filter(pl.col("variable").is_in(triggers), ~pl.col("cancelled"))
    rounds = results.group_by("patient_id", considered_at=ceil_hour(pl.col("known_at")))
    return rounds.agg(acquired_at=pl.max("occurred_at"), known_at=pl.max("known_at")).with_columns(
        exam_id=pl.format("{}@{}", "patient_id", pl.col("considered_at").dt.strftime("%Y%m%dT%HZ")),
        encounter_id=pl.lit(None, pl.String),
        reported_at="known_at",
        images=pl.lit([], pl.List(pl.String)),
        problem=pl.lit(None, pl.String),
    )


def _one_row_per_exam(rows: pl.DataFrame, reader: TableReader) -> pl.DataFrame:
    """The rows known in an exam's first hour define it, and may list several images. Later ones cannot change it."""
    rows = rows.drop_nulls("exam_id").with_columns(considered_at=ceil_hour(pl.col("known_at")))
    usable = rows.filter(GOOD | ~GOOD.any().over("exam_id"))
    first = usable.filter(~GOOD | (pl.col("considered_at") == pl.col("considered_at").min().over("exam_id")))
    disagree = pl.struct("patient_id", "encounter_id", "acquired_at").n_unique() > 1
    exams = first.group_by("exam_id", maintain_order=True).agg(
        pl.exclude("image", "problem").first(),
        images=pl.col("image").drop_nulls().unique().sort(),
        problem=pl.coalesce(pl.col("problem").first(), pl.when(disagree).then(pl.lit("conflicting_rows"))),
    )
    reader.set_aside.update(
        repeated_later=len(usable) - len(first), conflicting_rows=int((exams["problem"] == "conflicting_rows").sum())
    )
    return exams
