"""The commands and their options."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import forewarn
from forewarn.cli import display
from forewarn.cli.console import emit, working
from forewarn.cli.options import AsOf, Config, Images, Json, Model, OnlyMode, Recipe, Seed, Store, Warehouse, Zone

app = typer.Typer(
    help="Hourly risk of ICU admission, intubation or death, from chest X-rays, vital signs and labs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show variables, and so patient data
    rich_markup_mode=None,
)


@app.command()
def demo(
    folder: Annotated[Path, Argument(metavar="DIR")] = Path("forewarn-demo"),
    recipe: Recipe = "demo",
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Simulate a hospital, train a small model, score it, and report drift and an audit."""
    with working() as progress:
        result = forewarn.run_demo(folder, seed, progress, recipe=recipe)
    emit(result, display.demo, json)


@app.command()
def simulate(
    folder: Annotated[Path, Argument(metavar="DIR")],
    patients: Annotated[int, Option(help="Twelve arrive each day.")] = 1500,
    image_size: Annotated[int, Option(help="Width of the phantoms in pixels.")] = 192,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write a synthetic warehouse with DICOM phantoms."""
    with working() as progress:
        result = forewarn.simulate(folder, patients, image_size, seed, progress)
    emit(result, display.hospital, json)


@app.command()
def cohort(
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .parquet file; without it, counts only.")
    ] = None,
    as_of: AsOf = None,
    recipe: Recipe = "gmic-ensemble",
    config: Config = None,
    warehouse: Warehouse = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Status, features and labels of every exam, with no model and no images."""
    settings = forewarn.load_settings(config, warehouse=warehouse, timezone=timezone)
    with working():
        result = forewarn.build_cohort(settings, as_of, out, recipe)
    emit(result, display.cohort, json, without="exams")


@app.command()
def score(
    hour: Annotated[
        str | None, Option(metavar="TIME", help="The hour to decide for.  [default: the last whole hour]")
    ] = None,
    live_from: Annotated[str | None, Option(metavar="TIME", help="Score exams acquired from then on.")] = None,
    reconcile: Annotated[
        bool, Option("--reconcile", help="Check every exam since the start against the ledger.")
    ] = False,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    model: Model = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Score new and waiting exams: the hourly job."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, model=model, timezone=timezone)
    with working() as progress:
        result = forewarn.score(settings, hour, live_from=live_from, reconcile=reconcile, progress=progress)
    emit(result, display.run, json)


@app.command()
def backfill(
    start: Annotated[str, Option("--from", metavar="TIME", help="First time or day of acquisition.")],
    end: Annotated[str, Option("--to", metavar="TIME", help="Last time or day of acquisition.")],
    as_of: AsOf = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    model: Model = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Score a range of past exams as the hourly job would have. Rerun to resume."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, model=model, timezone=timezone)
    with working() as progress:
        result = forewarn.backfill(settings, start, end, as_of=as_of, progress=progress)
    emit(result, display.run, json)


@app.command()
def predict(
    model: Annotated[str, Option(metavar="BUNDLE", help="Folder of a trained model.")],
    images: Annotated[
        list[Path] | None, Argument(metavar="[IMAGE]...", help="DICOM, PNG or JPEG files, or folders.")
    ] = None,
    table: Annotated[
        Path | None, Option(metavar="FILE", help="A table with a row per exam, in place of images.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="With --table: a .csv or .parquet file.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Risks for images or for a table's rows, without Spark or a warehouse."""
    if images and not (table or out):
        with working() as progress:
            result = forewarn.predict(images, model, progress)
        return emit(result, display.predictions, json)
    if images or not table or not (out or json):
        raise forewarn.ForewarnError("Give images, or else --table FILE with --out FILE or --json.")
    with working() as progress:
        rows = forewarn.predict_table(table, model, out, settings=forewarn.load_settings(config), progress=progress)
    return emit(rows, display.predicted_rows, json)


@app.command()
def preview(
    images: Images,
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the PNG files.")],
    model: Model = None,
    json: Json = False,
) -> None:
    """Write what a model sees of each image, or say why it is refused."""
    with working() as progress:
        result = forewarn.preview(images, out, model, progress)
    emit(result, display.previews, json)


@app.command()
def worklist(
    hours: Annotated[float, Option(min=0, max=100_000, help="How far back from the last run.")] = 24,
    config: Config = None,
    store: Store = None,
    json: Json = False,
) -> None:
    """Each recent patient's latest live score, highest risk first."""
    emit(forewarn.worklist(forewarn.load_settings(config, store=store), hours), display.worklist, json)


@app.command()
def status(config: Config = None, store: Store = None, json: Json = False) -> None:
    """Where every exam stands, and how the last runs went."""
    emit(forewarn.status(forewarn.load_settings(config, store=store)), display.status, json)


@app.command()
def export(
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .parquet file.")],
    table: Annotated[str, Option(help="scores, statuses, labels, audits, drift, registry, or another.")] = "scores",
    mode: OnlyMode = None,
    model_version: Annotated[str | None, Option(help="Only this model's rows.")] = None,
    history: Annotated[bool, Option("--history", help="Every status or audit's labels, not only the latest.")] = False,
    config: Config = None,
    store: Store = None,
    json: Json = False,
) -> None:
    """Write a ledger table as CSV or Parquet."""
    rows = forewarn.export(forewarn.load_settings(config, store=store), out, table, mode, model_version, history)
    emit({"rows": len(rows), "out": out}, lambda result: ["Wrote {rows:,} rows to {out}.".format(**result)], json)


@app.command()
def requeue(
    exams: Annotated[list[str] | None, Argument(metavar="[EXAM]...")] = None,
    reason: Annotated[str | None, Option(help="Reopen the exams held for this reason.")] = None,
    mode: OnlyMode = None,
    config: Config = None,
    store: Store = None,
    json: Json = False,
) -> None:
    """Reopen excluded or quarantined exams after a fix."""
    count = forewarn.requeue(forewarn.load_settings(config, store=store), exams or (), reason, mode)
    emit({"requeued": count}, display.requeued, json)


@app.command()
def airflow(
    config: Config = None,
    home: Annotated[Path | None, Option(metavar="DIR", help="Airflow's own files.  [default: STORE/airflow]")] = None,
    port: Annotated[int, Option(min=1, max=65535, help="Port of the web interface, on loopback.")] = 8080,
) -> None:
    """Run Airflow on this machine with Forewarn's DAGs, until interrupted."""
    from forewarn.local_airflow import run_airflow

    run_airflow(config, home, port, typer.echo)
