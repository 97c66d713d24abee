"""Observation codes, values and units, by the variable dictionary."""

from collections.abc import Mapping

import polars as pl

from forewarn.sources.cells import as_text, plain_word
from forewarn.sources.numbers import NumberReader
from forewarn_schemas.config import Settings, Source
from forewarn_schemas.tables import CANCELLED, CANCELLED_SPELLINGS
from forewarn_schemas.variables import Variable

ICD_DETAIL = r"^([A-Z]\d\d)\.?\w{1,4}$"  # the dictionary lists ICD-10's categories
_YES, _NO = ("yes", "y", "true"), ("no", "n", "false")


def _plain_unit(unit: pl.Expr) -> pl.Expr:
    spelt = unit.str.to_lowercase().str.replace_many(["\u00b5", "\u03bc", "\u00b2", "\u00b3"], ["u", "u", "2", "3"])
    return spelt.str.replace_all(r"[\s\u00b0]", "").str.replace(r"^[x\u00d7]?10[*^e]?([39])/", "10*${1}/")


def _code_table(dictionary: Mapping[str, Variable], source: Source) -> pl.DataFrame:
    """Every code that leads to a variable, with its assay and its declared unit."""
    routes = {
        code: (name, assay)
        for name, variable in dictionary.items()
        for assay, entry in enumerate(variable.assays)
        for code in (*entry.codes, *([name] if assay == 0 else []))
    }
    rows = []
    for code, target in ({code: code for code in routes} | source.codes).items():
        name, assay = routes[target]
        unit = next((source.units[key] for key in (code, target, name) if key in source.units), None)
        rows.append((code.lower(), name, assay, unit, dictionary[name].is_binary, *dictionary[name].plausible))
    schema = {"code": str, "variable": str, "assay": int, "declared": str, "binary": bool, "low": float, "high": float}
    return pl.DataFrame(rows, schema=schema, orient="row").unique("code", keep="last")


def _unit_table(dictionary: Mapping[str, Variable]) -> pl.DataFrame:
    """Conversions of measured variables, and the levels at which a number sets a flag."""
    rows: list[tuple[object, ...]] = []
    for name, variable in dictionary.items():
        if variable.is_binary:
            rows += [(name, 0, unit, 1, 0, *levels) for unit, levels in variable.levels.items()]
            continue
        for assay, entry in enumerate(variable.assays):
            for unit, conversion in entry.units.items():
                factor, shift = conversion if isinstance(conversion, tuple) else (conversion, 0)
                rows.append((name, assay, unit, factor, shift, None, None, None))
    numbers = dict.fromkeys(("factor", "shift", "least", "off", "most"), float)
    table = pl.DataFrame(rows, schema={"variable": str, "assay": int, "unit": str, **numbers}, orient="row")
    return table.with_columns(_plain_unit(pl.col("unit"))).unique(["variable", "assay", "unit"], keep="first")


def known_codes(settings: Settings) -> frozenset[str]:
    """In lower case."""
    return frozenset(_code_table(settings.dictionary, settings.source)["code"])


class ValueReader:
    def __init__(self, dictionary: Mapping[str, Variable], source: Source) -> None:
        self._codes, self._units = _code_table(dictionary, source), _unit_table(dictionary)
        self._numbers = NumberReader("observations: `value`", source.decimal_mark)
        words = [
            (name, word, float(answer))
            for name, variable in dictionary.items()
            if variable.is_binary
            for answer, spellings in enumerate(((*variable.no, *_NO), (*variable.yes, *_YES)))
            for word in spellings
        ]
        table = pl.DataFrame(words, schema={"variable": str, "word": str, "answer": float}, orient="row")
        self._words = table.with_columns(plain_word(pl.col("word"))).unique(["variable", "word"])

    def known(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """The rows whose code is in the dictionary or is blank, and the codes of the others."""
        coded = rows.join(
            self._codes.rename({"code": "lower"}),
            left_on=pl.col("code").str.to_lowercase(),
            right_on="lower",
            how="left",
        )
        wanted = pl.col("variable").is_not_null() | pl.col("code").is_null()
        return coded.filter(wanted).drop("lower", strict=False), coded.filter(~wanted)["code"]

    def learn_mark(self, raw: pl.DataFrame) -> None:
        pairs = raw.select("code", "value").unique()
        self._numbers(self.known(pl.DataFrame(map(as_text, pairs)))[0]["value"].unique())

    def read(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`value` in the variable's own unit, `cancelled`, and a `value_problem` for rows to set aside."""
        rows = rows.with_columns(unit=pl.coalesce("unit", "declared"))
        spellings = rows.select(pl.col("value").unique()).with_columns(word=plain_word(pl.col("value")))
        spellings = spellings.with_columns(number=self._numbers(spellings["value"]))
        units = rows.select(pl.col("unit").unique()).with_columns(plain=_plain_unit(pl.col("unit")))
        joined = (
            rows.join(spellings, on="value", how="left")
            .join(units, on="unit", how="left")
            .join(self._units.rename({"unit": "plain"}), on=["variable", "assay", "plain"], how="left")
            .join(self._words, on=["variable", "word"], how="left")
        )
        number, binary, has_unit = pl.col("number"), pl.col("binary"), pl.col("unit").is_not_null()
        zero_or_one = pl.when(~has_unit & number.is_in([0.0, 1.0])).then(number)
        level = pl.when(number.is_between("least", "most")).then((number > pl.col("off")).cast(pl.Float64))
        # Rounded so that one measurement in two units is one number.
        measured = (number * pl.col("factor") + pl.col("shift")).round_sig_figs(10)
        value = pl.when(binary).then(pl.coalesce("answer", zero_or_one, level)).otherwise(measured)
        cancelling = [word.replace(" ", "_") for word in (CANCELLED, *CANCELLED_SPELLINGS)]
        cancelled = pl.col("status").eq_missing(CANCELLED) | pl.col("word").is_in(cancelling).fill_null(False)
        problem = (
            pl.when(cancelled | value.is_between("low", "high"))
            .then(None)
            .when(pl.col("value").is_null())
            .then(pl.lit("no_value"))
            .when(number.is_null())
            .then(pl.lit("unreadable_value"))
            .when(~has_unit)
            .then(pl.lit("no_unit"))
            .when(pl.col("factor").is_null())
            .then(pl.lit("unknown_unit"))
            .otherwise(pl.lit("impossible_value"))
        )
        return joined.with_columns(value=value, cancelled=cancelled, value_problem=problem).drop("word", "number")
