"""What a source hands to training: exams with labels, tensors and parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.archives.studies import Archive
from forewarn.cohort.counts import count_statuses
from forewarn.progress import Progress
from forewarn.tabular import matrix
from forewarn.training.tensors import with_tensors
from forewarn_models.fusion import Floats
from forewarn_models.radiograph.likeness import Scope, thumbnail
from forewarn_models.training.exams import ClinicalRows, Exams
from forewarn_models.training.split import split_patients
from forewarn_schemas.config import Spark
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.parts import SEVERITY
from forewarn_schemas.population import Target
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Label, Part, Status

_SCOPE_IMAGES = 1000


@dataclass(frozen=True)
class Material:
    recipe: Recipe
    features: Sequence[str]
    units: dict[str, str]
    rows: pl.DataFrame  # the exams that are used
    unused: pl.DataFrame  # the others, with a status and a reason
    clinical: ClinicalRows
    scope: Scope | None
    provenance: dict[str, str]
    notice: str | None = None
    set_aside: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, int]:
        return {Status.ELIGIBLE.value: len(self.rows), **count_statuses(self.unused)}


def labels_of(rows: pl.DataFrame, targets: Sequence[Target]) -> Floats:
    """1 and 0 for mature labels, and NaN for the rest."""
    numbers = {Label.POSITIVE.value: 1.0, Label.NEGATIVE.value: 0.0}
    columns = (
        pl.col(f"label_{t.name}").cast(pl.String).replace_strict(numbers, default=None, return_dtype=pl.Float64)
        for t in targets
    )
    return rows.select(columns).to_numpy() if targets else np.empty((len(rows), 0))


def has_labels(rows: pl.DataFrame, recipe: Recipe) -> pl.Series:
    return pl.Series(np.asarray(~np.isnan(labels_of(rows, recipe.targets)).all(axis=1)))


def clinical_rows(rows: pl.DataFrame, recipe: Recipe, features: Sequence[str]) -> ClinicalRows:
    return ClinicalRows(
        np.array(rows["patient_id"]), matrix(rows, "features", features), labels_of(rows, recipe.targets)
    )


def as_exams(rows: pl.DataFrame, recipe: Recipe, features: Sequence[str]) -> Exams:
    has_images = "tensors" in rows
    return Exams(
        **vars(clinical_rows(rows, recipe, features)),
        parts=np.array(rows["part"]),
        times=rows["occurred_at"].to_numpy(),
        settings=np.array(rows["setting"].cast(pl.String).fill_null("")),
        is_first=rows["is_first"].to_numpy(),
        tensors=[[Path(path) for path in paths] for paths in rows["tensors"].to_list()]
        if has_images
        else [[]] * len(rows),
        halved=[list(map(Path, paths or ())) for paths in rows["halved"].to_list()]
        if "halved" in rows
        else [[]] * len(rows),
        curve_labels=labels_of(rows, recipe.curve_targets if has_images else ()),
        image_labels=np.repeat(rows.select("lesson").to_numpy(), len(recipe.targets), axis=1)
        if "lesson" in rows
        else labels_of(rows, recipe.targets),
        is_exam=(rows["source"] == rows["point_id"]).to_numpy() if "source" in rows else np.ones(len(rows), bool),
    )


def _with_parts(rows: pl.DataFrame, recipe: Recipe) -> pl.DataFrame:
    own = ClinicalRows(np.array(rows["patient_id"]), np.empty((len(rows), 0)), labels_of(rows, recipe.targets))
    sites = np.array(rows["site"].fill_null("").to_list() if "site" in rows else [""] * len(rows), dtype=str)
    extra = rows["extra"].to_numpy() if "extra" in rows else np.zeros(len(rows), bool)
    return rows.with_columns(part=pl.Series(split_patients(own, rows["occurred_at"].to_numpy(), sites, extra, recipe)))


def with_lesson(
    rows: pl.DataFrame, recipe: Recipe, severe: Callable[[], pl.Series | None]
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Add what the image network learns, if that is not the targets, and say what it is. `severe` is for each row."""
    for name in recipe.gmic.learns if recipe.gmic else ():
        if name != SEVERITY:
            lesson = pl.Series(labels_of(rows, [target for target in recipe.targets if target.name == name])[:, 0])
        elif (found := severe()) is not None:
            lesson = found.cast(pl.Float64).fill_null(np.nan)
        else:
            continue
        if min(counts := [int((lesson == value).sum()) for value in (1, 0)]) < recipe.split.min_events:
            raise TrainingError(
                f"The image network is to learn {name}, but only {counts[0]} exams have it and {counts[1]} lack it."
            )
        return rows.with_columns(lesson=lesson), {"The image network learnt": f"{name}, from {sum(counts):,} exams"}
    if recipe.gmic and recipe.gmic.learns:
        raise TrainingError(
            "The image network is to learn severity, and there is no `readings` table of opacity scores."
        )
    return rows, {}


