"""A warehouse that is a SQL database. Rows are chosen there, with bound parameters."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import batched, pairwise
from typing import Any

import polars as pl
import sqlalchemy as sa

from forewarn.sources.cells import as_text
from forewarn.sources.files import RawBatch, checked_names
from forewarn.sources.focus import ANY_ZONE, Focus
from forewarn.sql import connected
from forewarn_schemas.config import TableMapping
from forewarn_schemas.connections import Database

_BATCH_ROWS = 100_000
_IDS_PER_QUERY = 1000  # Oracle's limit on a list
_SLICE, _MOST_SLICES = timedelta(days=7), 64
Condition = sa.ColumnElement[bool]


def table_name(database: Database, name: str) -> tuple[str | None, str]:
    schema, _, table = name.rpartition(".")
    return schema or database.in_schema, table


def has_table(database: Database, name: str) -> bool:
    schema, table = table_name(database, name)
    with connected(database, f"looking for {name}") as connection:
        return sa.inspect(connection).has_table(table, schema)


def _series(name: str, cells: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 and kinds <= {str, float, date, datetime}:
        return pl.Series(name, cells)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


@dataclass(frozen=True)
class Relation:
    """A table or a query."""

    database: Database
    name: str
    mapping: TableMapping

    def _select(self, column: str | None = None) -> sa.Select[Any]:
        if query := self.mapping.query:
            text = query.strip().rstrip(";").replace(":", "\\:") + "\n"
            source: Any = sa.text(text).columns().subquery("source_rows")
        else:
            schema, table = table_name(self.database, self.mapping.table or self.name)
            source = sa.table(table, schema=schema)
        return sa.select(sa.column(column) if column else sa.literal_column("*")).select_from(source)

    def _results(self, statement: sa.Select[Any]) -> Iterator[tuple[list[str], Sequence[Sequence[Any]]]]:
        with connected(self.database, f"reading {self.name}") as connection:
            result = connection.execution_options(postgresql_readonly=True, yield_per=_BATCH_ROWS).execute(statement)
            header = list(result.keys())
            yield header, []
            yield from ((header, rows) for rows in result.partitions())

    def _batches(self, *conditions: Condition) -> Iterator[RawBatch]:
        for header, rows in self._results(self._select().where(*conditions)):
            names = checked_names(self.name, header, self.mapping)
            columns = zip(*rows, strict=True) if rows else [()] * len(names)
            frame = pl.DataFrame(_series(*each) for each in zip(names, columns, strict=True))
            yield RawBatch(self.name, frame, 0, dict(zip(names, header, strict=True)))

    def _sample(self, column: str) -> Any:
        """A query's columns have no declared type, so a value shows it."""
        *_, (_, rows) = self._results(self._select(column).where(sa.column(column).is_not(None)).limit(1))
        return rows[0][0] if rows else None

    def _by_id(self, column: str, ids: pl.Series) -> list[Condition]:
        kind, values = type(self._sample(column)), []
        for text in ids.drop_nulls().unique().sort():
            with suppress(ValueError, TypeError, ArithmeticError):  # such a column cannot hold that id
                values.append(kind(text))
        return [sa.column(column).in_(some) for some in batched(values, _IDS_PER_QUERY, strict=False)]

    def _by_time(self, columns: list[str], since: datetime, until: datetime) -> list[Condition]:
        """Slices by the first column, which together hold each wanted row once."""
        samples = {column: self._sample(column) for column in columns}
        if not all(sample is None or isinstance(sample, date) for sample in samples.values()):
            return [sa.true()]  # times kept as text cannot be compared

        def bound(column: str, moment: datetime, outwards: int = 0) -> Any:
            if getattr(samples[column], "tzinfo", None):
                return moment
            return (moment + outwards * ANY_ZONE).astimezone(UTC).replace(tzinfo=None)

        clock: sa.ColumnClause[Any] = sa.column(columns[0])
        start = since - timedelta(hours=self.mapping.delay_hours)
        if samples[columns[0]] is None:
            return [sa.true()]
        count = max(1, min(_MOST_SLICES, (until - start) // _SLICE))
        inner = [bound(columns[0], start + (until - start) * i / count) for i in range(1, count)]
        cuts = [bound(columns[0], start, -1), *inner, bound(columns[0], until + timedelta(seconds=1), 1)]
        late = [sa.column(name) >= bound(name, since, -1) for name in columns[1:] if samples[name] is not None]
        slices = [sa.and_(clock >= first, clock < last) for first, last in pairwise(cuts)]
        return [clock.is_(None), *(sa.and_(clock < cuts[0], each) for each in late), *slices]

    def read(self, clock: str | None, focus: Focus | None) -> Iterator[RawBatch]:
        if focus is None:
            yield from self._batches()
            return
        (header,) = self._batches(sa.false())
        yield header
        own, always = header.spellings, []
        if focus.codes and "code" in own:
            always.append(sa.func.lower(sa.func.trim(sa.cast(sa.column(own["code"]), sa.String(255)))).in_(focus.codes))
        by_id = self._by_id(own[focus.key], focus.ids) if focus.key in own and len(focus.ids) else []
        by_time = []
        if focus.since and clock in own:
            times = [own[name] for name in (clock, "available_at") if name in own]
            by_time = self._by_time(times, focus.since, max(focus.since, focus.until or datetime.now(UTC)))

        def fetch(number: int) -> list[pl.DataFrame]:
            frames = [batch.rows for batch in self._batches([*by_id, *by_time][number], *always) if len(batch.rows)]
            if number < len(by_id) or not by_id:
                return frames
            return [
                rows.filter(~as_text(rows[focus.key]).is_in(focus.ids.implode()).fill_null(False)) for rows in frames
            ]

        with ThreadPoolExecutor(parallel := self.database.parallel) as pool:
            for frames in pool.map(fetch, range(len(by_id) + len(by_time)), buffersize=parallel):
                yield from (RawBatch(self.name, rows, 0, own) for rows in frames)
