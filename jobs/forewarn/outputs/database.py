"""A table of scores in a SQL database, with a row per score and target."""

from contextlib import suppress
from typing import Any

import polars as pl
import sqlalchemy as sa

from forewarn.sources.database import table_name
from forewarn.sql import connected
from forewarn_schemas.connections import ScoresTable
from forewarn_schemas.errors import BrokenTableError

_KEY = ("point_id", "model_version", "target")
_TYPES: dict[object, Any] = {
    pl.String: sa.String(255),
    pl.Float64: sa.Double(),
    pl.Boolean: sa.Boolean(),
    pl.Datetime: sa.DateTime(True),
}


def _insert_missing(output: ScoresTable, rows: pl.DataFrame) -> int:
    schema, name = table_name(output, output.table)
    columns = (sa.Column(n, _TYPES[kind.base_type()], primary_key=n in _KEY) for n, kind in rows.schema.items())
    table = sa.Table(name, sa.MetaData(), *columns, sa.Index(f"{name}_as_of", "as_of"), schema=schema)
    with connected(output, f"writing {output.table}") as connection:
        table.create(connection, checkfirst=True)
        if len(rows):
            present = sa.select(*(table.c[key] for key in _KEY)).where(table.c.as_of >= rows["as_of"].min())
            stored = pl.DataFrame(
                list(map(tuple, connection.execute(present))), dict.fromkeys(_KEY, pl.String), orient="row"
            )
            if len(rows := rows.join(stored, on=_KEY, how="anti")):
                connection.execute(table.insert(), rows.to_dicts())
        connection.commit()
    return rows["point_id"].n_unique()


def insert_scores(output: ScoresTable, rows: pl.DataFrame) -> int:
    with suppress(BrokenTableError):  # the key refuses what a run beside this one has just written
        return _insert_missing(output, rows)
    return _insert_missing(output, rows)
