"""The variable dictionary: codes, units, conversions and plausible ranges."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Self

from pydantic import model_validator

from forewarn_schemas.documents import Strict, read_toml

Conversion = float | tuple[float, float]


class Kind(StrEnum):
    """How a variable becomes features."""

    VITAL = "vital"  # latest in the vitals window; the newest one ends the lab window
    LAB = "lab"  # minimum and maximum in the lab window
    BODY = "body"  # latest in the long window for weight and the like
    FLAG = "flag"  # yes or no; latest in the vitals window
    TEST = "test"  # yes or no; read by population rules only
    CONDITION = "condition"  # yes or no; the latest ever, and no if there is none
    INDEX = "index"  # greatest in the index window
    AGE = "age"  # from the birth date
    DERIVED = "derived"  # worked out by Forewarn itself

    @classmethod
    def not_observed(cls) -> tuple[Kind, ...]:
        return cls.AGE, cls.DERIVED


class Assay(Strict):
    """Codes that report a variable on another basis, with conversions of their own."""

    codes: tuple[str, ...]
    units: dict[str, Conversion]


class Variable(Strict):
    title: str
    kind: Kind
    by_default: bool = True  # whether a recipe that lists no variables uses it
    codes: tuple[str, ...] = ()
    unit: str = ""
    units: dict[str, Conversion] = {}
    other_assays: tuple[Assay, ...] = ()
    plausible: tuple[float, float] = (0, 1)
    yes: tuple[str, ...] = ()
    no: tuple[str, ...] = ()
    levels: dict[str, tuple[float, float, float]] = {}

    @property
    def is_binary(self) -> bool:
        return self.kind in (Kind.FLAG, Kind.TEST, Kind.CONDITION)

    @property
    def assays(self) -> tuple[Assay, ...]:
        return (Assay(codes=self.codes, units={self.unit: 1, **self.units}), *self.other_assays)

    @model_validator(mode="after")
    def _measured_has_unit_and_range(self) -> Self:
        if not self.is_binary and not (self.unit and "plausible" in self.model_fields_set):
            raise ValueError("a measured variable needs `unit` and `plausible`")
        return self


DICTIONARY: Mapping[str, Variable] = {
    name: Variable.model_validate(entry) for name, entry in read_toml(Path(__file__).with_suffix(".toml")).items()
}


def feature_names(name: str, variable: Variable) -> tuple[str, ...]:
    if variable.kind is Kind.LAB:
        return (f"{name}_min", f"{name}_max")
    return () if variable.kind is Kind.TEST else (name,)


def all_features(variables: Mapping[str, Variable]) -> list[str]:
    return [feature for name, variable in variables.items() for feature in feature_names(name, variable)]


def names_of(variables: Mapping[str, Variable], kinds: Iterable[Kind]) -> list[str]:
    wanted = set(kinds)
    return [name for name, variable in variables.items() if variable.kind in wanted]
