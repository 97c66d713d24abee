"""`forewarn train`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from forewarn_models.bundle import Bundle, HeldOut, Manifest, PartSize
from forewarn_models.clinical import Clinical
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from forewarn_schemas.statuses import Part, Status


@dataclass(frozen=True)
class TrainSummary:
    path: Path
    card: Path
    model_version: str
    notice: str | None
    source: str
    counts: dict[str, int]  # of all exams; those used are "eligible"
    set_aside: dict[str, dict[str, int]]
    parts: dict[Part, PartSize]
    tested_on: str
    held_out: dict[str, HeldOut]

    @classmethod
    def of(cls, bundle: Bundle, path: Path, set_aside: dict[str, dict[str, int]] | None = None) -> "TrainSummary":
        about = bundle.manifest
        source, figures = about.provenance["Source"], (about.parts, about.tested_on, about.held_out)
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
    recipe: Path | str = DEFAULT_RECIPE,
    *,
    table: Path | str | None = None,
    as_of: Moment | None = None,
    method: str | None = None,
    budget: int | None = None,
    progress: Progress = silent,
) -> TrainSummary:
    """Train on `table`, or on the exams whose labels are mature at `as_of`. Run it again to resume.

    `method` replaces the recipe's, and `budget` its number of configurations to search.
    """
    target = check_new(out)
    check_libraries()
    changes: dict[str, Any] = {"method": method} if method else {}
    plan = load_recipe(recipe, changes | ({} if budget is None else {"search": {"configurations": budget}}))
    check_starts(plan)
    with workshop(target) as work:
        material = gather(settings, plan, table, as_of, work, progress)
        plan, described = with_checkpoints(material.recipe, work, settings.spark, progress)
        draft = Manifest(
            recipe=plan,
            notice=material.notice,
            features=tuple(material.features),
            units=material.units,
            clinical=Clinical(),
            scope=material.scope,
            cohort=material.counts,
            provenance=material.provenance,
        )
        from forewarn_models.training.fit import fit_parts

        shutil.rmtree(folder := work / "bundle", ignore_errors=True)
        folder.mkdir()
        fitted = fit_parts(
            folder, work, draft, as_exams(material.rows, plan, material.features), material.clinical, progress
        )
        bundle = seal(folder, fitted.manifest.model_copy(update={"recipe": described}))
        if table is None:
            used = reference_rows(material.rows, bundle.manifest, fitted.scores, fitted.pooled)
            others = material.unused.filter(
                is_status(Status.EXCLUDED, Status.QUARANTINED), pl.col("occurred_at") <= used["occurred_at"].max()
            ).select("point_id", "patient_id", "occurred_at", "as_of", "status", "reason")
            record(Ledger(settings.store.path), bundle, used, pl.concat([used, others], how="diagonal_relaxed"))
        elif plan.fits_warehouse and not material.rows["patient_id"].equals(material.rows["point_id"]):
            record(Ledger(settings.store.path), bundle, material.rows, None)
        folder.rename(target)
    return TrainSummary.of(bundle, target, material.set_aside)


def train_challenger(
    settings: Settings, recipe: Path | str = DEFAULT_RECIPE, *, by: str | None = None, progress: Progress = silent
) -> TrainSummary:
    """Train into the store, and run the result in shadow. It is never promoted here."""
    from forewarn.store.registry import shadow

    ledger = Ledger(settings.store.path)
    shutil.rmtree(out := ledger.path / "training" / "challenger", ignore_errors=True)  # the store has its own copy
    summary = train(settings, out, recipe, progress=progress)
    shadow(settings, summary.model_version, by=by, reason=f"Trained from recipe {Path(recipe).stem}")
    shutil.rmtree(out)
    kept = ledger.bundle(summary.model_version)
    return TrainSummary.of(kept, kept.path, summary.set_aside)
