"""Reading from real servers on loopback: PostgreSQL, a FHIR export, and Orthanc over both protocols.

    python benchmarks/connectors.py [--exams 50000]

It needs the programs that the `services` tests need.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pydicom
import typer

from forewarn.archives.opening import open_archive
from forewarn.sources.canonical import table_readers
from forewarn.sources.focus import Focus
from forewarn.sources.snapshot import read_snapshot
from forewarn_schemas.config import Settings
from forewarn_schemas.tables import TABLES
from full_size import radiograph
from large_warehouse import END, exam_rows, large_warehouse
from timing import interleaved, machine

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import PASSWORD, Orthanc, Postgres

APART, HOUR = timedelta(hours=1), Focus(since=END - timedelta(hours=1), until=END, thin=True)


def tables(folder: Path, exams: int) -> dict[str, pl.DataFrame]:
    large_warehouse(folder, exam_rows(exams, APART), "parquet")
    return {name: pl.read_parquet(next(folder.glob(f"{name}*"))) for name in TABLES}


def load(server: Postgres, schema: str, content: dict[str, pl.DataFrame]) -> Settings:
    for name, rows in content.items():
        server.load(schema, name, rows.head(1))
        statement = f"copy {schema}.{name} from stdin (format csv)"
        with server.engine.begin() as connection, connection.connection.cursor().copy(statement) as copy:
            copy.write(rows[1:].write_csv(include_header=False))
        for column in (column for column in rows.columns if column == "patient_id" or column.endswith("_at")):
            server.sql(f"create index on {schema}.{name} ({column})")
    server.sql("analyze")
    return Settings.model_validate({"source": {"database": server.settings | {"in_schema": schema}}})


def show(title: str, ways: Mapping[str, Callable[[Any], object]], inputs: Sequence[object]) -> None:
    (first, slow), (second, quick) = interleaved(ways, inputs).items()
    print(f"{title}: {first} {slow:.3f} s, {second} {quick:.3f} s, {slow / quick:.2f}x", flush=True)


def sql(home: Path, exams: int) -> None:
    def hour(settings: Settings, _: object) -> None:
        read_snapshot(settings, END, lambda found: found.filter(pl.col("considered_at") == END), period=HOUR)

    with Postgres().running() as server:
        long, short = (load(server, f"of_{n}", tables(home / str(n), n)) for n in (exams, exams // 100))
        show("SQL, an hour", {"100x the history": partial(hour, long), "little": partial(hour, short)}, [0] * 4)
        ways = {
            "pandas, raw": lambda _: pd.read_sql_table("observations", server.engine, schema=f"of_{exams}"),
            "Forewarn, checked": lambda focus: table_readers(long)["observations"].whole(focus),
        }
        show(f"SQL, {30 * exams:,} observations", ways, [Focus(since=END - APART * (exams + 24), until=END)] * 3)


def fhir(home: Path, exams: int) -> None:
    (home / "Patient.ndjson").write_text('{"resourceType": "Patient", "id": "P0"}\n')
    with (path := home / "Observation.ndjson").open("w") as file:
        for number, row in enumerate(tables(home / "rows", exams)["observations"].iter_rows(named=True)):
            resource = {
                "resourceType": "Observation",
                "id": str(number),
                "status": "final",
                "subject": {"reference": f"Patient/{row['patient_id']}"},
                "code": {"coding": [{"system": "http://loinc.org", "code": row["code"]}]},
                "effectiveDateTime": row["occurred_at"].isoformat(),
                "issued": row["available_at"].isoformat(),
            }
            value = (
                {"valueString": row["value"]}
                if row["unit"] is None
                else {"valueQuantity": {"value": float(row["value"]), "code": row["unit"]}}
            )
            print(json.dumps(resource | value), file=file)
    settings = Settings.model_validate({"source": {"path": home, "format": "fhir"}})
    for title, focus in (("an hour", HOUR), ("all", None)):
        ways = {
            "pandas, raw": lambda _: pd.json_normalize(pd.read_json(path, lines=True).to_dict("records")),
            "Forewarn, checked": lambda focus: table_readers(settings)["observations"].whole(focus),
        }
        show(f"FHIR, {title} of {30 * exams:,} observations", ways, [focus] * 3)


def pacs() -> None:
    def ours(section: dict[str, str], study: tuple[str, str]) -> None:
        (file,) = open_archive(Settings.model_validate({"pacs": section})).files(study[0])
        assert file.content

    def bare(study: tuple[str, str]) -> None:
        server.request("GET", f"/instances/{study[1]}/file")

    with Orthanc().running() as server:
        rng, studies = np.random.default_rng(), []
        for content in (radiograph(rng) for _ in range(8)):
            stored = server.request("POST", "/instances", body=content).json()["ID"]
            studies.append((pydicom.dcmread(BytesIO(content)).StudyInstanceUID, stored))
        for name, section in (("DICOMweb", server.web), ("DIMSE", server.dimse)):
            show("One full-size study", {name: partial(ours, section), "a bare download": bare}, studies)


def main(exams: int = 50_000) -> None:
    os.environ["TEST_PASSWORD"] = PASSWORD
    print(machine())
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        sql(Path(first), exams)
        fhir(Path(second), exams // 5)
    pacs()


if __name__ == "__main__":
    typer.run(main)
