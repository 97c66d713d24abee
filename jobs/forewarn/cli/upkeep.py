"""The commands that look after a store."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import forewarn
from forewarn.cli.console import Parts, emit, table, working
from forewarn.cli.options import Config, Json, Store, Version, Warehouse, Zone
from forewarn.reports.words import percent

if TYPE_CHECKING:
    from forewarn.scoring.replay import Replay

app = typer.Typer()


@app.command()
def maintain(config: Config = None, store: Store = None, json: Json = False) -> None:
    """Compact the ledger, without changing a row."""
    with working():
        done = forewarn.maintain(forewarn.load_settings(config, store=store))
    text = f"Merged {done.files_before:,} files into {done.files_after:,}, and deleted {done.deleted:,} old ones."
    emit(done, lambda _: [text], json)


@app.command()
def erase(
    patients: Annotated[list[str], Argument(metavar="PATIENT...")],
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    by: Annotated[str | None, Option(metavar="NAME", help="Who decided.  [default: your user name]")] = None,
    config: Config = None,
    store: Store = None,
    json: Json = False,
) -> None:
    """Remove patients from the store, old files included, and score them no more."""
    settings = forewarn.load_settings(config, store=store)
    if not yes:
        typer.confirm(f"Erase {len(patients)} patient(s) for good? (--yes skips this.)", abort=True, err=True)
    with working():
        removed = forewarn.erase(settings, patients, by=by)
    emit(removed, lambda _: [table(("Table", "Rows removed"), removed.items())], json)


def _replayed(result: Replay) -> Parts:
    yield f"{result.same:,} of {result.checked:,} live scores of model {result.model_version} come out the same."
    if result.differences:
        rows = (
            (
                d.exam_id,
                d.cause.value,
                d.detail,
                percent(d.stored_risk),
                "none" if d.replayed_risk is None else percent(d.replayed_risk),
            )
            for d in result.differences
        )
        yield table(("Exam", "Cause", "Detail", f"Stored risk ({result.target})", "Replayed"), rows, 3)


@app.command()
def replay(
    sample: Annotated[int, Option(help="How many scores.")] = 100,
    days: Annotated[int, Option(help="How far back from the newest.")] = 30,
    seed: Annotated[int, Option(min=0)] = 0,
    model_version: Version = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Compute a sample of live scores again from the source, and give the cause of each difference."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working() as progress:
        result = forewarn.replay(settings, sample, days=days, seed=seed, model_version=model_version, progress=progress)
    emit(result, _replayed, json)
