"""The warehouse as it was known at one time, for the patients whose exams a job needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forewarn.sources.canonical import GOOD, Focus, TableReader, set_aside_counts, table_readers
from forewarn.sources.feeds import ceil_hour
from forewarn.sources.history import History, known_by, read_history
from forewarn_schemas.config import STALE_AFTER_HOURS, Feed, Settings
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.variables import Kind, names_of

OBSERVATION_FEEDS: dict[Feed, Kind] = {"vitals": Kind.VITAL, "labs": Kind.LAB, "tests": Kind.TEST}
_OBSERVATION_COLUMNS = ("patient_id", "variable", "value", "cancelled", "occurred_at", "available_at", "known_at")


@dataclass(frozen=True)
class Snapshot(History):
    """A history with `exams` and `observations` among its tables."""

    selected: pl.DataFrame  # the exams to decide
    bad_exams: pl.DataFrame  # selected exams that have an id but no usable row
    exam_ids: pl.Series  # of every exam considered by `as_of`
    set_aside: dict[str, dict[str, int]]  # table -> problem -> rows, of those that were read
    unmapped_observations: int
    approximate: bool


def read_snapshot(
    settings: Settings,
    as_of: datetime,
    select: Callable[[pl.DataFrame], pl.DataFrame] = lambda exams: exams,
    triggers: Sequence[str] = (),
    *,
    focused: bool = False,
) -> Snapshot:
    """Check every table, and keep what was known at `as_of`. `select` narrows the exams, bad ones included.

    With `triggers`, each hour in which a patient has a new result of one of them stands in for an exam. If `focused`,
    other patients' old observations are passed over.
    """
    readers = table_readers(settings)
    if triggers:
        batches: Iterable[pl.DataFrame] = list(_known_observations(readers["observations"], as_of))
        exams = _lab_rounds(pl.concat(batches), triggers)
    else:
        exams = _one_row_per_exam(readers["exams"].whole(), readers["exams"])
    exams = exams.filter((pl.col("considered_at") <= as_of).fill_null(True))
    chosen = select(exams)
    selected = chosen.filter(GOOD)
    history = read_history(readers, settings.source, as_of, selected["patient_id"])
    wanted = pl.col("patient_id").is_in(selected["patient_id"].unique().implode())

    if focused and not triggers:
        try:
            batches = list(_known_observations(readers["observations"], as_of, _focus(settings, selected, as_of)))
        except BrokenTableError:  # a few patients' bad rows can be a large share of so few, so the whole table decides
            readers["observations"], focused = table_readers(settings)["observations"], False
    if not (focused or triggers):
        batches = _known_observations(readers["observations"], as_of)
    observations = []
    for rows in batches:
        for feed, kind in OBSERVATION_FEEDS.items():
            history.feeds.note(feed, rows.filter(pl.col("variable").is_in(names_of(settings.dictionary, [kind]))))
        observations.append(rows.filter(wanted))
    history.tables.update({"exams": exams.filter(GOOD, wanted), "observations": pl.concat(observations)})
    return Snapshot(
        **vars(history),
        selected=selected,
        bad_exams=chosen.filter(~GOOD),
        exam_ids=exams["exam_id"],
        set_aside=set_aside_counts(readers),
        unmapped_observations=readers["observations"].unmapped,
        approximate=any(reader.approximate for reader in readers.values()),
    )


def _focus(settings: Settings, selected: pl.DataFrame, as_of: datetime) -> Focus:
    """Far enough back to tell, for any hour at which these exams are decided, whether a feed was stale."""
    limits = STALE_AFTER_HOURS | settings.source.stale_after_hours
    reach = timedelta(hours=1 + max(limits[feed] for feed in OBSERVATION_FEEDS))
    return Focus(selected["patient_id"].unique(), (selected.select(pl.min("considered_at")).item() or as_of) - reach)


def _known_observations(reader: TableReader, as_of: datetime, focus: Focus | None = None) -> Iterator[pl.DataFrame]:
    return (batch.filter(known_by(as_of)).select(_OBSERVATION_COLUMNS) for batch in reader.batches(focus))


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
