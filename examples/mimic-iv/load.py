"""Load the tables of the MIMIC-IV demo that forewarn.toml reads into PostgreSQL.

    python examples/mimic-iv/load.py PATH_TO_THE_DEMO postgresql://user@localhost/mimic

The full MIMIC-IV, built with its own scripts, has the same schemas and needs none of this.
"""

from pathlib import Path

import polars as pl
import psycopg
import typer

TABLES = ("hosp/patients", "hosp/admissions", "hosp/labevents", "icu/icustays", "icu/procedureevents")


def chart_events(demo: Path) -> pl.DataFrame:
    """The demo's MEDS edition has the vital signs too, but not the times at which they were stored."""
    if (own := demo / "icu" / "chartevents.csv.gz").exists():
        return pl.read_csv(own, infer_schema=False)
    parts = pl.col("code").str.extract_groups(r"^LAB//(?<itemid>22\d{4})//(?<valueuom>.*)$").struct.unnest()
    rows = pl.read_parquet(demo / "meds_events.parquet").select("subject_id", parts, charttime="time", valuenum="value")
    return rows.drop_nulls(["itemid", "valuenum"]).with_columns(storetime=None)


def sql_type(column: str) -> str:
    if column.endswith("time"):
        return "timestamp"
    if column in ("subject_id", "hadm_id", "itemid", "orderid", "anchor_age", "anchor_year"):
        return "integer"
    return {"valuenum": "double precision", "dod": "date"}.get(column, "text")


def main(demo: Path, url: str) -> None:
    """DEMO holds hosp/ and icu/. The password may be in PGPASSWORD."""
    tables = {name: pl.read_csv(demo / f"{name}.csv.gz", infer_schema=False) for name in TABLES}
    with psycopg.connect(url) as connection:
        for name, rows in (tables | {"icu/chartevents": chart_events(demo)}).items():
            schema, table = f"mimiciv_{name}".split("/")
            columns = ", ".join(f"{column} {sql_type(column)}" for column in rows.columns)
            connection.execute(f"create schema if not exists {schema}; create table {schema}.{table} ({columns})")
            with connection.cursor().copy(f"copy {schema}.{table} from stdin (format csv, header)") as copy:
                copy.write(rows.write_csv())
            print(f"{schema}.{table}: {len(rows):,} rows")


if __name__ == "__main__":
    typer.run(main)
