"""The parts that a recipe is made of."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from forewarn_schemas.documents import Strict
from forewarn_schemas.population import Name

STRIDE = 32  # pixels per saliency cell, for every backbone that GMIC can use
IMAGENET, RANDOM = "imagenet", "random"
SEVERITY = "severity"


def _rising(hours: tuple[int, ...]) -> tuple[int, ...]:
    if not hours or list(hours) != sorted(set(hours)):
        raise ValueError("`hours` must rise")
    return hours


Hours = Annotated[tuple[PositiveInt, ...], AfterValidator(_rising)]


class Range(Strict):
    low: PositiveFloat
    high: PositiveFloat
    log: bool = False


Choices = Annotated[tuple[float, ...], Field(min_length=1)]


class Network(Strict):
    """One network and how it is trained. A plain one is its global backbone alone, with no patches.

    A shared curve is no network of its own, but further outputs of a student's.
    """

    architecture: Literal["gmic", "plain", "shared"] = "gmic"
    size: PositiveInt = Field(multiple_of=STRIDE)
    global_backbone: str
    local_backbone: str = "resnet18.tv_in1k"
    hidden: PositiveInt | None = None  # a plain network's layer between its trunk and its outputs
    learns: tuple[Name, ...] = ()  # in place of the targets: the first that there is of `SEVERITY` and targets' names
    start: str = IMAGENET  # or RANDOM, a checkpoint file, or a folder of labelled images to pretrain on
    pretraining_start: Literal["imagenet", "random"] = "imagenet"
    pretraining_epochs: PositiveInt = 5
    patches: PositiveInt = 6
    patch_size: PositiveInt = Field(224, multiple_of=STRIDE)
    top_r: float = Field(0.3, gt=0, le=1)
    l1_weight: NonNegativeFloat = 0
    weight_decay: NonNegativeFloat = 0
    learning_rate: PositiveFloat
    head_learning_rate: PositiveFloat | None = None  # of the layers after the trunks, if it differs
    # From ImageNet, whether batch norm keeps its statistics. Radiographs' own magnify noise, and so int8's rounding.
    keep_norms: bool = True
    epochs: PositiveInt
    batch_size: int = Field(ge=2)
    max_steps: PositiveInt | None = None
    ranges: dict[Literal["learning_rate", "l1_weight", "top_r", "weight_decay"], Range | Choices] = {}

    @model_validator(mode="after")
    def _patch_fits(self) -> Self:
        if self.architecture == "gmic" and self.patch_size >= self.size:
            raise ValueError("`patch_size` must be less than `size`")
        return self


class CurveNetwork(Network):
    hours: Hours


class Boosting(Strict):
    learning_rate: PositiveFloat
    trees: PositiveInt
    leaves: int = Field(ge=2)
    missing: Literal["learn", "impute"] = "learn"  # whether a value's absence may inform the risk
    logistic_share: float = Field(0, ge=0, le=1)  # of the log-odds, that a logistic regression gives
    ranges: dict[Literal["learning_rate", "trees", "leaves"], Range | Choices] = {}

    @model_validator(mode="after")
    def _logistic_has_values(self) -> Self:
        if self.logistic_share and self.missing != "impute":
            raise ValueError('`logistic_share` needs `missing = "impute"`')
        return self


class Perceptron(Strict):
    """A small network for each target. It is blind to which values are missing."""

    hidden: tuple[PositiveInt, ...]  # with none, a logistic regression
    ridge: tuple[PositiveFloat, ...] = Field((3, 10, 30), min_length=1)  # chosen by five-fold cross-validation
    ranges: dict[str, Range | Choices] = Field({}, max_length=0)


class Joint(Perceptron):
    """It takes the place of the blend, and reads the variables beside the image's outputs or last features."""

    takes: Literal["outputs", "features"]
    together: bool = False  # whether the image network is trained through such a network too


class Forest(Strict):
    """Survival forests on the image's features and on the variables, whose blend is the risk curve."""

    hours: Hours
    trees: int = Field(100, ge=1, le=2000)
    min_leaf: int = Field(15, ge=5)


class Lungs(Strict):
    """A U-Net that blacks out all but the lungs before the image network reads the image."""

    masks: str | None = None  # a folder with images/ and masks/; by default the warehouse's lung-masks/
    encoder: str = "vgg11_bn"
    width: PositiveInt = 8  # of the last decoder block; each earlier one is twice the next
    start: Literal["imagenet", "random"] = "random"
    size: PositiveInt = Field(256, multiple_of=STRIDE)
    learning_rate: PositiveFloat = 5e-4
    steps: PositiveInt = 600
    min_dice: float = Field(0.85, ge=0, le=1)  # on the fifth of the masks that is held out


class Rescoring(Strict):
    every_hours: PositiveInt = 4
    for_hours: int = Field(120, ge=1, le=720)  # after the X-ray
    low_risk_target: Name | None = None  # whose scores an audit calls patients low-risk by
