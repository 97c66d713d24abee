"""The parts that read both the image network's results and the variables: a joint network, and survival forests."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from forewarn_models.bundle import Manifest
from forewarn_models.clinical import nothing_measured
from forewarn_models.forest import Trees
from forewarn_models.fusion import Floats, expit, logit
from forewarn_models.perceptron import Layers

JOINT, CURVE = "joint", "curve"
FORESTS = ("head_forest_image.npz", "head_forest_clinical.npz")


def joint_file(target: str) -> str:
    return f"head_joint_{target}.npz"


class Heads:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest, self._recipe = folder, manifest, manifest.recipe

    @cached_property
    def joint(self) -> dict[str, Layers]:
        return {target.name: Layers.load(self._folder / joint_file(target.name)) for target in self._recipe.targets}

    @cached_property
    def forests(self) -> list[Trees]:
        return [Trees.load(self._folder / name) for name in FORESTS]

    def last_features(self, image: Floats) -> Floats:
        return image[:, len(self._recipe.targets) :]

    def joint_inputs(self, image: Floats) -> Floats:
        takes_features = self._recipe.joint and self._recipe.joint.takes == "features"
        return self.last_features(image) if takes_features else logit(image[:, : len(self._recipe.targets)])

    def __call__(self, images: Mapping[str, Floats], variables: Floats) -> dict[str, Floats]:
        """`images`, by network, with `JOINT` and `CURVE` where the recipe has them. A row with no image is NaN."""
        found = dict(images)
        if self._recipe.joint:
            rows = np.hstack([variables, self.joint_inputs(images["gmic"])])
            with np.errstate(invalid="ignore"):
                found[JOINT] = expit(np.stack([layers(rows) for layers in self.joint.values()], axis=1))
        if self._recipe.forest:
            image, clinical = self.forests[0](self.last_features(images["gmic"])), self.forests[1](variables)
            weight = np.where(nothing_measured(variables, self._manifest.features), 1, self._manifest.forest_weight)
            weight = np.where(np.isnan(images["gmic"][:, 0]), np.nan, weight)[:, None]
            found[CURVE] = weight * image + (1 - weight) * clinical
        return found
