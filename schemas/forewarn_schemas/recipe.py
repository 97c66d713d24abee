"""Recipes: the population, variables, targets and parts that `train` turns into a bundle."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from forewarn_schemas.documents import Strict, merged, read_toml, validated
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.parts import (
    IMAGENET,
    RANDOM,
    SEVERITY,
    Boosting,
    CurveNetwork,
    Forest,
    Joint,
    Lungs,
    Network,
    Perceptron,
    Rescoring,
)
from forewarn_schemas.population import DEFAULT_TARGETS, FeatureWindows, Name, Population, Target
from forewarn_schemas.variables import DICTIONARY, Kind, Variable, names_of

BUILT_IN = Path(__file__).with_name("recipes")
DEFAULT_RECIPE = "gmic-ensemble"
_PAPER_METHOD = {"search": {"configurations": 30}, "augmentation": {"at_test": 10}}


class Preprocessing(Strict):
    size: int = Field(1024, ge=64, le=4096)
    voi: Literal["table", "window"] = "table"  # which to apply when a file holds both
    framing: Literal["crop", "released"] = "crop"  # the second is for the paper's released checkpoints
    halve_jpeg2000: bool = False  # decode large ones at half size, if that passes its gate


class Augmentation(Strict):
    flip: float = Field(0.5, ge=0, le=1)
    rotation_degrees: float = Field(45, ge=0, le=180)
    translation: float = Field(0.1, ge=0, le=0.5)
    at_test: int = Field(1, ge=1, le=100)  # views of each image whose outputs are averaged; the first is unchanged


class Search(Strict):
    """The paper's Algorithm 1. With no configurations, the recipe's own values give one member."""

    configurations: int = Field(0, ge=0, le=1000)
    splits: int = Field(3, ge=1, le=20)
    keep: PositiveInt = 3
    folds: bool = False  # whether the splits are the folds of one cross-validation, and not drawn afresh
    validation: float = Field(0.2, gt=0, lt=1)


class Split(Strict):
    by: Literal["random", "time", "site"] = "random"
    test_site: str | None = None
    folds: int | None = Field(None, ge=2, le=20)  # cross-fit a small table with no images, in place of the three parts
    test_settings: tuple[Literal["ed", "inpatient", "outpatient"], ...] = ("ed",)
    calibration: float = Field(0.2, gt=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)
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


class Column(Strict):
    """Where a flat table holds a value. Of several columns, the greatest counts."""

    column: str | tuple[str, ...]
    levels: dict[str, float] = {}  # the number that each word stands for


class Table(Strict):
    patient: str = "patient_id"
    image: str = "image"
    time: str = "acquired_at"
    setting: str = "setting"
    site: str = "site"
    variables: dict[Name, Column | str] = {}  # by default, the columns that are named after features
    labels: dict[Name, Column | str] = {}  # by default, `label_<target>` or `<target>`


class Recipe(Strict):
    name: str
    method: Literal["single", "paper"] = "single"
    precision: Literal["gated", "float32"] = "gated"  # int8 for each network that passes the gate
    search: Search = Search()
    table: Table = Table()
    seed: int = Field(0, ge=0)
    points: Literal["exams", "labs"] = "exams"
    population: Population = Population()
    training_population: Population | None = None  # its patients outside `population` join the development part
    rescoring: Rescoring | None = None
    windows: FeatureWindows = FeatureWindows()
    variables: tuple[str, ...] = Field(
        tuple(n for n, v in DICTIONARY.items() if v.by_default and v.kind is not Kind.TEST), min_length=1
    )
    targets: tuple[Target, ...] = Field(DEFAULT_TARGETS, min_length=1)
    split: Split = Split()
    preprocessing: Preprocessing = Preprocessing()
    augmentation: Augmentation = Augmentation()
    gmic: Network | None = None
    drc: CurveNetwork | None = None
    lungs: Lungs | None = None
    gbm: Boosting | None = None
    mlp: Perceptron | None = None  # the clinical model, in place of `gbm`
    joint: Joint | None = None
    forest: Forest | None = None
    thresholds: ThresholdAims = ThresholdAims()
    margins: Margins = Margins()

    @model_validator(mode="before")
    @classmethod
    def _with_method(cls, content: Any) -> Any:
        is_paper = isinstance(content, dict) and content.get("method") == "paper"
        return merged(_PAPER_METHOD, content) if is_paper else content

    def changed(self, changes: dict[str, Any]) -> Recipe:
        return validated(Recipe, merged(self.model_dump(), changes), f"Recipe {self.name}")

    @property
    def fits_warehouse(self) -> bool:
        return not self.table.variables and all(math.isfinite(target.hours) or target.until for target in self.targets)

    def check_fits_warehouse(self) -> None:
        if not self.fits_warehouse:
            raise ConfigError(
                f"Recipe {self.name} is for a flat table (it names columns, or a target has no hours): use --table."
            )

    @property
    def networks(self) -> dict[str, Network]:
        both = (("gmic", self.gmic), ("drc", self.drc))
        return {name: network for name, network in both if network and network.architecture != "shared"}

    @property
    def curve_targets(self) -> tuple[Target, ...]:
        curve = self.drc or self.forest
        return tuple(Target(name=f"curve_{hours}", hours=hours) for hours in curve.hours) if curve else ()

    @property
    def clinical(self) -> Boosting | Perceptron:
        spec = self.mlp or self.gbm
        assert spec is not None
        return spec

    @property
    def halves(self) -> tuple[str, str]:
        """What the image's and the variables' outputs are called in a score."""
        return ("image", "clinical") if self.mlp else ("gmic", "gbm")

    @property
    def reads_features(self) -> bool:
        """Whether any part takes the image network's last features."""
        return bool(self.forest or (self.joint and self.joint.takes == "features"))

    def without_images(self) -> Recipe:
        return self.model_copy(update=dict.fromkeys(("gmic", "drc", "lungs", "joint", "forest", "rescoring")))

    def meaning(self, target: Target) -> object:
        """Two recipes share a target if this is the same, whatever they call it."""
        return frozenset(target.events or self.population.adverse_events), target.hours, target.until, target.unless

    @property
    def main_target(self) -> Target:
        """The one that an audit's verdict rests on."""
        return max(self.targets, key=lambda target: (target.name == (self.margins.target or "96"), target.hours))

    def triggers(self, dictionary: Mapping[str, Variable]) -> list[str]:
        """The variables whose new results make a prediction point. With none, the points are the exams."""
        self.check_fits_warehouse()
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
        if unknown := set(self.table.labels) - set(names):
            raise ValueError(f"`table.labels` has {min(unknown)}, which is not a target")
        if self.split.folds and (self.gmic or self.search.configurations or self.split.by != "random"):
            raise ValueError("`split.folds` goes with neither images, a search nor a split by time or site")
        if self.drc and "gmic" not in self.networks:
            raise ValueError("[drc] needs [gmic] beside it")
        if self.split.calibration + self.split.test > (1 if self.training_population else 0.95):
            raise ValueError("`split.calibration` and `split.test` leave no patients for development")
        if (self.split.by == "site") != bool(self.split.test_site):
            raise ValueError('`split.by = "site"` and `split.test_site` go together')
        if not (self.gbm or self.mlp):
            raise ValueError("a recipe needs [gbm] or [mlp]")
        if (self.lungs or self.joint or self.rescoring) and not self.gmic:
            raise ValueError("[lungs], [joint] and `rescoring` need [image] beside them")
        if self.reads_features and (self.drc or not self.gmic or self.gmic.architecture != "plain"):
            raise ValueError("[forest], and a [joint] that takes features, need a plain [image] and no [drc]")
        if self.rescoring and (self.reads_features or self.rescoring.low_risk_target not in (None, *names)):
            raise ValueError("`rescoring` reuses the image's outputs, not its features, and must name a real target")
        if self.joint and self.joint.together and not self.reads_features:
            raise ValueError('`together` needs `takes = "features"`')
        if self.gmic and set(self.gmic.learns) - {SEVERITY, *names}:
            raise ValueError(f"`learns` may list {SEVERITY} and the targets")
        if self.gmic and self.points == "labs":
            raise ValueError('`points = "labs"` has no images: extend "clinical" instead')
        return self

    def used_variables(self, dictionary: Mapping[str, Variable]) -> dict[str, Variable]:
        if unknown := [name for name in self.variables if name not in dictionary]:
            raise ConfigError(f"Recipe {self.name} uses {', '.join(unknown)}: define each under [variables.NAME].")
        return {name: dictionary[name] for name in self.variables}


