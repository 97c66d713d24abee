"""A flat table's columns as a recipe's features, labels and images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from forewarn.sources.files import plain_name
from forewarn.sources.flat import FlatTable
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.recipe import Column, Recipe
from forewarn_schemas.statuses import Label
from forewarn_schemas.tables import FEW_ROWS
from forewarn_schemas.variables import feature_names

MAX_ROWS = 5_000_000
_ANSWERS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "positive": 1.0, "negative": 0.0}
_OPEN = dict.fromkeys((Label.PENDING.value, Label.VOID.value, Label.CENSORED.value))


def _names(spec: Column | str) -> Sequence[str]:
    column = spec if isinstance(spec, str) else spec.column
    return [column] if isinstance(column, str) else column


class RecipeTable:
    def __init__(self, path: Path | str, recipe: Recipe, features: Sequence[str], settings: Settings) -> None:
        """`features` are looked for by name, unless the recipe lists its own columns."""
        self._spec, self._settings, self._wanted = recipe.table, settings, features
        needed = [name for spec in recipe.table.variables.values() for name in _names(spec)]
        self.flat = FlatTable(path, needed, settings, [*features, recipe.table.image, recipe.table.patient])
        if len(self.flat) > MAX_ROWS:
            raise BrokenTableError(f"{self.flat.name} is past the limit of {MAX_ROWS:,} rows.")
        self.root = Path(path).absolute().parent if settings.source.images is None else settings.source.images
        self.set_aside: dict[str, int] = {}

    def has(self, column: str) -> bool:
        return plain_name(column) in self.flat.columns

    def _values(self, spec: Column | str, more: Mapping[str, None]) -> pl.Series:
        levels = {} if isinstance(spec, str) else {word.lower(): value for word, value in spec.levels.items()}
        columns = []
        for name in _names(spec):
            if not self.has(name):
                raise BrokenTableError(f"{self.flat.name} has no column {name}, which the recipe names.")
            text, words = self.flat.text(name).str.to_lowercase(), {**_ANSWERS, **more, **levels}
            if levels or text.is_in(list(words)).any():
                words = words if levels else words | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
                self.flat.refuse(name, ~text.is_in(list(words)), f"is not {' or '.join(levels or ('yes', 'no'))}")
                columns.append(text.replace_strict(words, default=None, return_dtype=pl.Float64))
            else:
                columns.append(self.flat.numbers(name, percent=1))
        return pl.select(pl.max_horizontal(columns)).to_series()

    def features(self) -> dict[str, pl.Series]:
        """Those that the table has. A lab's one column stands for its minimum and its maximum."""
        if self._spec.variables:
            return {name: self._values(spec, {}) for name, spec in self._spec.variables.items()}
        found = {}
        for name, variable in self._settings.dictionary.items():
            for feature in (feature for feature in feature_names(name, variable) if feature in self._wanted):
                if column := next(filter(self.has, (feature, name)), None):
                    values = self._values(column, {})
                    impossible = ~values.is_between(*variable.plausible)
                    share = self._settings.source.max_bad_share * values.count()
                    if (count := int(impossible.sum())) > min(max(FEW_ROWS, share), values.count() - 1) and count:
                        self.flat.refuse(column, impossible, f"is impossible in {variable.unit or 'yes or no'}")
                    self.set_aside |= {f"impossible {column}": count} if count else {}
                    found[feature] = values.set(impossible.fill_null(False), None)
        return found

    def label(self, target: str) -> pl.Series | None:
        """`positive`, `negative` or null; None if the table has no column for it."""
        spec = self._spec.labels.get(target) or next(filter(self.has, (f"label_{target}", target)), None)
        if spec is None:
            return None
        values = self._values(spec, _OPEN)
        self.flat.refuse(_names(spec)[0], ~values.is_in([0.0, 1.0]), "is not 1 or 0")
        return values.replace_strict({1.0: Label.POSITIVE.value, 0.0: Label.NEGATIVE.value}, default=None)

    def images(self) -> pl.Series | None:
        """Each row's list of none or one path."""
        if not self.has(self._spec.image):
            return None
        return pl.select(pl.concat_list(self.flat.text(self._spec.image)).list.drop_nulls()).to_series()
