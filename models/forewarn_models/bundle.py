"""Bundles: what training writes and scoring loads. A bundle's version is the hash of its content."""

import atexit
import hashlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from forewarn_models.clinical import Clinical
from forewarn_models.fusion import Fusion
from forewarn_models.radiograph.likeness import Scope
from forewarn_models.statistics.calibration import CalibrationFigures
from forewarn_models.statistics.estimate import Curve
from forewarn_models.statistics.ranking import Ranking
from forewarn_models.statistics.verdict import Evidence
from forewarn_schemas.documents import Strict
from forewarn_schemas.errors import BundleError
from forewarn_schemas.places import DRAFT, Place, flush, is_remote, kind_of, place, reaching
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part

FORMAT = 1
MANIFEST = "manifest.json"
SEAL = "seal.json"
INT8 = "int8"
SYNTHETIC_NOTICE = "NOT FOR CLINICAL USE: trained on synthetic data"


class PartSize(Strict):
    patients: int
    exams: int


class HeldOut(Strict):
    """One target's figures on the test patients."""

    exams: int
    events: int
    all_exams: dict[str, Ranking]  # of the final risk and of each part
    first_exams: dict[str, Ranking]
    calibration: CalibrationFigures
    evidence: Evidence | None  # the reference of an audit's verdict


class Trial(Strict):
    """One configuration of a search. Its merit on each split is None if training diverged."""

    values: dict[str, float]
    merits: tuple[float | None, ...]
    kept: bool = False


class Gate(Strict):
    """How far a quicker way of scoring moved the worst of the served risks, on calibration patients."""

    passed: bool
    why: str
    exams: int
    mean_change: float | None = None
    p99_change: float | None = None
    auc_drop: float | None = None
    patches_moved: int | None = None  # exams in which any did


class Manifest(Strict):
    recipe: Recipe
    notice: str | None
    features: tuple[str, ...]  # the clinical models' inputs, in order
    units: dict[str, str]
    clinical: Clinical
    members: dict[str, int] = {}  # by network
    int8: tuple[str, ...] = ()  # the networks that are served so
    image_features: int = 0  # how many follow the image network's outputs
    forest_weight: float = 0.5  # of the image's forest in the curve
    gates: dict[str, Gate] = {}
    scope: Scope | None = None
    fusion: dict[str, Fusion] = {}
    calibrated: bool = True
    parts: dict[Part, PartSize] = {}
    test_settings: tuple[str, ...] = ()  # that `held_out` is of; all, if empty
    fitted_period: tuple[date, date] | None = None  # whole months around the exams that any part was fitted on
    thresholds: dict[str, dict[str, float]] = {}  # by target and then by aim
    held_out: dict[str, HeldOut] = {}
    mean_curves: dict[str, list[float]] = {}  # of test patients: "all", "with_event" and "without_event"
    onnx_difference: float = 0  # the greatest gap to PyTorch that the export check found
    # For the model card.
    cohort: dict[str, int] = {}
    measured: dict[str, float] = {}  # the share of exams that have each feature
    importance: dict[str, dict[str, float]] = {}  # by target, each feature's mean absolute SHAP value
    beeswarm: dict[str, Curve] = {}  # by variable, the ranks of its values and their SHAP values, each sorted apart
    blend_curves: dict[str, Curve] = {}  # by target, the mean of AUC and PR AUC against the image's weight
    search: dict[str, tuple[Trial, ...]] = {}
    provenance: dict[str, str] = {}

    @property
    def tested_on(self) -> str:
        exams = " and ".join(setting.replace("ed", "emergency") for setting in self.test_settings) or "all"
        whose = (
            "each fold, which its models never saw"
            if self.recipe.split.folds
            else "the test patients, whom no part was fitted on"
        )
        return f"{exams} exams of {whose}"


class Seal(Strict):
    format: int
    version: str
    files: dict[Annotated[str, Field(pattern=r"^\w[\w.]*$")], str]  # name -> SHA-256


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    seal: Seal

    @property
    def version(self) -> str:
        return self.seal.version

    def copy_parts(self, folder: Path, parts: Iterable[str], *, int8: bool = True) -> None:
        """The files of networks, or of "gbm" or "head", for another bundle to be built on."""
        starts = tuple(f"{part}_" for part in parts)
        for name in self.seal.files:
            if name.startswith(starts) and (int8 or INT8 not in name):
                shutil.copyfile(self.path / name, folder / name)

    def copy_to(self, target: Place) -> Bundle:
        if not isinstance(target, Path):  # where nothing can be renamed, the seal goes last
            with reaching(target):
                for name in (*self.seal.files, SEAL):
                    (target / name).write_bytes((self.path / name).read_bytes())
            return self
        with building(target) as folder:
            for name in (*self.seal.files, SEAL):
                shutil.copyfile(self.path / name, folder / name)
        return Bundle(target, self.manifest, self.seal)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def building(target: Path) -> Iterator[Path]:
    """A hidden folder that becomes `target` in one step, so that no reader sees half a bundle."""
    folder = target.with_name(DRAFT + uuid.uuid4().hex)
    folder.mkdir(parents=True)
    try:
        yield folder
        for path in (*folder.iterdir(), folder):
            flush(path)
        folder.rename(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def seal_bundle(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    if SYNTHETIC_NOTICE in (manifest.notice or ""):
        (folder / "NOT_FOR_CLINICAL_USE.txt").write_text(f"{SYNTHETIC_NOTICE}\n", encoding="utf-8")
    files = {path.name: sha256(path) for path in sorted(folder.iterdir())}
    seal = Seal(format=FORMAT, version=digest(files), files=files)
    (folder / SEAL).write_text(seal.model_dump_json(indent=2), encoding="utf-8")


def read_seal(folder: Place) -> Seal:
    kind_of(folder)  # storage that is down says so
    try:
        content = json.loads((folder / SEAL).read_bytes())
        if content["format"] > FORMAT:
            raise BundleError(f"{folder} has bundle format {content['format']}; upgrade Forewarn to open it.")
        return Seal.model_validate(content)
    except OSError, ValueError, KeyError, TypeError:
        raise BundleError(f"{folder} is not a bundle: it has no readable {SEAL}. `forewarn train` makes one.") from None


def read_manifest(folder: Place) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except OSError, ValidationError:
        raise BundleError(f"Bundle {folder} has no readable {MANIFEST}; restore it from a copy.") from None


@cache
def scratch() -> Path:
    """A private folder that lasts as long as the process."""
    folder = Path(tempfile.mkdtemp(prefix="forewarn-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _downloaded(source: Place, seal: Seal) -> Path:
    if not (target := scratch() / digest([str(source), seal.version])).exists():
        with building(target) as folder, reaching(source):
            for name in (*seal.files, SEAL):
                if kind_of(source / name):
                    (folder / name).write_bytes((source / name).read_bytes())
    return target


def open_bundle(path: Place | str) -> Bundle:
    """Load a bundle's description, having checked every file against its seal."""
    seal = read_seal(source := place(path))
    folder = _downloaded(source, seal) if is_remote(source) else Path(str(source))
    changed = [n for n, sha in seal.files.items() if not (folder / n).is_file() or sha256(folder / n) != sha]
    if changed or digest(seal.files) != seal.version:
        raise BundleError(f"Bundle {source} has been altered ({', '.join(changed) or SEAL}); restore it from a copy.")
    return Bundle(folder, read_manifest(folder), seal)
