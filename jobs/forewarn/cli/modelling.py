"""The commands that make and release models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import forewarn
from forewarn.cli import display
from forewarn.cli.console import emit, working
from forewarn.cli.options import AsOf, Config, Json, Recipe, Store, Version, Warehouse, Zone

app = typer.Typer()
models = typer.Typer(help="The registry: which model serves, and which run in its shadow.", no_args_is_help=True)
app.add_typer(models, name="models")

Out = Annotated[Path, Option(metavar="BUNDLE", help="A new folder for the model.")]
Table = Annotated[Path | None, Option(metavar="FILE", help="A table with a row per exam, in place of the warehouse.")]
Which = Annotated[str, Argument(metavar="MODEL", help="A bundle's folder, or the start of a version.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who decided.  [default: your user name]")]
Why = Annotated[str | None, Option(metavar="TEXT", help="For the record.")]


@app.command()
def train(
    out: Out,
    recipe: Recipe = "gmic-ensemble",
    table: Table = None,
    method: Annotated[str | None, Option(help="single, or paper: a search, nine members and ten views.")] = None,
    budget: Annotated[int | None, Option(help="Configurations to search, for each part.")] = None,
    test_site: Annotated[str | None, Option(metavar="SITE", help="Test on this site, and train on the others.")] = None,
    masks: Annotated[Path | None, Option(metavar="DIR", help="Lung masks, for a recipe with a U-Net.")] = None,
    as_of: AsOf = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Train a model on the warehouse's history, or on a table. Rerun to resume."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working() as progress:
        result = forewarn.train(
            settings,
            out,
            recipe,
            table=table,
            as_of=as_of,
            method=method,
            budget=budget,
            test_site=test_site,
            masks=masks,
            progress=progress,
        )
    emit(result, display.training, json)


@app.command()
def recalibrate(
    out: Out,
    days: Annotated[int, Option(help="How far back from the newest mature label.")] = 180,
    as_of: AsOf = None,
    model_version: Version = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Refit a model's blend, calibration and thresholds on its recent scores, as a new version."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working() as progress:
        result = forewarn.recalibrate(
            settings, out, days=days, as_of=as_of, model_version=model_version, progress=progress
        )
    emit(result, display.training, json)


@app.command()
def distill(
    teacher: Which,
    out: Out,
    size: Annotated[
        int | None, Option(help="The student's resolution.  [default: 512, or the teacher's if less]")
    ] = None,
    backbone: Annotated[str | None, Option(help="A timm network.  [default: ResNet-18]")] = None,
    epochs: Annotated[int | None, Option(help="[default: twice the teacher's]")] = None,
    table: Table = None,
    as_of: AsOf = None,
    config: Config = None,
    warehouse: Warehouse = None,
    store: Store = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Train a student that gives a model's risks, curve and saliency in one pass."""
    settings = forewarn.load_settings(config, warehouse=warehouse, store=store, timezone=timezone)
    with working() as progress:
        result = forewarn.distill(
            settings,
            teacher,
            out,
            size=size,
            backbone=backbone,
            epochs=epochs,
            table=table,
            as_of=as_of,
            progress=progress,
        )
    emit(result, display.training, json)


@app.command()
def pretrain(
    folder: Annotated[Path, Argument(metavar="DIR", help="Labelled images in the ChestX-ray14 layout.")],
    out: Annotated[Path, Option(metavar="FILE", help="A new .safetensors file.")],
    recipe: Recipe = "gmic-ensemble",
    network: Annotated[str, Option(help="gmic or drc.")] = "gmic",
    config: Config = None,
    json: Json = False,
) -> None:
    """Make starting weights for a recipe's network."""
    with working() as progress:
        path = forewarn.pretrain(
            folder, out, recipe, network, settings=forewarn.load_settings(config), progress=progress
        )
    emit({"out": path}, lambda result: [f"Wrote {path}. Name it as `start` under [{network}] in a recipe."], json)


@app.command()
def ablate(
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .parquet file.")],
    recipe: Recipe = "gmic-ensemble",
    size: Annotated[list[int] | None, Option(help="A resolution in pixels; may be repeated.")] = None,
    start: Annotated[list[str] | None, Option(help="Starting weights; may be repeated.")] = None,
    share: Annotated[list[float] | None, Option(help="A share of the training patients; may be repeated.")] = None,
    table: Table = None,
    as_of: AsOf = None,
    config: Config = None,
    warehouse: Warehouse = None,
    timezone: Zone = None,
    json: Json = False,
) -> None:
    """Compare resolutions, starting weights and training-set sizes in one table. Rerun to resume."""
    settings = forewarn.load_settings(config, warehouse=warehouse, timezone=timezone)
    with working() as progress:
        result = forewarn.ablate(
            settings,
            out,
            recipe,
            sizes=size or (),
            starts=start or (),
            shares=share or (),
            table=table,
            as_of=as_of,
            progress=progress,
        )
    emit(result, display.ablations, json)


@models.command("list")
def list_models(config: Config = None, store: Store = None, json: Json = False) -> None:
    """Every model in the store, and who promoted what and when."""
    emit(forewarn.list_models(forewarn.load_settings(config, store=store)), display.models, json)


@models.command()
def promote(
    model: Which, by: By = None, reason: Why = None, config: Config = None, store: Store = None, json: Json = False
) -> None:
    """Make a model the champion, from the next hourly run on."""
    emit(
        forewarn.promote(forewarn.load_settings(config, store=store), model, by=by, reason=reason),
        display.decision,
        json,
    )


@models.command()
def rollback(by: By = None, reason: Why = None, config: Config = None, store: Store = None, json: Json = False) -> None:
    """Return to the champion before this one."""
    emit(forewarn.rollback(forewarn.load_settings(config, store=store), by=by, reason=reason), display.decision, json)


@models.command()
def shadow(
    model: Which, by: By = None, reason: Why = None, config: Config = None, store: Store = None, json: Json = False
) -> None:
    """Run a model beside the champion as a challenger, for audits to compare."""
    emit(
        forewarn.shadow(forewarn.load_settings(config, store=store), model, by=by, reason=reason),
        display.decision,
        json,
    )


@models.command()
def retire(
    model: Which, by: By = None, reason: Why = None, config: Config = None, store: Store = None, json: Json = False
) -> None:
    """End a challenger's run."""
    emit(
        forewarn.retire(forewarn.load_settings(config, store=store), model, by=by, reason=reason),
        display.decision,
        json,
    )


@models.command("float32")
def in_float32(model: Which, out: Out, config: Config = None, store: Store = None, json: Json = False) -> None:
    """Make a version of a model without int8, for processors that score it wrongly."""
    emit(forewarn.in_float32(forewarn.load_settings(config, store=store), model, out), display.training, json)


@models.command("import")
def import_model(
    files: Annotated[list[Path], Argument(metavar="PATH...", help="The released files, or a folder of them.")],
    out: Out,
    json: Json = False,
) -> None:
    """Make a bundle from the paper's released checkpoints."""
    with working():
        result = forewarn.import_model(files, out)
    emit(result, display.training, json)
