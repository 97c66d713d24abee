"""The checkpoints that the paper's authors released, as a bundle's parts. Files are told apart by their content."""

import pickletools
import re
from collections.abc import Sequence
from pathlib import Path

import lightgbm
import numpy as np

from forewarn_models.bundle import Manifest, sha256
from forewarn_models.clinical import Clinical, gbm_file
from forewarn_models.fusion import Calibration, Fusion
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph.likeness import Scope
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.weights import Weights, build, load_into, read_checkpoint
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.parts import RANDOM
from forewarn_schemas.recipe import DEFAULT_RECIPE, load_recipe
from forewarn_schemas.variables import DICTIONARY, Kind, names_of

NOTICE = "UNCALIBRATED: imported outputs are not probabilities until `forewarn recalibrate` has run"
_WINDOWS = ("24", "48", "72", "96")
_IMAGE_WEIGHTS = (0.74, 0.81, 0.62, 0.64)
_IMPUTED = (0.41, 0.36, 0.41, 0.38)
_OUTPUTS = {"gmic": 4, "drc": 9}
_SINGLE_INPUTS = {
    "age": "age",
    "bmi": "bmi",
    "dbp": "diastolic_bp",
    "hr": "heart_rate",
    "resp": "respiratory_rate",
    "sbp": "systolic_bp",
    "spo2": "spo2",
    "temp": "temperature",
    "weight": "weight",
}
# In the order of the paper's Supplementary Table 1.
_LABS = [name for name in names_of(DICTIONARY, [Kind.LAB]) if DICTIONARY[name].by_default]
_FEATURES = (
    *_SINGLE_INPUTS.values(),
    *(f"{lab}_{end}" for end in ("max", "min") for lab in _LABS),
    "supplemental_oxygen",
)
_CONVERSIONS = {"temperature": (1.8, 32.0), "weight": (1 / 0.45359237, 0.0)}
_SUFFIXES = (".p", ".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pkl", ".pickle", ".pck", ".sav", ".model")
_MAX_BYTES = 1 << 30


def _literals(path: Path) -> list[str]:
    """A pickle's strings and whole numbers, in order. Its opcodes are listed, never run."""
    try:
        found = [(op.name, argument) for op, argument, _ in pickletools.genops(path.read_bytes())]
    except ValueError:
        return []
    return [str(value) for op, value in found if re.search("UNICODE|STRING|INT", op)]


def _ordered_models(found: Sequence[tuple[Path, str | None, str]]) -> list[str]:
    """By the window in each file's name, or else by the key before each, or else as one file holds them."""
    in_names = [next(iter(set(re.findall(r"\d+", path.stem)) & set(_WINDOWS)), None) for path, _, _ in found]
    for windows in (in_names, [key for _, key, _ in found]):
        if len(found) == len(_WINDOWS) and set(windows) == set(_WINDOWS):
            return [found[windows.index(window)][2] for window in _WINDOWS]
    if len(found) != len(_WINDOWS) or len({path for path, _, _ in found}) > 1:
        raise ConfigError(
            f"Found {len(found)} LightGBM models. Give four, in one pickle or in files named by their windows' hours."
        )
    return [text for _, _, text in found]


def _check_names(names: Sequence[str]) -> None:
    patterns = [*_SINGLE_INPUTS, *["_max_12"] * len(_LABS), *["_min_12"] * len(_LABS), "supplemental"]
    labs = [name.lower().removesuffix("_max_12").removesuffix("_min_12") for name in names[len(_SINGLE_INPUTS) : -1]]
    fits = len(names) == len(patterns) and all(part in name.lower() for part, name in zip(patterns, names, strict=True))
    if not (fits and labs[: len(_LABS)] == labs[len(_LABS) :] and "albumin" in labs[0]):
        raise ConfigError(f"The list of variable names is not the released one, of {len(patterns)} in a fixed order.")


