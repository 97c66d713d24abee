"""`forewarn train`."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from forewarn.clock import Moment
from forewarn.progress import Progress, silent
from forewarn.reports.card import CARD
from forewarn.store.ledger import Ledger
from forewarn.store.statuses import is_status
from forewarn.training.material import Material, as_exams
from forewarn.training.pretraining import check_starts, with_checkpoints
from forewarn.training.sealing import record, reference_rows, seal
from forewarn.training.workshop import check_libraries, check_new, first_as_of, workshop
from forewarn_models.bundle import Bundle, Gate, HeldOut, Manifest, PartSize
from forewarn_models.clinical import Clinical
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.places import Place
from forewarn_schemas.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from forewarn_schemas.statuses import Part, Status

if TYPE_CHECKING:
    from forewarn_models.training.fit import Fitted


@dataclass(frozen=True)
class TrainSummary:
    path: Place
    card: Place
    model_version: str
    notice: str | None
    source: str
    counts: dict[str, int]  # of all exams; those used are "eligible"
    set_aside: dict[str, dict[str, int]]
    parts: dict[Part, PartSize]
    gates: dict[str, Gate]
    tested_on: str
    held_out: dict[str, HeldOut]

    @classmethod
    def of(cls, bundle: Bundle, path: Place, set_aside: dict[str, dict[str, int]] | None = None) -> TrainSummary:
        about = bundle.manifest
        source, figures = about.provenance["Source"], (about.parts, about.gates, about.tested_on, about.held_out)
        return cls(path, path / CARD, bundle.version, about.notice, source, about.cohort, set_aside or {}, *figures)


def gather(
    settings: Settings, recipe: Recipe, table: Path | str | None, as_of: Moment | None, work: Path, progress: Progress
) -> Material:
    if table is None:
        from forewarn.training.history import from_warehouse

        return from_warehouse(settings, recipe, first_as_of(work, as_of, settings), work, progress)
    if as_of is not None:
        raise ConfigError("A table's labels are taken as given, so --table goes without --as-of.")
    from forewarn.training.table import from_table

    return from_table(settings, recipe, Path(table), work, progress)


def train(
    settings: Settings,
    out: Path | str,
    recipe: Path | str | Recipe = DEFAULT_RECIPE,
    *,
    table: Path | str | None = None,
    as_of: Moment | None = None,
    method: str | None = None,
    budget: int | None = None,
    test_site: str | None = None,
    masks: Path | str | None = None,
    progress: Progress = silent,
) -> TrainSummary:
    """Train on `table`, or on the exams whose labels are mature at `as_of`. Run it again to resume.

    `method` replaces the recipe's, and `budget` its number of configurations to search. `test_site` holds a site out
    as the test set, and `masks` is the folder that a recipe's U-Net learns from.
    """
    target = check_new(out)
    check_libraries()
    changes: dict[str, Any] = {"method": method} if method else {}
    changes |= {} if budget is None else {"search": {"configurations": budget}}
    changes |= {"split": {"by": "site", "test_site": test_site}} if test_site else {}
    plan = recipe.changed(changes) if isinstance(recipe, Recipe) else load_recipe(recipe, changes)
    if plan.lungs:
        beside = Path(table).parent if table else settings.source.path
        folder = Path(masks or plan.lungs.masks or f"{beside}/lung-masks").absolute()
        if not (folder / "masks").is_dir():
            raise ConfigError(
                "This recipe's U-Net learns from lung masks: pass --masks DIR, a folder with images/ and masks/."
            )
        plan = plan.changed({"lungs": {"masks": str(folder)}})
    if plan.drc and "drc" not in plan.networks:
        raise ConfigError("A shared curve is a student's: make one with `forewarn distill`.")
    check_starts(plan)
    from forewarn_models.training.fit import fit_parts

    with workshop(target) as work:
        material = gather(settings, plan, table, as_of, work, progress)
        plan, described = with_checkpoints(material.recipe, work, settings.spark, progress)
        draft, exams = (
            draft_of(material, plan, folder := work / "bundle"),
            as_exams(material.rows, plan, material.features),
        )
        fitted = fit_parts(folder, work, draft, exams, material.clinical, progress)
        recorded = fitted.manifest.recipe.model_copy(update=dict(described.networks))
        recorded = recorded.changed({"lungs": {"masks": None}}) if recorded.lungs else recorded
        fitted = replace(fitted, manifest=fitted.manifest.model_copy(update={"recipe": recorded}))
        return finish(settings, material, fitted, folder, target, from_table=table is not None)


def draft_of(material: Material, recipe: Recipe, folder: Path) -> Manifest:
    """What is known before any part is fitted. `folder` is made empty for the parts."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return Manifest(
        recipe=recipe,
        notice=material.notice,
        features=tuple(material.features),
        units=material.units,
        clinical=Clinical(),
        scope=material.scope,
        cohort=material.counts,
        provenance=material.provenance,
    )


def finish(
    settings: Settings, material: Material, fitted: Fitted, folder: Path, target: Path, *, from_table: bool
) -> TrainSummary:
    bundle, ledger, rows = seal(folder, fitted.manifest), Ledger(settings.store.path), material.rows
    if not from_table:
        used = reference_rows(rows, bundle.manifest, fitted.scores, fitted.pooled)
        others = material.unused.filter(
            is_status(Status.EXCLUDED, Status.QUARANTINED), pl.col("occurred_at") <= rows["occurred_at"].max()
        )
        others = others.select("point_id", "patient_id", "occurred_at", "as_of", "status", "reason")
        record(ledger, bundle, rows, pl.concat([used, others], how="diagonal_relaxed"))
    elif material.recipe.fits_warehouse and not rows["patient_id"].equals(rows["point_id"]):
        record(ledger, bundle, rows, None)
    folder.rename(target)
    return TrainSummary.of(bundle, target, material.set_aside)


def train_challenger(
    settings: Settings, recipe: Path | str = DEFAULT_RECIPE, *, by: str | None = None, progress: Progress = silent
) -> TrainSummary:
    """Train into the store, and run the result in shadow. It is never promoted here."""
    from forewarn.store.registry import shadow

    ledger = Ledger(settings.store.path)
    shutil.rmtree(out := ledger.work / "training" / "challenger", ignore_errors=True)  # the store has its own copy
    summary = train(settings, out, recipe, progress=progress)
    shadow(settings, summary.model_version, by=by, reason=f"Trained from recipe {Path(recipe).stem}")
    shutil.rmtree(out)
    kept = ledger.bundle(summary.model_version)
    return TrainSummary.of(kept, ledger.models / kept.version, summary.set_aside)
