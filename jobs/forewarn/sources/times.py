"""Dates and times as sources spell them."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import polars as pl

from forewarn_schemas.errors import BrokenTableError

UTC_TIME = pl.Datetime("us", "UTC")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# Other spellings of a date, rewritten as year-month-day. `?` marks two numbers whose order is not yet known.
_DATES = (
    (r"^(\d{4})(\d\d)(\d\d)(?:[t ]?(\d\d)(\d\d)(\d\d))", "${1}-${2}-${3} ${4}:${5}:${6}"),
    (r"^(\d{4})(\d\d)(\d\d)$", "${1}-${2}-${3}"),
    (r"^(\d\d?)[ \-]?([a-z]{3})[a-z]*[ \-,]*(\d{4})", "${3}-${2}-${1}"),
    (r"^([a-z]{3})[a-z]*\.? (\d\d?),? (\d{4})", "${3}-${1}-${2}"),
    (r"^(\d\d?)[\-/.](\d\d?)[\-/.](\d{4})", "?${3}-${1}-${2}"),
)
_PARTS = (
    r"^(?<unordered>\?)?(?<year>\d{4})[\-/.](?<month>\d\d?|[a-z]{3})[\-/.](?<day>\d\d?)"
    r"(?:[t ,:]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?<fraction>[.,]\d+)?)? ?(?<half>am|pm)?"
    r" ?(?<offset>z|utc|gmt|[+\-]\d\d(?::?\d\d)?)?)?$"
)


class TimeReader:
    """Reads one column, batch after batch, keeping the order of day and month once the data has proved it."""

    def __init__(self, where: str, zone: ZoneInfo | None, date_order: str | None) -> None:
        self._where, self._zone, self._order = where, zone, date_order

    def dates(self, cells: pl.Series) -> pl.Series:
        return cells.dt.date() if cells.dtype.is_temporal() else self.wall_times(cells).dt.date()

    def wall_times(self, cells: pl.Series) -> pl.Series:
        spellings = cells.unique()
        read = self._wall_clock(spellings).with_columns(cell=spellings)
        return cells.to_frame("cell").join(read, on="cell", how="left", maintain_order="left")["wall"]

    def spans(self, cells: pl.Series) -> pl.DataFrame:
        """The `earliest` and `latest` instant that each cell can mean, and whether it is a `whole_day`.

        They differ for a date with no time, and for a local time in the hour that repeats when clocks go back.
        """
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            exact = cells.dt.convert_time_zone("UTC").cast(UTC_TIME)
        else:
            cells = cells.cast(pl.String)
            exact = cells.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False).cast(UTC_TIME)
        spans = pl.DataFrame({"earliest": exact, "latest": exact}).with_columns(whole_day=False)
        if exact.null_count() == cells.null_count():
            return spans
        spellings = cells.filter(exact.is_null()).drop_nulls().unique()
        read = self._localised(self._wall_clock(spellings)).with_columns(cell=spellings)
        others = cells.to_frame("cell").join(read, on="cell", how="left", maintain_order="left")
        return others.select(
            pl.coalesce("earliest", exact), pl.coalesce("latest", exact), pl.col("whole_day").fill_null(False)
        )

    def periods(self, cells: pl.Series) -> pl.DataFrame:
        """`spans`, where a cell may also be a whole month (2020-03) or year."""
        if (
            cells.dtype != pl.String
            or not (vague := cells.str.contains(r"^(19|20)\d\d(-\d\d)?$").fill_null(False)).any()
        ):
            return self.spans(cells)
        first, last = ((cells + month).str.head(7) + "-01" for month in ("-01", "-12"))
        last = last.str.to_date("%Y-%m-%d", strict=False).dt.month_end().cast(pl.String)
        ends = {"earliest": first, "latest": last}
        return pl.DataFrame(self.spans(days.zip_with(vague, cells))[end] for end, days in ends.items())

    def _wall_clock(self, cells: pl.Series) -> pl.DataFrame:
        text = cells.cast(pl.String).str.to_lowercase().str.replace_all(r"\s+", " ")
        for spelling, rewritten in _DATES:
            text = text.str.replace(spelling, rewritten)
        parts = text.str.extract_groups(_PARTS).struct.unnest()
        parts = parts.with_columns(pl.col("month").replace(_MONTHS, [str(n + 1) for n in range(12)]))
        swap = pl.col("unordered").is_not_null() & self._is_day_first(parts.filter(pl.col("unordered").is_not_null()))
        hour = pl.col("hour").cast(pl.Int32)
        stamp = pl.format(
            "{}-{}-{} {}:{}:{}{}",
            "year",
            pl.when(swap).then("day").otherwise("month"),
            pl.when(swap).then("month").otherwise("day"),
            pl.when(pl.col("half").is_null())
            .then(hour)
            .otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
            .fill_null(0),
            pl.col("minute").fill_null("00"),
            pl.col("second").fill_null("00"),
            pl.col("fraction").str.replace(",", ".").fill_null(""),
        )
        digits = pl.col("offset").str.replace_all(r"\D", "").str.pad_end(4, "0").cast(pl.Int32)
        minutes = digits // 100 * 60 + digits % 100
        return parts.select(
            wall=stamp.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
            whole_day=hour.is_null(),
            offset=pl.duration(
                minutes=pl.when(pl.col("offset").str.starts_with("-")).then(-minutes).otherwise(minutes)
            ),
        )

    def _is_day_first(self, unordered: pl.DataFrame) -> bool:
        if self._order is None and len(unordered):
            first_is_day, second_is_day = ((unordered[part].cast(pl.Int32) > 12).any() for part in ("month", "day"))
            if first_is_day == second_is_day:
                raise BrokenTableError(
                    f"{self._where} has dates like 01/02/2020, which could be day or month first: "
                    'set `date_order = "dmy"` or "mdy" under [source].'
                )
            self._order = "dmy" if first_is_day else "mdy"
        return self._order == "dmy"

    def _localised(self, clock: pl.DataFrame) -> pl.DataFrame:
        if self._zone is None and (clock["wall"].is_not_null() & clock["offset"].is_null()).any():
            raise BrokenTableError(
                f"{self._where} has times with no UTC offset: pass --timezone, "
                'or set the site\'s zone in forewarn.toml, as in `timezone = "Europe/Berlin"`.'
            )

        def local(wall: pl.Expr, ambiguous: str) -> pl.Expr:
            zone = self._zone.key if self._zone else "UTC"
            # A time in the hour that clocks skip came from a clock that had not been put forward yet.
            tries = (wall, wall + timedelta(hours=1))
            placed = (t.dt.replace_time_zone(zone, ambiguous=pl.lit(ambiguous), non_existent="null") for t in tries)
            return pl.coalesce(placed).dt.convert_time_zone("UTC")

        wall = pl.col("wall")
        stated = (wall - pl.col("offset")).dt.replace_time_zone("UTC")
        day_end = local(wall + timedelta(days=1), "earliest") - timedelta(microseconds=1)
        return clock.select(
            earliest=pl.coalesce(stated, local(wall, "earliest")),
            latest=pl.when("whole_day").then(day_end).otherwise(pl.coalesce(stated, local(wall, "latest"))),
            whole_day=pl.col("whole_day") & wall.is_not_null(),
        )
