"""Recipes: the population, variables, targets and parts that `train` turns into a bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from forewarn_schemas.documents import Strict, merged, read_toml, validated
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.population import DEFAULT_TARGETS, FeatureWindows, Population, Target
from forewarn_schemas.variables import DICTIONARY, Kind, Variable, names_of

BUILT_IN = Path(__file__).with_name("recipes")
DEFAULT_RECIPE = "gmic-ensemble"
STRIDE = 32  # pixels per saliency cell, for every supported backbone


class Preprocessing(Strict):
    size: int = Field(1024, ge=64, le=4096)
    voi: Literal["table", "window"] = "table"  # which to apply when a file holds both


class Augmentation(Strict):
    flip: float = Field(0.5, ge=0, le=1)
    rotation_degrees: float = Field(45, ge=0, le=180)
    translation: float = Field(0.1, ge=0, le=0.5)


class Network(Strict):
    """One GMIC network and how it is trained."""

    size: PositiveInt = Field(multiple_of=STRIDE)
    global_backbone: str
    local_backbone: str
    pretrained: bool
    patches: PositiveInt
    patch_size: PositiveInt = Field(multiple_of=STRIDE)
    top_r: float = Field(gt=0, le=1)
    l1_weight: NonNegativeFloat
    learning_rate: PositiveFloat
    epochs: PositiveInt
    batch_size: int = Field(ge=2)
    max_steps: PositiveInt | None = None

    @model_validator(mode="after")
    def _patch_fits(self) -> Self:
        if self.patch_size >= self.size:
            raise ValueError("`patch_size` must be less than `size`")
        return self


class CurveNetwork(Network):
    hours: tuple[PositiveInt, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _hours_rise(self) -> Self:
        if list(self.hours) != sorted(set(self.hours)):
            raise ValueError("`hours` must rise")
        return self


class Boosting(Strict):
    learning_rate: PositiveFloat
    trees: PositiveInt
    leaves: int = Field(ge=2)


class Split(Strict):
    calibration: float = Field(0.2, gt=0, lt=0.5)
    test: float = Field(0.2, gt=0, lt=0.5)
    # Patients with the event, and patients without it, that every part needs for every target.
    min_events: int = Field(10, ge=2)


class ThresholdAims(Strict):
    sensitivity: float = Field(0.95, gt=0, le=1)
    npv: float = Field(0.95, gt=0, le=1)


class Margins(Strict):
    """What an audit's verdict tolerates. They are sealed in the bundle, so no result can shape them."""

    target: str | None = None  # by default "96" if there is one, or else the longest
    auc: float = Field(0.05, gt=0, lt=0.5)
    observed_over_expected: float = Field(1.33, gt=1)  # a factor, either way


class Recipe(Strict):
    name: str
    seed: int = Field(0, ge=0)
    points: Literal["exams", "labs"] = "exams"
    population: Population = Population()
    windows: FeatureWindows = FeatureWindows()
    variables: tuple[str, ...] = Field(tuple(n for n, v in DICTIONARY.items() if v.kind is not Kind.TEST), min_length=1)
    targets: tuple[Target, ...] = Field(DEFAULT_TARGETS, min_length=1)
    split: Split = Split()
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    gmic: Network | None = None
    drc: CurveNetwork | None = None
    gbm: Boosting
    thresholds: ThresholdAims = ThresholdAims()
    margins: Margins = Margins()

    @property
    def networks(self) -> dict[str, Network]:
        return {name: network for name, network in (("gmic", self.gmic), ("drc", self.drc)) if network}

    @property
    def curve_targets(self) -> tuple[Target, ...]:
        return tuple(Target(name=f"curve_{hours}", hours=hours) for hours in self.drc.hours) if self.drc else ()

    @property
    def main_target(self) -> Target:
        """The one that an audit's verdict rests on."""
        return max(self.targets, key=lambda target: (target.name == (self.margins.target or "96"), target.hours))

    def triggers(self, dictionary: Mapping[str, Variable]) -> list[str]:
        """The variables whose new results make a prediction point. With none, the points are the exams."""
        labs = names_of(self.used_variables(dictionary), [Kind.LAB])
        if self.points == "labs" and not labs:
            raise ConfigError(f"Recipe {self.name} scores at lab times, so its `variables` must hold a lab.")
        return labs if self.points == "labs" else []

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if any(network.size > self.preprocessing.size for network in self.networks.values()):
            raise ValueError("a network's `size` cannot exceed `preprocessing.size`")
        names = [target.name for target in (*self.targets, *self.curve_targets)]
        if len(set(names)) < len(names):
            raise ValueError("target names must differ")
        if self.margins.target not in (None, *(target.name for target in self.targets)):
            raise ValueError("`margins.target` must name one of the targets")
        if self.drc and not self.gmic:
            raise ValueError("[drc] needs [gmic] beside it")
        if self.gmic and self.points == "labs":
            raise ValueError('`points = "labs"` has no images: extend "clinical" instead')
        return self

    def used_variables(self, dictionary: Mapping[str, Variable]) -> dict[str, Variable]:
        if unknown := [name for name in self.variables if name not in dictionary]:
            raise ConfigError(f"Recipe {self.name} uses {', '.join(unknown)}: define each under [variables.NAME].")
        return {name: dictionary[name] for name in self.variables}


def load_recipe(name_or_file: str | Path) -> Recipe:
    """A built-in recipe by name, or a TOML file, which may say `extends = "NAME"` and list only its changes."""
    content = _content(name_or_file)
    return validated(Recipe, {"name": Path(name_or_file).stem} | content, name_or_file)


def _content(name_or_file: str | Path) -> dict[str, Any]:
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    choices = ", ".join(sorted(built_in))
    path = built_in.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        raise ConfigError(f"No recipe {name_or_file}: give a TOML file or one of {choices}.")
    content = read_toml(path)
    if (parent := content.pop("extends", None)) is None:
        return content
    if str(parent) not in built_in:
        raise ConfigError(f"{path}: `extends` must be one of {choices}.")
    return merged(_content(parent), content)
