"""The served ensemble: the check of scope, networks, clinical models and their fusion."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import Bundle, Manifest, digest
from forewarn_models.clinical import ClinicalModels, Features, feature_matrix
from forewarn_models.fusion import Floats, never_falling
from forewarn_models.radiograph import READER_VERSION
from forewarn_models.radiograph.likeness import thumbnail
from forewarn_models.serving import Committee, Reading, ServedNetwork, graph_files
from forewarn_schemas.population import Target
from forewarn_schemas.recipe import Recipe

PIXELS = "pixels"  # an image's `likeness.FIGURES`, which are stored as a network's outputs are
ImageOutputs = Mapping[str, NDArray[np.float32]]  # network -> its outputs for one image
_NOTHING = np.empty(0, np.float32)


def graph_hashes(bundle: Bundle) -> dict[str, str]:
    """For `PIXELS` and then each network, a hash of all that lies between a file's bytes and its outputs."""
    manifest, recipe = bundle.manifest, bundle.manifest.recipe
    views = recipe.augmentation.model_dump() if recipe.augmentation.at_test > 1 else None
    parts: dict[str, object] = {PIXELS: manifest.scope.template} if manifest.scope else {}
    for name, spec in recipe.networks.items():
        files = (
            file
            for member in range(manifest.members[name])
            for file in graph_files(name, member, spec, int8=name in manifest.int8)
        )
        parts[name] = [views, spec.patches, *(bundle.seal.files[file] for file in files)]
    return {name: digest([READER_VERSION, recipe.preprocessing.model_dump(), part]) for name, part in parts.items()}


def fuse(manifest: Manifest, images: Mapping[str, Floats], clinical: Floats) -> dict[str, Floats]:
    """`risk_*` and its parts `gmic_*` and `gbm_*` per target, and `curve_*` per hour. Absent inputs are NaN."""
    recipe, imputed = manifest.recipe, np.isnan(clinical[:, 0])
    fusions = [manifest.fusion[target.name] for target in recipe.targets]
    image = images["gmic"][:, : len(fusions)] if recipe.gmic else np.zeros(clinical.shape)
    clinical = np.where(np.isnan(clinical), [fusion.imputed_clinical for fusion in fusions], clinical)
    risks = [fusion.risk(image[:, i], clinical[:, i], imputed) for i, fusion in enumerate(fusions)]
    parts = {"risk": never_falling(np.stack(risks, axis=1), recipe.targets), "gmic": image, "gbm": clinical}
    named = {
        f"{part}_{target.name}": values[:, i]
        for part, values in parts.items()
        for i, target in enumerate(recipe.targets)
        if recipe.gmic or part != "gmic"
    }
    return named | {
        name: images[network][:, i] for network, names in image_columns(recipe).items() for i, name in enumerate(names)
    }


def image_columns(recipe: Recipe) -> dict[str, list[str]]:
    """Each network's outputs, by their names in a score."""
    names = {"gmic": [f"gmic_{t.name}" for t in recipe.targets], "drc": [t.name for t in recipe.curve_targets]}
    if "drc" not in recipe.networks:
        names["gmic"] += names["drc"]
    return {network: names[network] for network in recipe.networks}


def output_names(recipe: Recipe, target: Target) -> dict[str, str]:
    """The final risk and each part that predicts `target`, with its name among a score's outputs."""
    names = {part: f"{part}_{target.name}" for part in (("risk", "gmic", "gbm") if recipe.gmic else ("risk",))}
    same = [curve for curve in recipe.curve_targets if (curve.hours, curve.events) == (target.hours, target.events)]
    return names | ({"drc": same[0].name} if same else {})


class Ensemble:
    """Graphs are loaded when they are first needed."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        self.manifest, self._folder, self._threads = manifest, folder, threads
        targets = [target.name for target in manifest.recipe.targets]
        self.clinical = ClinicalModels(folder, manifest.clinical, manifest.features, targets)
        self._committees: dict[str, Committee] = {}

    def read(self, tensor: NDArray[np.uint16], name: str) -> Reading:
        manifest = self.manifest
        if name == PIXELS and manifest.scope:
            figures = manifest.scope.figures(thumbnail(tensor))
            return Reading(figures, _NOTHING, _NOTHING, np.empty((0, 2), np.int64), _NOTHING)
        if name not in self._committees:
            spec, numbers = manifest.recipe.networks[name], range(manifest.members[name])
            members = [
                ServedNetwork(self._folder, name, number, spec, self._threads, int8=name in manifest.int8)
                for number in numbers
            ]
            self._committees[name] = Committee(members, manifest.recipe)
        return self._committees[name].read(tensor)

    def check_scope(self, figures: NDArray[np.float32]) -> None:
        if self.manifest.scope and (refusal := self.manifest.scope.refusal(figures)):
            raise refusal

    def outputs(self, tensor: NDArray[np.uint16]) -> ImageOutputs:
        """Or `RefusedImageError`, for an image that is unlike a chest."""
        self.check_scope(self.read(tensor, PIXELS).outputs)
        return {name: self.read(tensor, name).outputs for name in self.manifest.recipe.networks}

    def exam_means(self, exams: Sequence[Sequence[ImageOutputs]]) -> dict[str, Floats]:
        """Per network, a row per exam: the mean over its images, or NaN if it has none."""
        means = {name: np.full((len(exams), len(c)), np.nan) for name, c in image_columns(self.manifest.recipe).items()}
        for name, rows in means.items():
            for row, images in zip(rows, exams, strict=True):
                if images:
                    row[:] = np.mean([image[name] for image in images], axis=0, dtype=np.float64)
                    if not ((row >= 0) & (row <= 1)).all():
                        raise FloatingPointError("an output is not a probability")
        return means

    def score(self, images: Sequence[ImageOutputs], features: Features) -> dict[str, float]:
        """`fuse`, for one prediction point."""
        clinical = self.clinical.predict(feature_matrix([features], self.manifest.features))
        return {name: float(row[0]) for name, row in fuse(self.manifest, self.exam_means([images]), clinical).items()}
