"""Golden cases: a synthetic DICOM file and features, with the scores that a bundle gave them when it was made."""

import json
from pathlib import Path

import numpy as np

from forewarn_models.clinical import Features
from forewarn_models.ensemble import Ensemble
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.writing import encoded, radiograph_dataset
from forewarn_schemas.errors import BundleError

IMAGE = "golden.dcm"
CASES = "golden.json"
TOLERANCE = 1e-3
_FEATURES: list[Features] = [
    {},
    {"age": 71, "heart_rate": 112, "respiratory_rate": 28, "spo2": 89, "ldh_min": 480, "ldh_max": 520},
]


def _scores(folder: Path, ensemble: Ensemble, cases: list[Features]) -> list[dict[str, float]]:
    recipe = ensemble.manifest.recipe
    tensor = preprocess((folder / IMAGE).read_bytes(), recipe.preprocessing)
    outputs = {name: ensemble.read(tensor, name).outputs for name in recipe.networks}
    return [ensemble.score([outputs], features) for features in cases]


def write_golden(folder: Path, ensemble: Ensemble) -> None:
    pixels = chest_phantom(np.random.default_rng(0), 0.6, 288, 256)
    (folder / IMAGE).write_bytes(encoded(radiograph_dataset(pixels, "golden", "golden", inverted=True)))
    cases = {"features": _FEATURES, "scores": _scores(folder, ensemble, _FEATURES)}
    (folder / CASES).write_text(json.dumps(cases, indent=2), encoding="utf-8")


def check_golden(folder: Path, ensemble: Ensemble, *, image_alone: bool = False) -> None:
    cases = json.loads((folder / CASES).read_bytes())
    found = _scores(folder, ensemble, cases["features"][: 1 if image_alone else None])
    for expected, got in zip(cases["scores"], found, strict=False):
        if not (gap := np.max([abs(got[name] - value) for name, value in expected.items()])) <= TOLERANCE:
            advice = "switch to float32 with `forewarn models float32 MODEL --out NEW`, and promote that"
            raise BundleError(
                f"This machine scores the bundle's golden case {gap:.4f} away from the expected value. "
                f"Install the versions in constraints.txt{f', or {advice}' if ensemble.manifest.int8 else ''}."
            )
