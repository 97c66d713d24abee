"""The served graphs' outputs on held-out exams, and the choice of the quickest way to serve that passes its gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import INT8, Gate, Manifest
from forewarn_models.ensemble import Ensemble, image_columns, part_title
from forewarn_models.fusion import Floats
from forewarn_models.heads import Heads
from forewarn_models.serving import cores
from forewarn_models.statistics.estimate import Flags
from forewarn_models.training.exams import Exams
from forewarn_models.training.gate import MIN_EXAMS, gate, too_few
from forewarn_models.training.held_out import with_fusion
from forewarn_schemas.statuses import Part

Progress = Callable[[str, int, int], None]
REDUCED = "JPEG 2000 at half size"


@dataclass
class Readings:
    """One network's, with a row per exam. The rows that were not read are NaN or None."""

    outputs: Floats
    pooled: list[NDArray[np.float32] | None]
    patches: list[object]

    @classmethod
    def of(
        cls, folder: Path, manifest: Manifest, name: str, tensors: Sequence[Sequence[Path]], progress: Progress
    ) -> Readings:
        ensemble, count = Ensemble(folder, manifest, cores()), len(tensors)
        width = len(image_columns(manifest.recipe)[name]) + manifest.image_features
        found = cls(np.full((count, width), np.nan), [None] * count, [None] * count)
        read = lru_cache(maxsize=1024)(lambda path: ensemble.read(np.load(path), name))  # rescorings share an image
        for done, row in enumerate(rows := [row for row, paths in enumerate(tensors) if paths], start=1):
            readings = list(map(read, tensors[row]))
            found.outputs[row] = np.mean([reading.outputs for reading in readings], axis=0, dtype=np.float64)
            found.pooled[row], found.patches[row] = readings[0].pooled, [sorted(r.corners.tolist()) for r in readings]
            progress(f"Reading images with the served {part_title(manifest.recipe, name)}", done, len(rows))
        return found

    def take(self, other: Readings) -> None:
        for row in np.flatnonzero(~np.isnan(other.outputs[:, 0])):
            self.outputs[row], self.pooled[row] = other.outputs[row], other.pooled[row]


class Gatekeeper:
    """Tries each quicker way of serving on the calibration patients, and keeps those that pass.

    `manifest` comes in float32 with exact decoding, and `folder` holds int8 graphs if they are to be tried.
    """

    def __init__(self, folder: Path, manifest: Manifest, exams: Exams, clinical: Floats, progress: Progress) -> None:
        self._folder, self._manifest, self._exams, self._clinical, self._progress = (
            folder,
            manifest,
            exams,
            clinical,
            progress,
        )
        self._calibrating, self._heads, self._gates = (
            exams.parts == Part.CALIBRATION,
            Heads(folder, manifest),
            dict[str, Gate](),
        )
        self._tensors = exams.tensors
        self._chosen = {
            name: self._read(manifest, name, self._calibrating, exams.tensors) for name in manifest.recipe.networks
        }
        self._exact = {name: replace(found, outputs=found.outputs.copy()) for name, found in self._chosen.items()}

    def _read(self, way: Manifest, name: str, rows: Flags, tensors: Sequence[Sequence[Path]]) -> Readings:
        wanted = [paths if is_wanted else [] for paths, is_wanted in zip(tensors, rows, strict=True)]
        return Readings.of(self._folder, way, name, wanted, self._progress)

    def _passes(self, title: str, rows: Flags, read: Callable[[], dict[str, Readings]]) -> dict[str, Readings]:
        """The quicker readings, or none if they fail."""
        exams, rows = self._exams, rows & self._exams.is_exam
        if rows.sum() < MIN_EXAMS:
            self._gates[title] = too_few(int(rows.sum()))
            return {}
        quick = read()
        before, after = (
            self._heads({name: found.outputs for name, found in way.items()}, exams.features)
            for way in (self._exact, self._exact | quick)
        )
        fused = with_fusion(self._manifest, before, self._clinical, exams.labels, self._calibrating)
        sides = ({name: outputs[rows] for name, outputs in side.items()} for side in (before, after))
        numbers = np.flatnonzero(rows)
        moved = sum(
            any(q.patches[row] != self._exact[name].patches[row] for name, q in quick.items()) for row in numbers
        )
        found = gate(fused, exams[numbers], self._clinical[rows], *sides)
        self._gates[title] = found.model_copy(update={"patches_moved": moved})
        return quick if found.passed else {}

    def _try_int8(self, name: str) -> None:
        manifest, rows = self._manifest, self._calibrating
        way = manifest.model_copy(update={INT8: (*manifest.int8, name)})
        if quick := self._passes(f"{name} in {INT8}", rows, lambda: {name: self._read(way, name, rows, self._tensors)}):
            self._chosen, self._manifest = self._chosen | quick, way
        else:
            for file in self._folder.glob(f"{name}_*_{INT8}.onnx"):
                file.unlink()

    def _try_half_size(self) -> None:
        manifest, halved = self._manifest, self._exams.halved
        rows = self._calibrating & np.array([bool(paths) for paths in halved])
        if quick := self._passes(
            REDUCED, rows, lambda: {n: self._read(manifest, n, rows, halved) for n in self._chosen}
        ):
            self._tensors = [own or paths for own, paths in zip(halved, self._tensors, strict=True)]
            for name, found in quick.items():
                self._chosen[name].take(found)
        else:
            exact = manifest.recipe.changed({"preprocessing": {"halve_jpeg2000": False}})
            self._manifest = manifest.model_copy(update={"recipe": exact})

    def served(self) -> tuple[Manifest, dict[str, Readings]]:
        """The test patients meet no gate, and are read as they will be served."""
        recipe = self._manifest.recipe
        for name in recipe.networks if recipe.precision != "float32" else ():
            self._try_int8(name)
        if recipe.preprocessing.halve_jpeg2000:
            self._try_half_size()
        for name, found in self._chosen.items():
            found.take(self._read(self._manifest, name, self._exams.parts == Part.TEST, self._tensors))
        return self._manifest.model_copy(update={"gates": self._gates}), self._chosen
