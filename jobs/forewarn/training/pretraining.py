"""Starting weights from a checkpoint file, or from a labelled image folder in the ChestX-ray14 layout."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.archives.folder import Folder
from forewarn.progress import Progress, silent
from forewarn.sources.flat import FlatTable
from forewarn.training.tensors import with_tensors
from forewarn.training.workshop import check_libraries, check_new, workshop
from forewarn_models.bundle import digest, sha256
from forewarn_schemas.config import Settings, Spark
from forewarn_schemas.errors import ConfigError, TrainingError
from forewarn_schemas.parts import IMAGENET, RANDOM, Network
from forewarn_schemas.recipe import DEFAULT_RECIPE, Recipe, load_recipe

_IMAGE, _FINDINGS, _NONE = "Image Index", "Finding Labels", "no finding"
_MAX_FINDINGS = 100


def _index(folder: Path) -> Path:
    if not (found := sorted(path for path in folder.glob("*") if path.name.lower().startswith("data_entry"))):
        raise ConfigError(f"{folder} has no Data_Entry CSV file, with the columns `{_IMAGE}` and `{_FINDINGS}`.")
    return found[-1]


def check_starts(recipe: Recipe) -> None:
    """So that weights which cannot be had show at once, and not after hours of other work."""
    for spec in recipe.networks.values():
        from forewarn_models.training.weights import build

        if spec.start not in (IMAGENET, RANDOM) and not Path(spec.start).exists():
            raise ConfigError(f"`start` is {spec.start}: give {IMAGENET}, {RANDOM}, a checkpoint or an image folder.")
        if is_folder := Path(spec.start).is_dir() and spec.start not in (IMAGENET, RANDOM):
            _index(Path(spec.start))
        build(spec, 1, spec.pretraining_start if is_folder else spec.start)


def _pretrained(folder: Path, spec: Network, recipe: Recipe, work: Path, spark: Spark, progress: Progress) -> Path:
    from forewarn_models.training.gmic import window_loss
    from forewarn_models.training.networks import seeded_training
    from forewarn_models.training.weights import write_checkpoint

    index = _index(folder)
    checkpoint = work / f"pretrained-{digest([sha256(index), spec.model_dump(), recipe.seed])}.safetensors"
    if checkpoint.exists():
        return checkpoint
    table = FlatTable(index, [_IMAGE, _FINDINGS], Settings())
    places = {path.name: str(path.relative_to(folder)) for path in sorted(folder.rglob("*"))}
    rows = pl.DataFrame(
        {
            "point_id": table.identifiers(_IMAGE),
            "findings": table.identifiers(_FINDINGS).str.to_lowercase().str.split("|"),
        }
    )
    # The set comes in a dozen archives, and its index lists them all whichever have been unpacked.
    rows = rows.filter(pl.col("point_id").is_in(list(places))).unique("point_id", maintain_order=True)
    if len(rows):
        rows = rows.with_columns(images=pl.concat_list(pl.col("point_id").replace_strict(places)))
        rows = with_tensors(rows, Folder(folder), work, recipe.preprocessing, spark, progress).filter(
            pl.col("refusal").is_null()
        )
    findings = sorted(set(rows["findings"].explode().drop_nulls()) - {_NONE})
    if len(rows) < 2 * spec.batch_size or not 0 < len(findings) <= _MAX_FINDINGS:
        raise TrainingError(
            f"{folder} has {len(rows):,} readable images of the {len(table):,} listed, "
            f"with {len(findings)} kinds of finding. Pretraining needs {2 * spec.batch_size}, and 1 to {_MAX_FINDINGS}."
        )
    labels = np.stack([rows["findings"].list.contains(name).to_numpy() for name in findings], axis=1) * 1.0
    spec = spec.model_copy(update={"epochs": spec.pretraining_epochs, "start": spec.pretraining_start})
    tensors = [Path(path) for path in rows["tensors"].list.first()]
    report = partial(progress, f"Pretraining on {len(rows):,} images")
    write_checkpoint(seeded_training(spec, window_loss, tensors, labels, recipe, 0, report), checkpoint)
    return checkpoint


def with_checkpoints(recipe: Recipe, work: Path, spark: Spark, progress: Progress) -> tuple[Recipe, Recipe]:
    """The recipe with each `start` ready to load, and the same as a bundle records it, with no path in it."""
    ready, described = {}, {}
    for name, spec in recipe.networks.items():
        if spec.start not in (IMAGENET, RANDOM):
            if (start := Path(spec.start)).is_dir():
                checkpoint, content = _pretrained(start, spec, recipe, work, spark, progress), sha256(_index(start))
            else:
                checkpoint = shutil.copyfile(start, work / f"start-{(content := sha256(start))}{start.suffix}")
            ready[name] = spec.model_copy(update={"start": str(checkpoint)})
            described[name] = spec.model_copy(update={"start": f"{start.name} (SHA-256 {content[:16]})"})
    return recipe.model_copy(update=ready), recipe.model_copy(update=described)


def pretrain(
    folder: Path | str,
    out: Path | str,
    recipe: Path | str = DEFAULT_RECIPE,
    network: str = "gmic",
    *,
    settings: Settings | None = None,
    progress: Progress = silent,
) -> Path:
    """Write a checkpoint that any later recipe with the same backbones can `start` from."""
    target, plan = check_new(out), load_recipe(recipe)
    check_libraries()
    if target.suffix != ".safetensors" or network not in plan.networks:
        raise ConfigError(
            f"--out must end in .safetensors, and --network be one of the recipe's: {', '.join(plan.networks)}."
        )
    with workshop(target) as work:
        spark = (settings or Settings()).spark
        return _pretrained(Path(folder).absolute(), plan.networks[network], plan, work, spark, progress).rename(target)
