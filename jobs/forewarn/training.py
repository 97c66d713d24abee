"""`forewarn train`: from the warehouse's history to a bundle."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pyarrow as pa

from forewarn.clock import Moment, instant, now
from forewarn.cohort.counts import count_statuses
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import exam_points, is_first_of_stay, vital_sign_points
from forewarn.cohort.table import bad_exam_rows, look_ahead
from forewarn.progress import Progress, silent
from forewarn.sources.folder import SYNTHETIC_MARKER
from forewarn.sources.snapshot import read_snapshot
from forewarn.sources.studies import image_root, read_study
from forewarn.spark import Workspace, collect, workspace
from forewarn.store.ledger import Ledger
from forewarn.store.statuses import is_status
from forewarn.store.tables import SPLITS
from forewarn.tabular import widen
from forewarn_models.bundle import SYNTHETIC_NOTICE, HeldOut, PartSize, building, open_bundle
from forewarn_models.fusion import Floats
from forewarn_models.radiograph import preprocess
from forewarn_models.training.exams import Exams
from forewarn_models.training.split import split_patients
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.population import FirstExam, LookAhead, Target
from forewarn_schemas.recipe import DEFAULT_RECIPE, Preprocessing, Recipe, load_recipe
from forewarn_schemas.statuses import Label, Part, Status
from forewarn_schemas.variables import all_features

_IMAGES_PER_STEP = 512


@dataclass(frozen=True)
class TrainSummary:
    path: Path
    model_version: str
    notice: str | None
    counts: dict[str, int]  # of all exams; those used are "eligible"
    set_aside: dict[str, dict[str, int]]
    parts: dict[Part, PartSize]
    held_out: dict[str, HeldOut]


@dataclass(frozen=True)
class _Preprocessor:
    """Runs on executors, and leaves each usable image's tensor in `folder`."""

    root: Path
    folder: Path
    preprocessing: Preprocessing

    def _save(self, checksum: str, content: bytes) -> str:
        path = self.folder / f"{checksum}.npy"
        np.save(path, preprocess(content, self.preprocessing))
        return str(path)

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        cv2.setNumThreads(1)
        for batch in batches:
            studies = [read_study(self.root, images, self._save) for images in batch["images"].to_pylist()]
            tensors = pa.array([list(study.usable.values()) for study in studies], pa.list_(pa.string()))
            refusals = pa.array([study.reason for study in studies], pa.string())
            yield pa.record_batch({"point_id": batch["point_id"], "tensors": tensors, "refusal": refusals})


def _with_tensors(
    space: Workspace, exams: pl.DataFrame, preprocessor: _Preprocessor, progress: Progress
) -> pl.DataFrame:
    done: list[pl.DataFrame] = []
    for chunk in exams.select("point_id", "images").iter_slices(_IMAGES_PER_STEP):
        work = space.spread(chunk).mapInArrow(preprocessor, "point_id string, tensors array<string>, refusal string")
        done.append(collect(work))
        progress("Preprocessing images", sum(map(len, done)), len(exams))
    return exams.join(pl.concat(done), on="point_id", maintain_order="left")


def _labels(rows: pl.DataFrame, targets: Sequence[Target]) -> Floats:
    """1 and 0 for mature labels, and NaN for the rest."""
    numbers = {Label.POSITIVE.value: 1.0, Label.NEGATIVE.value: 0.0}
    columns = (
        pl.col(f"label_{t.name}").replace_strict(numbers, default=np.nan, return_dtype=pl.Float64) for t in targets
    )
    return rows.select(columns).fill_null(np.nan).to_numpy() if targets else np.empty((len(rows), 0))


def _matrix(rows: pl.DataFrame, names: Sequence[str]) -> Floats:
    return widen(rows.select("features"), "features", names).to_numpy()


def _with_parts(exams: pl.DataFrame, recipe: Recipe) -> pl.DataFrame:
    parts = split_patients(exams["patient_id"].to_list(), _labels(exams, recipe.targets), recipe)
    return exams.with_columns(part=pl.Series([part.value for part in parts]))