def prepare(
    rows: pl.DataFrame, recipe: Recipe, archive: Archive, work: Path, spark: Spark, progress: Progress
) -> tuple[pl.DataFrame, pl.DataFrame, Scope | None]:
    """Split the patients, and read the images as scoring would. Gives the exams to use, the others, and the scope."""
    labelled = has_labels(rows, recipe)
    unused = [rows.filter(~labelled).with_columns(status=pl.lit("no mature label"), reason=pl.lit(None, pl.String))]
    rows, scope = _with_parts(rows.filter(labelled), recipe), None  # refuses too few events before any image is opened
    if recipe.networks:
        exact = recipe.preprocessing.model_copy(update={"halve_jpeg2000": False})
        read = with_tensors(rows, archive, work, exact, spark, progress)
        rows = _with_parts(read.filter(pl.col("refusal").is_null()), recipe)
        paths = rows.filter(part=Part.CALIBRATION.value)["tensors"].explode()
        scope = Scope.of([thumbnail(np.load(path)) for path in paths.gather_every(len(paths) // _SCOPE_IMAGES + 1)])
        rows = _within_scope(rows, scope)
        refused = pl.concat([read, rows], how="diagonal").drop_nulls("refusal")
        unused.append(refused.with_columns(status=pl.lit(Status.QUARANTINED.value), reason="refusal"))
        rows = rows.filter(pl.col("refusal").is_null())
        is_jpeg2000 = pl.col("headers").map.get("encoding").str.starts_with("JPEG 2000")
        if recipe.preprocessing != exact and len(
            some := rows.filter(is_jpeg2000, pl.col("part") != Part.DEVELOPMENT.value)
        ):
            again = with_tensors(
                some.select("point_id", "images", kept="tensors"), archive, work, recipe.preprocessing, spark, progress
            )
            halved = [
                [path for path in new if Path(path).name in {Path(k).name for k in kept}]
                for new, kept in again.select("tensors", "kept").rows()
            ]
            again = again.select("point_id", halved=pl.Series(halved, dtype=pl.List(pl.String)))
            rows = rows.join(again, on="point_id", how="left", maintain_order="left")
    overlap = rows.filter(part="").with_columns(
        status=pl.lit("in the test period" if recipe.split.by == "time" else "of a test site's patient"),
        reason=pl.lit(None, pl.String),
    )
    return rows.filter(pl.col("part") != ""), pl.concat([*unused, overlap], how="diagonal"), scope


def _within_scope(rows: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    found = []
    for paths in rows["tensors"].to_list():
        figures = {path: scope.figures(thumbnail(np.load(path))) for path in paths}
        refusals = {path: refusal.reason.value for path in paths if (refusal := scope.refusal(figures[path]))}
        kept = [path for path in paths if path not in refusals]
        found.append((kept, figures[kept[0]].tolist(), None) if kept else ([], None, refusals[paths[0]]))
    schema = pl.Schema({"tensors": pl.List(pl.String), "pixels": pl.List(pl.Float32), "refusal": pl.String()})
    return rows.with_columns(pl.DataFrame(found, schema, orient="row"))
