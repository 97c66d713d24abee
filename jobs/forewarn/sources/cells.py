"""Text cells as sources hold them."""

import polars as pl

from forewarn_schemas.tables import Column

# How databases and spreadsheets write "nothing". Only optional columns read them so: an identifier may be "NA".
_NOTHING = ["null", "\\n", "na", "n/a", "nan", "nat", "#n/a", "-"]


def as_text(cells: pl.Series) -> pl.Series:
    """Trimmed text, null where blank. Whole numbers that pandas turned into floats lose their `.0`."""
    text = cells.cast(pl.String)
    if cells.dtype.is_float():
        text = text.str.strip_suffix(".0").replace("NaN", None)
    return text.str.strip_chars().replace("", None)


def without_placeholders(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.str.to_lowercase().is_in(_NOTHING)).then(text)


def plain_word(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace_all(r"[\s_\-]+", "_")


def canonical_word(column: Column, site_words: dict[str, str]) -> pl.Expr:
    """Null where a closed vocabulary lacks the word."""
    spellings = {other: word for word, others in column.words.items() for other in (word, *others)} | site_words
    table = pl.DataFrame(list(spellings.items()), schema={"old": str, "new": str}, orient="row")
    table = table.select(plain_word(pl.all())).unique("old", keep="last")
    word = plain_word(pl.col(column.name))
    return word.replace_strict(table["old"], table["new"], default=None if column.closed else word)
