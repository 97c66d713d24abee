"""One source table as canonical rows: typed, checked by Great Expectations, with bad rows marked."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta

import polars as pl

from forewarn.garbage import seldom_collected
from forewarn.sources.cells import as_text, canonical_word, without_placeholders
from forewarn.sources.files import RawBatch
from forewarn.sources.focus import Focus
from forewarn.sources.storage import in_database
from forewarn.sources.times import TimeReader
from forewarn.sources.values import ValueReader
from forewarn.sources.warehouse import raw_batches
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.tables import EVENTS, EXAMS, OBSERVATIONS, TABLES, Column, Table, TableName, Type

SUBGROUP = "subgroup_"
GOOD = pl.col("problem").is_null()


class TableReader:
    """Yields batches with the table's columns, `problem` (null for a good row) and, if it has a clock, `known_at`.

    A time that could be several instants takes the latest, so that nothing is known early. Encounters start at the
    earliest, and events keep both ends, as `occurred_at` and `occurred_until`.
    """

    def __init__(self, table: Table, settings: Settings) -> None:
        self.set_aside: Counter[str] = Counter()
        self.unmapped: Counter[str] = Counter()  # by code
        self.approximate = False  # whether some row's `available_at` had to be assumed
        self._table, self.settings = table, settings
        self._mapping = settings.source.mapping(table.name)
        # Whether a focus leaves out other rows.
        self.narrows = in_database(settings, self._mapping) or (
            table is OBSERVATIONS and settings.source.format == "fhir"
        )
        self._values = ValueReader(settings.dictionary, settings.source) if table is OBSERVATIONS else None
        self._times = {
            column.name: TimeReader(f"{table.name}: `{column.name}`", settings.timezone, settings.source.date_order)
            for column in table.columns
        }

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self.batches()

    def batches(self, focus: Focus | None = None) -> Iterator[pl.DataFrame]:
        # Checks cover whole files, in bounded pieces: a short tail of a file is too little to judge by itself.
        origin, readable = "", list[pl.DataFrame]()
        for batch in raw_batches(self.settings, self._table, focus):
            if batch.origin != origin or (len(batch.rows) > 10_000 and readable):
                self._check(origin, readable)
                origin, readable = batch.origin, []
                self._check_header(batch)
            raw = batch.rows
            if focus and focus.thin and focus.since and self._values:
                raw = self._within(raw, focus.ids, focus.since)
            rows, checks = self._parse(raw)
            readable += [checks.with_columns(row=True), pl.select(row=pl.repeat(False, batch.malformed))]
            self.set_aside.update(
                dict(rows["problem"].drop_nulls().value_counts().rows()), malformed_row=batch.malformed
            )
            yield rows
        self._check(origin, readable)

    def whole(
        self, focus: Focus | None = None, keep: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    ) -> pl.DataFrame:
        try:
            with seldom_collected():
                return pl.concat(map(keep, self.batches(focus)), how="diagonal")
        except BrokenTableError:
            if not (focus and (focus.thin or self.narrows)):
                raise
        # A few patients' bad rows can be a large share of so few, so the whole table decides.
        self.set_aside.clear()
        self.unmapped.clear()
        return self.whole(None, keep)

    def _within(self, raw: pl.DataFrame, patients: pl.Series, since: datetime) -> pl.DataFrame:
        """The rows that are passed over still show the order of day and month, and the decimal mark."""
        if self._values:
            self._values.learn_mark(raw)
        old = ~as_text(raw["patient_id"]).is_in(patients.implode()).fill_null(False)
        since -= timedelta(hours=self._mapping.delay_hours)
        for name in (name for name in ("occurred_at", "available_at") if name in raw):
            cells = raw[name] if raw[name].dtype.is_temporal() else as_text(raw[name])
            old &= (self._times[name].spans(cells)["latest"] < since).fill_null(cells.is_null())
        return raw.filter(~old)

    def _check_header(self, batch: RawBatch) -> None:
        from forewarn_schemas import expectations  # seconds of loading, which Spark can use to start

        if missing := expectations.missing_columns(self._table, batch.rows.columns):
            raise BrokenTableError(
                f"{batch.origin} has no column {', '.join(missing)}: add it, "
                f"or map yours under [source.tables.{self._table.name}.columns]."
            )

    def _check(self, origin: str, pieces: list[pl.DataFrame]) -> None:
        if not pieces:
            return
        from forewarn_schemas import expectations

        readable = pl.concat(pieces, how="diagonal").fill_null(True)
        if all(cells.all() for cells in readable):
            readable = readable.head(1)  # it stands for the rest
        for name in expectations.broken_columns(readable.to_pandas(), self.settings.source.max_bad_share):
            count = f"{(~readable[name]).sum():,} of {len(readable):,} rows"
            if name == "row":
                raise BrokenTableError(f"{origin}: {count} do not have the header's number of fields.")
            column = next(column for column in self._table.columns if column.name == name)
            raise BrokenTableError(f"{origin}: `{name}` is blank or unreadable in {count}; {self._advice(column)}.")

    def _advice(self, column: Column) -> str:
        if column.type is Type.WORD and column.closed:
            section = f"[source.tables.{self._table.name}.words.{column.name}]"
            return f"map your words onto {', '.join(column.words)} under {section}"
        if column.type is Type.TIME:
            return "write times like 2020-11-07T14:30:00-05:00"
        return "write dates like 1962-08-13" if column.type is Type.DATE else "check the export and the column mapping"

    def _cells(self, raw: pl.DataFrame) -> pl.DataFrame:
        table = self._table
        types = {column.name: column.type for column in table.columns}
        kept = [cells for cells in raw if cells.name in types or table.keeps_other_columns]
        rows = pl.DataFrame(
            cells if cells.dtype.is_temporal() and types.get(cells.name) in (Type.TIME, Type.DATE) else as_text(cells)
            for cells in kept
        )
        rows = rows.rename({name: SUBGROUP + name for name in rows.columns if name not in types})
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in types if name not in rows.columns)
        optional = [c.name for c in table.columns if c.may_be_blank and rows[c.name].dtype == pl.String]
        rows = rows.with_columns(without_placeholders(pl.col(name)) for name in optional)
        return rows.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in types))

    def _parse(self, raw: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows, and whether each cell was readable."""
        table, rows = self._table, self._cells(raw)
        if self._values:
            rows, others = self._values.known(rows)
            self.unmapped.update(dict(others.value_counts().rows()))

        readable = {}
        for column in table.columns:
            blank = rows[column.name].is_null()
            rows = self._typed(rows, column)
            readable[column.name] = rows[column.name].is_not_null() | (blank & column.may_be_blank)
        checks = pl.DataFrame(readable)
        problems = [pl.when(~cells).then(pl.lit(f"unreadable_{cells.name}")) for cells in checks]
        rows = rows.with_columns(problem=pl.coalesce(problems))
        if self._values:
            rows = self._values.read(rows.with_row_index()).sort("index")
            checks = checks.with_columns(value=rows["value_problem"].ne_missing("unreadable_value"))
            rows = rows.with_columns(problem=pl.coalesce("problem", "value_problem"))
        if table.clock:
            occurred = pl.col("occurred_until" if table is EVENTS else table.clock)
            self.approximate |= (rows["available_at"].is_null() & rows["problem"].is_null()).any()
            available = pl.col("available_at").fill_null(occurred + timedelta(hours=self._mapping.delay_hours))
            rows = rows.with_columns(
                available, known_at=pl.max_horizontal(available, occurred), assumed=pl.col("available_at").is_null()
            )
        return rows, checks

    def _typed(self, rows: pl.DataFrame, column: Column) -> pl.DataFrame:
        name = column.name
        if column.type is Type.WORD:
            return rows.with_columns(canonical_word(column, self._mapping.words.get(name, {})).alias(name))
        if column.type is Type.DATE:
            return rows.with_columns(self._times[name].dates(rows[name]).alias(name))
        if column.type is Type.TEXT:
            return rows
        if self._table is EVENTS and name == "occurred_at":
            spans = self._times[name].periods(rows[name])
            return rows.with_columns(occurred_at=spans["earliest"], occurred_until=spans["latest"])
        spans = self._times[name].spans(rows[name])
        if self._table is EXAMS and name == "acquired_at":  # every window is measured from it, so a day is not enough
            return rows.with_columns(acquired_at=pl.when(~spans["whole_day"]).then(spans["latest"]))
        return rows.with_columns(spans["earliest" if name == "started_at" else "latest"].alias(name))


def table_readers(settings: Settings) -> dict[TableName, TableReader]:
    return {name: TableReader(table, settings) for name, table in TABLES.items()}


def set_aside_counts(readers: Mapping[TableName, TableReader]) -> dict[str, dict[str, int]]:
    return {name: dict(sorted((+reader.set_aside).items())) for name, reader in readers.items() if +reader.set_aside}