def _sorted_files(files: Sequence[Path]) -> tuple[dict[str, Weights], list[str]]:
    networks: dict[str, Weights] = {}
    models: list[tuple[Path, str | None, str]] = []
    has_names = False
    for path in files:
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(f"{path} is over {_MAX_BYTES >> 30} GiB, which no released file is.")
        literals, key, before = _literals(path), None, len(models)
        for text in literals:
            if text.startswith("tree\n"):
                models.append((path, key, text))
                key = None
            elif key is None and re.sub(r"\D", "", text) in _WINDOWS and len(text) < 12:
                key = re.sub(r"\D", "", text)
        if len(models) == before and any(text.lower().endswith("_max_12") for text in literals):
            first = next(i for i, text in enumerate(literals) if text.lower().endswith("_max_12")) - len(_SINGLE_INPUTS)
            _check_names(literals[first : first + len(_FEATURES)] if first >= 0 else [])
            has_names = True
        elif len(models) == before:
            weights = read_checkpoint(path)
            outputs = len(weights.get("global_module.saliency.weight", ()))
            name = next((name for name, count in _OUTPUTS.items() if count == outputs), None)
            if name is None or name in networks:
                raise ConfigError(f"{path} is {f'a second {name.upper()}' if name else 'not a released'} checkpoint.")
            networks[name] = weights
    if "gmic" not in networks:
        raise ConfigError("None of the files is the released GMIC checkpoint, which has four saliency maps.")
    if models and not has_names:
        raise ConfigError("The GBM needs its pickled list of variable names too, to confirm the order of its inputs.")
    return networks, _ordered_models(models)


def _backbone(weights: Weights, module: str) -> str:
    return "resnet34" if f"{module}_module.trunk.layer3.5.conv1.weight" in weights else "resnet18"


def import_released(sources: Sequence[Path], folder: Path) -> Manifest:
    """Write the graphs and LightGBM models to `folder`. `sources` are files, or folders of them."""
    files = []
    for source in sources:
        files += (
            sorted(p for p in source.rglob("[!.]*") if p.suffix.lower() in _SUFFIXES) if source.is_dir() else [source]
        )
    networks, models = _sorted_files(files)
    changes: dict[str, object] = {"name": "released", "preprocessing": {"framing": "released"}, "drc": None}
    for name, weights in networks.items():
        trunks = {f"{module}_backbone": _backbone(weights, module) for module in ("global", "local")}
        changes[name] = trunks | {"start": RANDOM}
    recipe = load_recipe(DEFAULT_RECIPE, changes)

    for window, text in zip(_WINDOWS, models, strict=True):
        try:
            booster = lightgbm.Booster(model_str=text)
        except lightgbm.basic.LightGBMError:
            raise ConfigError(f"The {window} h LightGBM model is damaged.") from None
        if booster.num_feature() != len(_FEATURES) or "objective=binary sigmoid:1\n" not in text:
            raise ConfigError(f"The {window} h LightGBM model is not a binary one of {len(_FEATURES)} inputs.")
        booster.save_model(folder / gbm_file(window, 0))

    differences, phantom = [], chest_phantom(np.random.default_rng(0), 0.5, 1024, 1024) * 16
    for name, weights in networks.items():
        if name == "drc":  # its outputs are chances of surviving an interval, and ours are hazards
            weights["local_module.fusion.weight"] = -weights["local_module.fusion.weight"]
        model = build(recipe.networks[name], _OUTPUTS[name]).eval()
        if not load_into(model, weights):
            raise ConfigError(f"The {name.upper()} checkpoint does not have the released layout.")
        differences.append(check_export(model, export_network(model, folder, name), [phantom]))

    unchanged = dict.fromkeys(
        ("calibration", "imputed_calibration", "clinical_calibration"), Calibration(slope=1, intercept=0)
    )
    return Manifest(
        recipe=recipe,
        notice=NOTICE,
        features=_FEATURES,
        units={name: variable.unit for name, variable in recipe.used_variables(DICTIONARY).items()},
        clinical=Clinical(conversions=_CONVERSIONS, fill=dict.fromkeys(_FEATURES, 0)),
        members=dict.fromkeys(networks, 1),
        scope=Scope.of([]),
        fusion={
            window: Fusion(image_weight=weight, imputed_clinical=imputed, **unchanged)
            for window, weight, imputed in zip(_WINDOWS, _IMAGE_WEIGHTS, _IMPUTED, strict=True)
        },
        calibrated=False,
        onnx_difference=max(differences),
        provenance={
            "Source": "Imported from " + ", ".join(f"{path.name} (SHA-256 {sha256(path)[:16]})" for path in files)
        },
    )