def load_recipe(name_or_file: str | Path, changes: dict[str, Any] | None = None) -> Recipe:
    """A built-in recipe by name, or a TOML file, which may say `extends = "NAME"` and list only its changes."""
    content = merged(_content(name_or_file), changes or {})
    return validated(Recipe, {"name": Path(name_or_file).stem} | content, name_or_file)


def _content(name_or_file: str | Path, depth: int = 0) -> dict[str, Any]:
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    choices = ", ".join(sorted(built_in))
    path = built_in.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        raise ConfigError(f"No recipe {name_or_file}: give a TOML file or one of {choices}.")
    content = read_toml(path)
    if "image" in content:  # the same section, for a network that is no GMIC
        content["gmic"] = content.pop("image")
    if isinstance(lungs := content.get("lungs"), dict) and "masks" in lungs:
        lungs["masks"] = str((path.parent / Path(str(lungs["masks"])).expanduser()).absolute())
    for network in (content.get("gmic"), content.get("drc")):
        if isinstance(network, dict) and network.get("start", RANDOM) not in (IMAGENET, RANDOM):
            network["start"] = str((path.parent / Path(str(network["start"])).expanduser()).absolute())
    if (parent := content.pop("extends", None)) is None:
        return content
    if str(parent) not in built_in and (depth or not (parent := path.parent / str(parent)).is_file()):
        raise ConfigError(f"{path}: `extends` must be one of {choices}, or a file that extends one of those.")
    return merged(_content(parent, depth + 1), content)
