"""The commands that check on a model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import forewarn
from forewarn.cli import findings
from forewarn.cli.console import emit, working
from forewarn.cli.options import AsOf, Config, Json, OnlyMode, Store, Version, Warehouse, Zone
from forewarn_schemas.errors import ConfigError

app = typer.Typer()

Report = Annotated[Path | None, Option(metavar="PATH", help="Write the report here too: .html, .json or a folder.")]


def _column(meaning: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = Option(metavar="COL", help=f"With --table: {meaning}.")
    return option


@app.command()
def audit(
    as_of: AsOf = None,
    out: Report = None,
    model_version: Version = None,
    mode: OnlyMode = None,
    readers: Annotated[Path | None, Option(metavar="FILE", help="Readers' scores to compare with.")] = None,
    table: Annotated[
        Path | None, Option(metavar="FILE", help="Audit this CSV or Parquet file, not the ledger.")
    ] = None,
    score: Annotated[str | None, _column("the scores; higher is riskier")] = None,
    label: Annotated[str | None, _column("1 for an event and 0 for none")] = None,
    compare: Annotated[str | None, _column("another model's scores")] = None,
    time: Annotated[str | None, _column("time to the event, or to the end of follow-up")] = None,
    patient: Annotated[str | None, _column("patient ids, if any patient has two rows")] = None,
    date: Annotated[str | None, _column("when each score was made")] = None,
    group: Annotated[list[str] | None, _column("a subgroup; may be repeated")] = None,
    threshold: Annotated[list[float] | None, Option(help="With --table: an alert threshold; may be repeated.")] = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Match scores to outcomes, and write a report with a verdict."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    if table is None:
        if any((score, label, compare, time, patient, date, group, threshold)):
            raise ConfigError("Columns and thresholds go with --table FILE.")
        with working() as progress:
            result = forewarn.audit(
                settings, as_of, out, model_version=model_version, mode=mode, readers=readers, progress=progress
            )
        return emit(result, findings.audit, json)
    if score is None or label is None or any((as_of, model_version, mode, readers)):
        raise ConfigError(
            "--table needs --score and --label, and takes no --as-of, --model-version, --mode or --readers."
        )
    with working():
        figures = forewarn.audit_table(
            table,
            score,
            label,
            compare=compare,
            time=time,
            patient=patient,
            date=date,
            groups=group or (),
            thresholds=threshold or (),
            out=out,
            settings=settings,
        )
    return emit(figures, findings.table_audit, json)


@app.command()
def drift(
    as_of: AsOf = None,
    out: Report = None,
    reference_from: Annotated[
        str | None, Option(metavar="TIME", help="Compare with a period, not the model's reference.")
    ] = None,
    reference_to: Annotated[str | None, Option(metavar="TIME", help="That period's last time or day.")] = None,
    model_version: Version = None,
    reference: Annotated[
        Path | None, Option(metavar="FILE", help="Compare two CSV or Parquet files, not the ledger.")
    ] = None,
    current: Annotated[Path | None, Option(metavar="FILE", help="The file to test against --reference.")] = None,
    period: Annotated[str | None, Option(metavar="COL", help="With --current: test each value's rows apart.")] = None,
    patient: Annotated[
        str | None, Option(metavar="COL", help="With --current: patient ids.  [default: found by name]")
    ] = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Say what has changed in the data, since when, and whether it matters."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    if not any((reference, current, period, patient)):
        with working() as progress:
            result = forewarn.drift(
                settings,
                as_of,
                out,
                reference_from=reference_from,
                reference_to=reference_to,
                model_version=model_version,
                progress=progress,
            )
        return emit(result, findings.drift, json)
    if reference is None or current is None or any((as_of, reference_from, reference_to, model_version)):
        raise ConfigError("Comparing files needs both --reference and --current, and takes no times or model.")
    with working():
        periods = forewarn.drift_tables(reference, current, period=period, patient=patient, out=out, settings=settings)
    return emit(periods, findings.drift_tables, json)


@app.command()
def reader_cases(
    out: Annotated[Path, Option(metavar="FILE", help="A new .csv or .parquet file.")],
    size: Annotated[int, Option(help="Exams; half are of patients with an event.")] = 200,
    seed: Annotated[int, Option(min=0)] = 0,
    as_of: AsOf = None,
    model_version: Version = None,
    mode: OnlyMode = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Choose exams for a reader study, as a blank score sheet."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working():
        cases = forewarn.reader_cases(settings, out, size, seed, as_of=as_of, model_version=model_version, mode=mode)
    emit({"exams": len(cases), "out": out}, lambda result: ["Wrote {exams:,} exams to {out}.".format(**result)], json)


@app.command()
def explain(
    exam: Annotated[str, Argument(metavar="EXAM")],
    out: Annotated[Path | None, Option(metavar="FILE", help="An .html file.  [default: in the store]")] = None,
    model_version: Annotated[
        str | None, Option(help="A version, or its start.  [default: the last to score it]")
    ] = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """One page on a stored score: saliency, patches, risk curve and clinical contributions."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working():
        result = forewarn.explain(settings, exam, out, model_version)
    emit(result, lambda found: [f"Wrote {found.page}", *filter(None, [found.notice])], json)
