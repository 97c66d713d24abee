"""The served graphs' outputs on held-out exams, and the choice of the quickest way to serve that passes its gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import INT8, Manifest
from forewarn_models.ensemble import Ensemble, image_columns
from forewarn_models.fusion import Floats
from forewarn_models.serving import cores, graph_files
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
        found = cls(np.full((count, len(image_columns(manifest.recipe)[name])), np.nan), [None] * count, [None] * count)
        for done, row in enumerate(rows := [row for row, paths in enumerate(tensors) if paths], start=1):
            readings = [ensemble.read(np.load(path), name) for path in tensors[row]]
            found.outputs[row] = np.mean([reading.outputs for reading in readings], axis=0, dtype=np.float64)
            found.pooled[row], found.patches[row] = readings[0].pooled, [sorted(r.corners.tolist()) for r in readings]
            progress(f"Scoring held-out patients with {name.upper()}", done, len(rows))
        return found

    def take(self, other: Readings) -> None:
        for row in np.flatnonzero(~np.isnan(other.outputs[:, 0])):
            self.outputs[row], self.pooled[row] = other.outputs[row], other.pooled[row]


def served_readings(
    folder: Path, manifest: Manifest, exams: Exams, clinical: Floats, progress: Progress
) -> tuple[Manifest, dict[str, Readings]]:
    """`manifest` comes in float32 with exact decoding, and `folder` holds int8 graphs if they are to be tried.

    Only calibration patients meet the gates. The test patients are then read as they will be served.
    """
    recipe, calibrating = manifest.recipe, exams.parts == Part.CALIBRATION

    def read(
        way: Manifest, name: str, rows: NDArray[np.bool_], tensors: Sequence[Sequence[Path]] = exams.tensors
    ) -> Readings:
        return Readings.of(
            folder, way, name, [paths if wanted else [] for paths, wanted in zip(tensors, rows, strict=True)], progress
        )

    chosen = {name: read(manifest, name, calibrating) for name in recipe.networks}
    exact = {name: found.outputs.copy() for name, found in chosen.items()}
    fused, gates, int8 = with_fusion(manifest, exact, clinical, exams.labels, calibrating), {}, list[str]()

    def gated(title: str, rows: NDArray[np.bool_], quick: dict[str, Readings]) -> bool:
        before = {name: outputs[rows] for name, outputs in exact.items()}
        after = before | {name: found.outputs[rows] for name, found in quick.items()}
        moved = sum(
            any(found.patches[row] != patches[name][row] for name, found in quick.items())
            for row in np.flatnonzero(rows)
        )
        gates[title] = gate(fused, exams[np.flatnonzero(rows)], clinical[rows], before, after).model_copy(
            update={"patches_moved": moved}
        )
        return gates[title].passed

    patches = {name: found.patches for name, found in chosen.items()}
    for name, spec in recipe.networks.items() if recipe.precision != "float32" else ():
        if calibrating.sum() < MIN_EXAMS:
            gates[f"{name} in {INT8}"] = too_few(int(calibrating.sum()))
        elif gated(
            f"{name} in {INT8}",
            calibrating,
            quick := {name: read(manifest.model_copy(update={INT8: (name,)}), name, calibrating)},
        ):
            chosen, int8 = chosen | quick, [*int8, name]
        else:
            for member in range(manifest.members[name]):
                for file in graph_files(name, member, spec, int8=True):
                    (folder / file).unlink()
    manifest, tensors = manifest.model_copy(update={INT8: tuple(int8)}), exams.tensors

    if recipe.preprocessing.halve_jpeg2000:
        rows = calibrating & np.array([bool(paths) for paths in exams.halved])
        gates[REDUCED] = too_few(int(rows.sum()))
        if rows.sum() >= MIN_EXAMS and gated(
            REDUCED, rows, quick := {n: read(manifest, n, rows, exams.halved) for n in chosen}
        ):
            tensors = [halved or paths for halved, paths in zip(exams.halved, exams.tensors, strict=True)]
            for name, found in quick.items():
                chosen[name].take(found)
        else:
            manifest = manifest.model_copy(
                update={"recipe": recipe.changed({"preprocessing": {"halve_jpeg2000": False}})}
            )
    for name, found in chosen.items():
        found.take(read(manifest, name, exams.parts == Part.TEST, tensors))
    return manifest.model_copy(update={"gates": gates}), chosen
