"""`forewarn drift --reference --current`: any two tables, without Spark or a store."""

import re
from pathlib import Path

import polars as pl

from forewarn.monitoring.alerts import alert_of, ranked
from forewarn.monitoring.figures import Alert, Group, PeriodDrift
from forewarn.monitoring.monitor import MAX_LEVELS, MIN_REFERENCE, Monitor, Signal
from forewarn.monitoring.summaries import reading_of
from forewarn.monitoring.units import known_conversions
from forewarn.sources.columns import MAX_ROWS
from forewarn.sources.files import plain_name
from forewarn.sources.flat import FlatTable
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError

MAX_PERIODS = 10_000
MAX_COLUMNS = 2000
_NOT_A_SIGNAL = re.compile(
    r"(^|[_.])(id|uid|mrn|accession|index|at|date|datetime|timestamp)$|^unnamed_?:?_\d+$|^(period|time)$"
)
_DATE = r"^\d{1,4}[\-/.]\d\d?[\-/.]\d{1,4}([ t]|$)"
_DEVICE = re.compile(r"device|scanner|manufacturer|model_?name|station|machine|vendor")
_READABLE = 0.9  # of a column's cells, for it to count as numbers
_UNMISTAKABLE_BITS = 40


def _numbers(table: FlatTable, column: str) -> pl.Series:
    numbers = table.readable_numbers(column)
    return numbers.set(numbers.is_infinite().fill_null(False), None)


def _words(table: FlatTable, column: str, is_device: bool) -> pl.Series:
    return table.text(column) if is_device else table.text(column).str.to_lowercase()


def _columns(
    before: FlatTable, now: FlatTable, name: str, settings: Settings
) -> list[tuple[Signal, pl.Series, pl.Series]]:
    """A column's presence and, unless it is free text, its values."""
    spelt, is_device = before.spellings[name], bool(_DEVICE.search(name))
    head = before.text(name, 2000).drop_nulls()
    if len(head) and head.str.to_lowercase().str.contains(_DATE).all():
        return []
    is_number = (not is_device and head.str.contains(r"^[<>=\u2264\u2265 ]*[+\-\u2212]?[\d.,]").mean()) or 0
    if is_number:
        numbers = _numbers(before, name)
        is_number = numbers.count() >= _READABLE * (
            len(numbers) if not numbers.has_nulls() else before.text(name).count()
        )
    values = numbers if is_number else _words(before, name, is_device)
    if name not in now.columns:
        others = pl.Series([None] * len(now), dtype=values.dtype)
    else:
        others = _numbers(now, name) if is_number else _words(now, name, is_device)
    found = [
        (
            Signal(f"has {name}", spelt, Group.VARIABLES, spelt, is_presence=True),
            values.is_not_null(),
            others.is_not_null(),
        )
    ]
    if is_number or values.n_unique() <= MAX_LEVELS:
        variable = settings.dictionary.get(re.sub("_(min|max)$", "", name))
        conversions = (known_conversions(variable) if variable else ()) if is_number else None
        found.append(
            (
                Signal(f"value {name}", spelt, Group.VARIABLES, spelt, is_device=is_device, conversions=conversions),
                values,
                others,
            )
        )
    return found


def _patients(table: FlatTable, column: str | None, rows: pl.DataFrame, unmistakable: bool) -> pl.Series:
    """Rows that are alike in every one of many columns are one patient's, whatever their ids say."""
    numbers = pl.int_range(len(rows), eager=True)
    keys = pl.DataFrame({"own": numbers, "copy": rows.hash_rows() if unmistakable else numbers})
    if column:
        keys = keys.with_columns(id=table.text(column))
        keys = keys.with_columns(
            own=pl.when(pl.col("id").is_null()).then("own").otherwise(pl.col("own").min().over("id"))
        )
    return keys.select(pl.col("own").min().over("copy")).to_series()


def drift_tables(
    reference: Path | str,
    current: Path | str,
    *,
    period: str | None = None,
    patient: str | None = None,
    out: Path | str | None = None,
    settings: Settings | None = None,
) -> list[PeriodDrift]:
    """Each of the reference's columns against the current table's, whole or for each value of the `period` column."""
    settings = settings or Settings()
    before = FlatTable(reference, [patient] if patient else [], settings)
    now = FlatTable(current, [name for name in (period, patient) if name], settings, before.columns)
    if max(len(before), len(now)) > MAX_ROWS or len(before.columns) > MAX_COLUMNS:
        raise BrokenTableError(f"A table is past the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")
    if len(before) < MIN_REFERENCE:
        raise BrokenTableError(f"{before.name} has {len(before)} rows, and a reference needs {MIN_REFERENCE}.")
    ids = [plain_name(name) for name in ([patient] if patient else before.patient_columns())]
    names = [
        n
        for n in before.columns
        if n not in (*ids, plain_name(period or "")) and (_DEVICE.search(n) or not _NOT_A_SIGNAL.search(n))
    ]
    columns = [found for name in names for found in _columns(before, now, name, settings)]
    if not columns or not set(names) & set(now.columns):
        raise BrokenTableError(f"{before.name} and {now.name} share no column to compare, apart from ids and dates.")

    frames = [pl.DataFrame({each[0].name: each[side] for each in columns}) for side in (1, 2)]
    sample = frames[0].head(5000)
    bits = sum(
        cells.value_counts(name="n", parallel=False).drop_nulls().select(pl.col("n").entropy(2)).item() or 0
        for cells in sample
        if cells.name.startswith("value")
    )
    for side, table in enumerate((before, now)):
        column = next((name for name in ids if name in table.columns), None)
        frames[side] = frames[side].with_columns(
            patient=_patients(table, column, frames[side], bits >= _UNMISTAKABLE_BITS)
        )
    monitor = Monitor([signal for signal, _, _ in columns], frames[0], settings.drift)

    windows = {"all": frames[1]}
    if period:
        periods = now.identifiers(period)
        if periods.n_unique() > MAX_PERIODS:
            raise BrokenTableError(
                f"{now.name}: `{period}` has over {MAX_PERIODS:,} values; use a column of days, weeks or months."
            )
        windows = {
            name: rows
            for (name,), rows in frames[1].with_columns(period=periods).partition_by("period", as_dict=True).items()
        } or windows
    results, still_open = list[PeriodDrift](), dict[str, Alert]()
    for number, (name, rows) in enumerate(windows.items(), start=1):
        findings = monitor.check(rows.with_columns(pl.col("patient").rank("dense")))
        found = (alert_of(finding, monitor, settings.audit.min_cell) for finding in findings if finding.changed)
        # Periods need not follow each other, so each is judged by itself, and only `new` looks back.
        alerts = [
            a.model_copy(update={"new": a.variable not in still_open}) for a in ranked(found, {}, None, settings.drift)
        ]
        still_open = {alert.variable: alert for alert in alerts}
        shown = findings if out is not None and number == len(windows) else ()
        readings = [reading_of(finding, monitor, settings.audit.min_cell) for finding in shown]
        results.append(PeriodDrift(period=name, exams=len(rows), alerts=alerts, signals=readings))
    if out is not None:
        from forewarn.reports.drift import publish_periods  # Evidently takes longer to load than most tables do to test

        publish_periods(out, results, (before.name, now.name), settings.drift)
    return results
