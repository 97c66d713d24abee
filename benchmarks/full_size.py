"""Full-size synthetic radiographs, and bundles of the paper's sizes with random weights, for timing only."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import torch
from pydicom import Dataset, uid

from forewarn.training.distillation import student_recipe
from forewarn.training.sealing import seal
from forewarn_models.bundle import SYNTHETIC_NOTICE, Bundle, Manifest, open_bundle
from forewarn_models.clinical import Clinical, gbm_file
from forewarn_models.ensemble import image_columns
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph.likeness import Scope
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.radiograph.writing import encoded, radiograph_dataset, set_frame
from forewarn_models.training.calibration import fit_fusion
from forewarn_models.training.clinical import train_booster
from forewarn_models.training.export import export_network
from forewarn_models.training.gmic import Gmic, Plain
from forewarn_schemas.recipe import DEFAULT_RECIPE, load_recipe
from forewarn_schemas.variables import DICTIONARY, all_features

RECIPE = load_recipe(DEFAULT_RECIPE)
# With each one's encoder, where pydicom has none.
SYNTAXES: dict[uid.UID, Callable[[np.ndarray], Any] | None] = {
    uid.JPEGLosslessSV1: lambda p: imagecodecs.jpeg8_encode(p, lossless=True, predictor=1, bitspersample=12),
    uid.ExplicitVRLittleEndian: None,
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.RLELossless: None,
    uid.JPEGBaseline8Bit: lambda p: imagecodecs.jpeg8_encode(p, level=90),
    uid.JPEGLSLossless: None,
    uid.HTJ2KLossless: lambda p: imagecodecs.htj2k_encode(p, reversible=True),
    uid.JPEG2000Lossless: lambda p: imagecodecs.jpeg2k_encode(p, codecformat="j2k", reversible=True, bitspersample=12),
}


def full_size_dataset(rng: np.random.Generator, syntax: uid.UID = uid.JPEGLosslessSV1) -> Dataset:
    pixels = chest_phantom(rng, rng.random(), 3000, 2500)
    if syntax == uid.JPEGBaseline8Bit:
        pixels = (pixels >> 4).astype(np.uint8)
    dataset = radiograph_dataset(pixels, "", "benchmark")
    if encoder := SYNTAXES[syntax]:
        set_frame(dataset, bytes(encoder(pixels)), syntax)
    elif syntax.is_compressed:
        dataset.compress(syntax)
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def radiograph(rng: np.random.Generator, syntax: uid.UID = uid.JPEGLosslessSV1) -> bytes:
    return encoded(full_size_dataset(rng, syntax))


def paper_size_bundle(folder: Path, *, student: bool = False) -> Bundle:
    """In int8, as if it had passed the gate. It takes minutes to make, so one that is there is used."""
    if folder.exists():
        return open_bundle(folder)
    recipe, rng = student_recipe(RECIPE, None, None, None) if student else RECIPE, np.random.default_rng(0)
    folder.mkdir(parents=True)
    for name, spec in recipe.networks.items():
        model = (Plain if student else Gmic)(spec, len(image_columns(recipe)[name])).eval()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):  # timm starts each block's last scale at zero
                torch.nn.init.constant_(module.weight, 0.8)
        images = [network_input(chest_phantom(rng, 0.5, 1024, 1024) * 16, spec.size)]
        export_network(model, folder, name, images=images)
    variables = recipe.used_variables(DICTIONARY)
    features, labels = all_features(variables), np.arange(2000) % 2 * 1.0
    for target in recipe.targets:
        booster = train_booster(rng.random((2000, len(features))) * 100, labels, features, recipe.clinical, 0)  # type: ignore[arg-type]
        booster.save_model(folder / gbm_file(target.name, 0))
    fusion, _ = fit_fusion((labels + rng.random(2000) * 3) / 4, rng.random(2000), labels)
    manifest = Manifest(
        recipe=recipe,
        notice=SYNTHETIC_NOTICE,
        features=tuple(features),
        units={name: variable.unit for name, variable in variables.items()},
        clinical=Clinical(),
        members=dict.fromkeys(recipe.networks, 1),
        int8=tuple(recipe.networks),
        scope=Scope.of([]),
        fusion={target.name: fusion for target in recipe.targets},
        provenance={"Source": "Random weights."},
    )
    return seal(folder, manifest)
