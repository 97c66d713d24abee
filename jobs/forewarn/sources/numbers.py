"""Numbers as sources spell them."""

import polars as pl

from forewarn_schemas.errors import BrokenTableError

_NUMBER = r"^[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$"
_GROUPED_OR_DECIMAL = r"^[+\-]?[1-9]\d{0,2}[.,]\d{3}$"


class NumberReader:
    """Reads one column, batch after batch, keeping the decimal mark once the data has proved it."""

    def __init__(self, where: str, mark: str | None) -> None:
        self._where, self._mark = where, mark
        self._marks_seen: set[str] = set()

    def __call__(self, cells: pl.Series) -> pl.Series:
        """`<0.01` reads as 0.01. A number such as 1,250 follows the decimal mark that the others use."""
        text = cells.str.replace(r"^([<>]=?|[\u2264\u2265])\s*", "").str.replace("\u2212", "-")
        text = text.str.replace_all(r"(\d)[ '\u00a0\u202f](\d{3})\b", "${1}${2}")
        unclear = text.str.contains(_GROUPED_OR_DECIMAL)
        marks = text.filter(~unclear).str.extract(r"^[+\-]?(?:\d*|[\d.]+\.\d{3}|[\d,]+,\d{3})([.,])\d+$")
        self._marks_seen |= set(marks.drop_nulls().unique())
        seen = {self._mark} if self._mark else self._marks_seen
        if len(seen) == 1:
            thousands = "." if seen == {","} else ","
            grouped = text.str.contains(rf"^[+\-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([^\d{thousands}]\d+)?$")
            text = text.str.replace_all(thousands, "", literal=True).zip_with(grouped.fill_null(False), text)
        elif text.filter(unclear).str.contains(",").any():
            raise BrokenTableError(
                f"{self._where} has numbers like 1,250, where the comma could mark decimals or thousands: "
                'set `decimal_mark = "."` or "," under [source].'
            )
        text = text.str.replace(",", ".", literal=True)
        return pl.select(pl.when(text.str.contains(_NUMBER)).then(text.cast(pl.Float64, strict=False))).to_series()
