"""Testing every signal of a window against the reference, with one correction across them all.

A frame has `patient` (small integers) and a column per signal, null where that does not apply. With `at` and
`days_ago` it runs oldest first, and each signal has a window of its own. Without them, the window is the whole frame.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from forewarn.monitoring.figures import Group
from forewarn_models.statistics.change import Change, Numbers, Share, Test, onset
from forewarn_models.statistics.estimate import Integers
from forewarn_schemas.config import Drift

MAX_LEVELS = 50
MIN_REFERENCE = 10
# An open alert closes only once its signal is well back, so that one on the edge is not raised again and again.
STAYS_OPEN_P, _STAYS_OPEN_EFFECT = 0.05, 2 / 3


@dataclass(frozen=True)
class Signal:
    """Its column holds floats for a measurement, booleans for a share, and text for categories."""

    name: str
    variable: str
    group: Group
    title: str
    weight: float = 1  # its claim on the report's false-alarm rate
    is_presence: bool = False
    is_device: bool = False
    conversions: tuple[tuple[float, float], ...] | None = None  # between its known units; None if it has none


@dataclass(frozen=True)
class Series:
    values: pl.Series
    patients: Integers
    rows: Integers  # in the frame

    def __getitem__(self, part: slice) -> Series:
        return Series(self.values[part], self.patients[part], self.rows[part])

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Finding:
    signal: Signal
    reference: Series
    window: Series
    days: int | None = None
    change: Change | None = None
    level: Any = None  # the category whose share changed most
    p: float | None = None
    changed: bool = False
    affected: Series | None = None  # the rows since the change began
    since: date | None = None


def series_of(frame: pl.DataFrame, column: str) -> Series:
    values = frame[column] if column in frame.columns else pl.Series([None] * len(frame), dtype=pl.Float64)
    rows = values.is_not_null().arg_true().to_numpy().astype(np.intp)
    return Series(values.drop_nulls(), frame["patient"].to_numpy()[rows].astype(np.intp), rows)


def window_start(days_ago: Integers, least: int) -> int:
    """The first row of the fewest whole days that hold `least` rows, or of all the days."""
    return int(np.argmax(days_ago <= days_ago[-least])) if len(days_ago) > least else 0


class Monitor:
    def __init__(self, signals: Sequence[Signal], reference: pl.DataFrame, rules: Drift) -> None:
        self._signals, self._rules = signals, rules
        self._reference = {signal.name: series_of(reference, signal.name) for signal in signals}
        self._numbers = {
            name: Numbers(series.values.to_numpy(), series.patients)
            for name, series in self._reference.items()
            if series.values.dtype.is_float() and len(series) >= MIN_REFERENCE
        }
        self._shares: dict[tuple[str, Any], Share] = {}

    def numbers(self, signal: Signal) -> Numbers | None:
        return self._numbers.get(signal.name)

    def share(self, signal: Signal, level: Any) -> Share:
        if (signal.name, level) not in self._shares:
            series = self._reference[signal.name]
            self._shares[signal.name, level] = Share((series.values == level).to_numpy(), series.patients)
        return self._shares[signal.name, level]

    def _changes(self, signal: Signal, window: Series) -> list[tuple[Change, Any]]:
        if numbers := self.numbers(signal):
            return [(change, None) for change in numbers.changes(window.values.to_numpy(), window.patients)]
        levels: list[Any] = [True]
        if window.values.dtype != pl.Boolean:
            both = (self._reference[signal.name].values, window.values)
            common = (each.rename("level").value_counts().sort("count", "level").tail(MAX_LEVELS) for each in both)
            levels = sorted({level for each in common for level in each["level"]})
        found = [
            self.share(signal, level).change((window.values == level).to_numpy(), window.patients) for level in levels
        ]
        tests = len(levels) if len(levels) > 2 else 1
        return [
            (replace(change, p=min(1, change.p * tests)), level) for change, level in zip(found, levels, strict=True)
        ]

    def check(self, current: pl.DataFrame, still_open: Collection[str] = (), others: float = 0) -> list[Finding]:
        """`still_open` names the variables with an open alert. `others` is the weight of the report's other tests."""
        days_ago = current["days_ago"].to_numpy() if "days_ago" in current else None
        found = []
        for signal in self._signals:
            series = series_of(current, signal.name)
            start = 0 if days_ago is None else window_start(days_ago[series.rows], self._rules.min_exams)
            days = None if days_ago is None or not len(series) else int(days_ago[series.rows[start]]) + 1
            found.append((Finding(signal, self._reference[signal.name], series[start:], days), series))
        tested = [f.signal for f, _ in found if len(f.reference) >= MIN_REFERENCE and len(f.window)]
        weight, names = others + sum(signal.weight for signal in tested), {signal.name for signal in tested}
        return [
            self._judged(finding, series, current, weight, finding.signal.variable in still_open)
            if finding.signal.name in names
            else finding
            for finding, series in found
        ]

    def _judged(self, finding: Finding, series: Series, current: pl.DataFrame, weight: float, is_open: bool) -> Finding:
        signal, correction = finding.signal, weight / finding.signal.weight
        level_p = STAYS_OPEN_P if is_open else self._rules.false_alarm_rate / correction
        least = self._rules.min_effect * (_STAYS_OPEN_EFFECT if is_open else 1)

        def holds(change: Change) -> bool:
            return change.p < level_p and abs(change.effect) >= least

        def interest(found: tuple[Change, Any]) -> tuple[object, ...]:
            """What has appeared says more than what it displaced, and a move more than the spread that it brings."""
            change, level = found
            appeared = level is not None and self.share(signal, level).share == 0
            telling = change.test is Test.LOCATION or (change.test is Test.SHARE and change.effect > 0)
            return (True, appeared, telling, -change.p) if holds(change) else (False, False, False, -change.p)

        change, level = max(self._changes(signal, finding.window), key=interest)
        finding = replace(finding, change=change, level=level, p=min(1, change.p * correction), changed=holds(change))
        if not finding.changed or "at" not in current:
            return replace(finding, affected=finding.window)
        if numbers := self.numbers(signal):
            departures = numbers.departures(change, series.values.to_numpy())
        else:
            departures = ((series.values == level).to_numpy() - self.share(signal, level).share) * np.sign(
                change.effect
            )
        affected = series[onset(departures) :]
        return replace(finding, affected=affected, since=current["at"][int(affected.rows[0])].date())
