"""The served ensemble: networks, clinical models and their fusion."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import Bundle, Manifest, digest
from forewarn_models.fusion import Floats, never_falling, risk_curve
from forewarn_models.radiograph import READER_VERSION
from forewarn_models.serving import Reading, ServedNetwork, graph_files
from forewarn_schemas.population import Target
from forewarn_schemas.recipe import Recipe

if TYPE_CHECKING:
    from lightgbm import Booster

Features = Mapping[str, float]
ImageOutputs = Mapping[str, NDArray[np.float32]]  # network -> its outputs for one image


def gbm_file(target: str) -> str:
    return f"gbm_{target}.txt"


def graph_hashes(bundle: Bundle) -> dict[str, str]:
    """Per network, a hash of all that lies between a file's bytes and the network's outputs."""
    recipe = bundle.manifest.recipe
    return {
        name: digest(
            [READER_VERSION, recipe.preprocessing.model_dump(), [bundle.seal.files[f] for f in graph_files(name)]]
        )
        for name in recipe.networks
    }


def feature_matrix(rows: Sequence[Features], names: Sequence[str]) -> Floats:
    matrix = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(matrix, dtype=np.float64).reshape(len(rows), len(names))


def nothing_measured(matrix: Floats, names: Sequence[str]) -> NDArray[np.bool_]:
    """Age is known for nearly everyone without any measurement, so it does not count."""
    return np.asarray(np.isnan(matrix[:, [name != "age" for name in names]]).all(axis=1))


class Ensemble:
    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        self.manifest = manifest
        self._folder = folder
        self._networks = {
            name: ServedNetwork(folder, name, spec, threads) for name, spec in manifest.recipe.networks.items()
        }

    @cached_property
    def _boosters(self) -> list["Booster"]:
        from lightgbm import Booster  # slow to import, and an image alone never needs it

        return [Booster(model_file=self._folder / gbm_file(target.name)) for target in self.manifest.recipe.targets]

    def read(self, tensor: NDArray[np.uint16], network: str) -> Reading:
        return self._networks[network].read(tensor)

    def outputs(self, tensor: NDArray[np.uint16]) -> ImageOutputs:
        return {name: network.read(tensor).outputs for name, network in self._networks.items()}

    def score(self, images: Sequence[ImageOutputs], features: Features) -> dict[str, float]:
        """One prediction point: `risk_*` and its parts `gmic_*` and `gbm_*` per target, and `curve_*` per hour."""
        recipe = self.manifest.recipe
        outputs = {name: np.array([image[name] for image in images], dtype=np.float64) for name in recipe.networks}
        image = outputs["gmic"].mean(axis=0) if recipe.gmic else np.zeros(len(recipe.targets))
        matrix = feature_matrix([features], self.manifest.features)
        imputed = nothing_measured(matrix, self.manifest.features)
        fusions = [self.manifest.fusion[target.name] for target in recipe.targets]
        if imputed[0]:
            clinical = np.array([fusion.imputed_clinical for fusion in fusions])
        else:
            clinical = np.concatenate([booster.predict(matrix, num_threads=1) for booster in self._boosters])
        risks = [fusion.risk(image[[i]], clinical[[i]], imputed) for i, fusion in enumerate(fusions)]
        risk = never_falling(np.stack(risks, axis=1), recipe.targets)[0]

        parts = {"risk": risk, "gmic": image, "gbm": clinical} if recipe.gmic else {"risk": risk, "gbm": clinical}
        named = {f"{part}_{t.name}": float(parts[part][i]) for part in parts for i, t in enumerate(recipe.targets)}
        if recipe.drc:
            curve = risk_curve(outputs["drc"]).mean(axis=0)
            named |= {target.name: float(value) for target, value in zip(recipe.curve_targets, curve, strict=True)}
        if not all(0 <= value <= 1 for value in named.values()):
            raise FloatingPointError("an output is not a probability")
        return named

    def contributions(self, features: Features) -> dict[str, Floats]:
        """Per target, each feature's SHAP value in the clinical model's log-odds, followed by the base value."""
        matrix = feature_matrix([features], self.manifest.features)
        return {
            target.name: np.asarray(booster.predict(matrix, pred_contrib=True))[0]
            for target, booster in zip(self.manifest.recipe.targets, self._boosters, strict=True)
        }


def output_names(recipe: Recipe, target: Target) -> dict[str, str]:
    """The final risk and each part that predicts `target`, with its name among a score's outputs."""
    names = {part: f"{part}_{target.name}" for part in (("risk", "gmic", "gbm") if recipe.gmic else ("risk",))}
    same = [curve for curve in recipe.curve_targets if (curve.hours, curve.events) == (target.hours, target.events)]
    return names | ({"drc": same[0].name} if same else {})