def train(
    settings: Settings,
    out: Path | str,
    recipe: Path | str = DEFAULT_RECIPE,
    *,
    as_of: Moment | None = None,
    progress: Progress = silent,
) -> TrainSummary:
    """Train on the exams whose labels are mature at `as_of`, write the bundle to `out`, and record the split."""
    target = Path(out).absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ConfigError(f"{out} already exists, and bundles are never overwritten: choose another --out.")
    if not all(find_spec(library) for library in ("torch", "timm", "sklearn", "onnxscript")):
        raise ConfigError("Training needs Forewarn's `train` extra.")
    plan = load_recipe(recipe)
    population = settings.population_for(plan.population)
    plan = plan.model_copy(update={"population": population})
    variables = plan.used_variables(settings.dictionary)
    names, ledger = all_features(variables), Ledger(settings.store.path)
    snapshot = read_snapshot(
        settings, instant(as_of or now(), settings.timezone), triggers=plan.triggers(settings.dictionary)
    )

    with workspace(settings.spark, snapshot.rows) as space, building(target) as folder:
        progress("Applying the cohort rules", 0, 1)
        cohort = Cohort(space, snapshot, settings, population)
        decided = cohort.evaluate(exam_points(snapshot.selected), plan.windows, (*plan.targets, *plan.curve_targets))
        decided = look_ahead(decided, snapshot, population)
        progress("Applying the cohort rules", 1, 1)
        eligible = decided.filter(is_status(Status.ELIGIBLE)).sort("occurred_at", "point_id")
        eligible = eligible.with_columns(is_first=is_first_of_stay())
        is_mature = pl.Series(np.asarray(~np.isnan(_labels(eligible, plan.targets)).all(axis=1)))
        images = snapshot.selected.select("images", point_id="exam_id")
        mature = eligible.filter(is_mature).join(images, on="point_id", maintain_order="left")
        _with_parts(mature, plan)  # refuses too few events before any image is opened
        if plan.networks:
            preprocessor = _Preprocessor(image_root(settings), space.folder, plan.preprocessing)
            read = _with_tensors(space, mature, preprocessor, progress)
        else:
            read = mature.with_columns(tensors=pl.lit([], pl.List(pl.String)), refusal=pl.lit(None, pl.String))
        exams = _with_parts(read.filter(pl.col("refusal").is_null()), plan)

        development = exams.filter(part=Part.DEVELOPMENT.value)
        observations = snapshot.tables["observations"].join(development, on="patient_id", how="semi")
        rules = tuple(rule for rule in population.rules if not isinstance(rule, FirstExam | LookAhead))
        any_time = Cohort(space, snapshot, settings, population.model_copy(update={"rules": rules}))
        at_vitals = any_time.evaluate(vital_sign_points(observations), plan.windows, plan.targets)
        clinical = pl.concat([at_vitals.filter(is_status(Status.ELIGIBLE)), development.select(at_vitals.columns)])

        from forewarn_models.training.fit import ClinicalRows, fit_bundle

        fit_bundle(
            folder,
            plan,
            variables,
            Exams(
                patients=np.array(exams["patient_id"]),
                parts=np.array(exams["part"]),
                times=exams["occurred_at"].to_numpy(),
                is_first=exams["is_first"].to_numpy(),
                tensors=[[Path(path) for path in paths] for paths in exams["tensors"]],
                features=_matrix(exams, names),
                labels=_labels(exams, plan.targets),
                curve_labels=_labels(exams, plan.curve_targets),
            ),
            ClinicalRows(_matrix(clinical, names), _labels(clinical, plan.targets)),
            SYNTHETIC_NOTICE if (settings.warehouse / SYNTHETIC_MARKER).exists() else None,
            progress,
        )
        # The split is stored before the bundle appears: no audit may meet a model whose patients are unknown.
        bundle = ledger.keep(open_bundle(folder))
        ledger.insert(SPLITS, exams.select("patient_id", "part", model_version=pl.lit(bundle.version)))

    refused = read.drop_nulls("refusal").select(status=pl.lit(Status.QUARANTINED.value), reason="refusal")
    accounted = (decided.filter(~is_status(Status.ELIGIBLE)), bad_exam_rows(snapshot), refused, exams)
    counts = count_statuses(pl.concat(rows.select("status", "reason") for rows in accounted))
    counts["no mature label"] = int((~is_mature).sum())
    manifest = bundle.manifest
    return TrainSummary(
        target, bundle.version, manifest.notice, counts, snapshot.set_aside, manifest.parts, manifest.held_out
    )
