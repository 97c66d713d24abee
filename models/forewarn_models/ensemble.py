"""The served ensemble: the check of scope, networks, clinical models and their fusion."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import Bundle, Manifest, digest
from forewarn_models.clinical import ClinicalModels, Features, feature_matrix
from forewarn_models.fusion import Floats, never_falling
from forewarn_models.heads import CURVE, JOINT, Heads
from forewarn_models.radiograph import READER_VERSION
from forewarn_models.radiograph.likeness import thumbnail
from forewarn_models.serving import LUNGS, Committee, LungMask, Reading, ServedNetwork, graph_files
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
    if recipe.lungs or recipe.reads_features:
        parts["gmic"] = [parts["gmic"], recipe.reads_features, bundle.seal.files.get(LUNGS)]
    return {name: digest([READER_VERSION, recipe.preprocessing.model_dump(), part]) for name, part in parts.items()}


def fuse(manifest: Manifest, images: Mapping[str, Floats], clinical: Floats) -> dict[str, Floats]:
    """`risk_*` and its halves per target, and `curve_*` per hour. `images` is from `Heads`. Absent inputs are NaN."""
    recipe, imputed = manifest.recipe, np.isnan(clinical[:, 0])
    fusions = [manifest.fusion[target.name] for target in recipe.targets]
    image = images["gmic"][:, : len(fusions)] if recipe.gmic else np.zeros(clinical.shape)
    clinical = np.where(np.isnan(clinical), [fusion.imputed_clinical for fusion in fusions], clinical)
    joint = images[JOINT].T if JOINT in images else [None] * len(fusions)
    risks = [fusion.risk(image[:, i], clinical[:, i], imputed, joint[i]) for i, fusion in enumerate(fusions)]
    parts = {"risk": never_falling(np.stack(risks, axis=1), recipe.targets), recipe.halves[1]: clinical}
    named = {
        f"{part}_{target.name}": values[:, i]
        for part, values in parts.items()
        for i, target in enumerate(recipe.targets)
    }
    return named | {
        name: images[network][:, i]
        for network, names in part_columns(recipe).items()
        if network in images
        for i, name in enumerate(names)
    }


def image_columns(recipe: Recipe) -> dict[str, list[str]]:
    """Each network's outputs, by their names in a score."""
    names = {
        "gmic": [f"{recipe.halves[0]}_{t.name}" for t in recipe.targets],
        "drc": [t.name for t in recipe.curve_targets],
    }
    if recipe.drc and "drc" not in recipe.networks:
        names["gmic"] += names["drc"]
    return {network: names[network] for network in recipe.networks}


def part_title(recipe: Recipe, network: str) -> str:
    return "image network" if recipe.mlp and network == "gmic" else network.upper()


def part_columns(recipe: Recipe) -> dict[str, list[str]]:
    """The same, with the heads' outputs."""
    joint = {JOINT: [f"{JOINT}_{target.name}" for target in recipe.targets]} if recipe.joint else {}
    return image_columns(recipe) | joint | ({CURVE: [t.name for t in recipe.curve_targets]} if recipe.forest else {})


def output_names(recipe: Recipe, target: Target) -> dict[str, str]:
    """The final risk and each part that predicts `target`, with its name among a score's outputs."""
    names = {part: f"{part}_{target.name}" for part in (("risk", *recipe.halves) if recipe.gmic else ("risk",))}
    same = [curve for curve in recipe.curve_targets if (curve.hours, curve.events) == (target.hours, target.events)]
    return names | ({"drc" if recipe.drc else CURVE: same[0].name} if same else {})


class Ensemble:
    """Graphs are loaded when they are first needed."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        self.manifest, self._folder, self._threads = manifest, folder, threads
        targets = [target.name for target in manifest.recipe.targets]
        self.clinical = ClinicalModels(folder, manifest.clinical, manifest.features, targets)
        self.heads = Heads(folder, manifest)
        self._committees: dict[str, Committee] = {}

    @cached_property
    def _lungs(self) -> LungMask:
        return LungMask(self._folder / LUNGS, self._threads)

    def as_seen(self, tensor: NDArray[np.uint16]) -> NDArray[np.uint16]:
        return self._lungs(tensor) if self.manifest.recipe.lungs else tensor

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
        return self._committees[name].read(self.as_seen(tensor))

    def check_scope(self, figures: NDArray[np.float32]) -> None:
        if self.manifest.scope and (refusal := self.manifest.scope.refusal(figures)):
            raise refusal

    def outputs(self, tensor: NDArray[np.uint16]) -> ImageOutputs:
        """Or `RefusedImageError`, for an image that is unlike a chest."""
        self.check_scope(self.read(tensor, PIXELS).outputs)
        return {name: self.read(tensor, name).outputs for name in self.manifest.recipe.networks}

    def exam_means(self, exams: Sequence[Sequence[ImageOutputs]]) -> dict[str, Floats]:
        """Per network, a row per exam: the mean over its images, or NaN if it has none."""
        widths = {name: len(columns) for name, columns in image_columns(self.manifest.recipe).items()}
        means = {name: np.full((len(exams), n + self.manifest.image_features), np.nan) for name, n in widths.items()}
        for name, rows in means.items():
            for row, images in zip(rows, exams, strict=True):
                if images:
                    row[:] = np.mean([image[name] for image in images], axis=0, dtype=np.float64)
                    if not (np.isfinite(row).all() and (abs(row[: widths[name]] - 0.5) <= 0.5).all()):
                        raise FloatingPointError("an output is not a probability")
        return means

    def score(self, images: Sequence[ImageOutputs], features: Features) -> dict[str, float]:
        """`scores`, for one prediction point."""
        found = self.scores(self.exam_means([images]), feature_matrix([features], self.manifest.features))
        return {name: float(row[0]) for name, row in found.items()}

    def scores(self, images: Mapping[str, Floats], features: Floats) -> dict[str, Floats]:
        return fuse(self.manifest, self.heads(images, features), self.clinical.predict(features))
