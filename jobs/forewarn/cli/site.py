"""The commands that connect Forewarn to a site."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import forewarn
from forewarn.cli.console import Parts, emit, table, working
from forewarn.cli.options import Config, Json, Store, Warehouse, Zone
from forewarn_schemas.errors import ConfigError

if TYPE_CHECKING:
    from forewarn.onboarding.check import Checkup

app = typer.Typer()
_CODES_SHOWN = 20


def _answer(given: str | None, option: str, question: str, default: str | None = None) -> str:
    if given is not None:
        return given
    try:
        return str(typer.prompt(question, default, err=True, show_default=bool(default))).strip()
    except typer.Abort:
        if default is None or sys.stdin.isatty():
            raise ConfigError(f"No answer was given: pass --{option}.") from None
        return default


@app.command()
def init(
    warehouse: Annotated[
        str | None, Option(metavar="PLACE", help="A folder, an s3:// address or a database URL.")
    ] = None,
    format: Annotated[str | None, Option(help="tables, omop or fhir.")] = None,
    images: Annotated[str | None, Option(metavar="PLACE", help="A folder, an s3:// address or a PACS's URL.")] = None,
    timezone: Zone = None,
    population: Annotated[str | None, Option(help="covid, emergency, adults or everyone.")] = None,
    config: Annotated[Path, Option(help="The file to write.")] = Path("forewarn.toml"),
    json: Json = False,
) -> None:
    """Write a settings file, asking for whatever the options leave open."""
    from forewarn.onboarding.init import POPULATIONS

    if config.exists():
        raise ConfigError(f"{config} already exists: edit it, or choose another --config.")
    choices = "".join(f"  {name:10} {choice.meaning}\n" for name, choice in POPULATIONS.items())
    path = forewarn.init(
        config,
        warehouse=_answer(warehouse, "warehouse", "Where is the warehouse? A folder, s3://... or postgresql://..."),
        format=_answer(format, "format", "Is it Forewarn's five tables, omop or fhir?", "tables"),
        images=_answer(
            images, "images", "Where are the images, if not in it? A folder, https://... or dicom://...", ""
        ),
        timezone=_answer(timezone, "timezone", "What is the hospital's time zone, such as Europe/Berlin?"),
        population=_answer(population, "population", f"{choices}Whose chest X-rays should be scored?").lower(),
    )
    emit({"config": path}, lambda _: [f"Wrote {path}. Next, run `forewarn check`."], json)


def _checkup(found: Checkup) -> Parts:
    yield table(("Test", "Result", "Detail"), ((t.name, "ok" if t.ok else "FAILED", t.detail) for t in found.tests), 3)
    for name, problems in found.set_aside.items():
        yield f"Set aside in {name}: " + ", ".join(f"{count:,} {problem}" for problem, count in problems.items())
    if found.events:
        yield "Events: " + ", ".join(f"{count:,} {kind}" for kind, count in found.events.items())
    if found.never_found:
        yield f"Never found: {', '.join(found.never_found)}."
    if found.unmapped_codes:
        yield f"\n{found.unmapped_observations:,} observations are ignored. Map any you need under [source.codes]."
        yield table(("Unmapped code", "Rows"), list(found.unmapped_codes.items())[:_CODES_SHOWN])
    if found.unknown_units:
        yield "\nDeclare an absent unit under [source.units], and a new one under [variables]."
        yield table(("Unknown unit", "Rows"), found.unknown_units.items())
    delays = (
        (
            feed,
            d.rows,
            *("not stated" if h is None else f"{h:.1f} h" for h in (d.median, d.p90)),
            f"{d.newest:%Y-%m-%d %H:%M}",
        )
        for feed, d in found.delays.items()
        if d.rows
    )
    yield table(("Feed", "Rows", "Median delay", "90% within", "Newest (UTC)"), delays)


@app.command()
def check(
    since: Annotated[
        str | None, Option(metavar="TIME", help="Ask a database or PACS only for rows from then on.")
    ] = None,
    spark: Annotated[bool, Option(help="Start Spark, and have its executors reach the images.")] = True,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Test each connection, and list unmapped codes, unknown units, absent variables and each feed's delay."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working() as progress:
        result = forewarn.check(settings, since, spark=spark, progress=progress)
    emit(result, _checkup, json)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def receive(
    accept: Annotated[list[str] | None, Option(metavar="TITLE", help="A sender's AE title; may be repeated.")] = None,
    port: Annotated[int | None, Option(help="[default: 11112]")] = None,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Where to store them.  [default: the image root]")
    ] = None,
    config: Config = None,
) -> None:
    """Receive radiographs by C-STORE for the hourly job, until interrupted."""
    from forewarn_schemas.documents import validated

    settings = forewarn.load_settings(config)
    given = {name: value for name, value in (("accept", accept), ("port", port)) if value}
    receiver = validated(type(settings.receiver), settings.receiver.model_dump() | given, "Arguments")
    source = settings.source.model_copy(update={"images": images.absolute()} if images else {})
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        with forewarn.receiving(settings.model_copy(update={"receiver": receiver, "source": source}), typer.echo):
            signal.sigwait(stops)
    except ImportError:
        raise ConfigError("The receiver needs Forewarn's `dimse` extra.") from None


@app.command()
def publish(
    since: Annotated[str | None, Option("--from", metavar="TIME", help="[default: `lookback_hours` ago]")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Send live scores to the configured outputs. The hourly job does so too, and repeating it is safe."""
    sent = forewarn.publish(forewarn.load_settings(config), since)
    emit(sent, lambda _: [f"{name}: {count:,} new scores." for name, count in sent.items()], json)
