"""What a report may show of a signal: figures of many patients, never the value of one."""

import numpy as np
import polars as pl

from forewarn.monitoring.figures import Group, Reading, Trend
from forewarn.monitoring.monitor import Finding, Monitor, Series, series_of

_BINS = ("lowest fifth", "second", "third", "fourth", "highest fifth")
_RARE = "a rare value"
_MOST_LEVELS = 12


def typical(series: Series, min_cell: int) -> float | None:
    """The mean of the middle half, to three figures."""
    if np.count_nonzero(np.bincount(series.patients)) < min_cell:
        return None
    quarter = len(series) // 4
    return float(f"{np.sort(series.values.to_numpy())[quarter : len(series) - quarter].mean():.3g}")


def _may_be_named(finding: Finding, level: object, min_cell: int) -> bool:
    holders = (len(np.unique(s.patients[(s.values == level).to_numpy()])) for s in (finding.window, finding.reference))
    return finding.signal.group is not Group.VARIABLES or finding.signal.is_device or max(holders) >= min_cell


def level_name(finding: Finding, min_cell: int) -> str:
    return str(finding.level)[:80] if _may_be_named(finding, finding.level, min_cell) else _RARE


def _shares(finding: Finding, monitor: Monitor, min_cell: int) -> dict[str, tuple[float, float]]:
    both = (finding.reference, finding.window)
    if numbers := monitor.numbers(finding.signal):
        edges = np.quantile(numbers.ordered, [0.2, 0.4, 0.6, 0.8])
        counts = [np.bincount(np.searchsorted(edges, s.values.to_numpy()), minlength=len(_BINS)) / len(s) for s in both]
        return {name: (round(one, 3), round(other, 3)) for name, one, other in zip(_BINS, *counts, strict=True)}
    common = (s.values.rename("level").value_counts().sort("count", "level").tail(_MOST_LEVELS)["level"] for s in both)
    levels = sorted({level for each in common for level in each})
    shares = {}
    for level in (level for level in levels if isinstance(level, bool) or _may_be_named(finding, level, min_cell)):
        one, other = (round(float((s.values == level).to_numpy().mean()), 3) for s in both)
        shares[("no", "yes")[level] if isinstance(level, bool) else level[:80]] = (one, other)
    return shares


def reading_of(finding: Finding, monitor: Monitor, min_cell: int) -> Reading:
    signal, change = finding.signal, finding.change
    about = {
        "signal": signal.title + ", presence" * signal.is_presence,
        "variable": signal.variable,
        "group": signal.group,
    }
    reading = Reading.model_validate(about | {"exams": len(finding.window), "days": finding.days})
    if change is None:
        return reading
    found = {"test": change.test.value, "p": finding.p, "effect": round(change.effect, 3), "changed": finding.changed}
    return reading.model_copy(update=found | {"shares": _shares(finding, monitor, min_cell)})


def trend_of(finding: Finding, current: pl.DataFrame, min_cell: int) -> Trend:
    """By day or, where days are thin, by week. A period with few patients is left out."""
    series, is_share = series_of(current, finding.signal.name), finding.level is not None
    ago = current["days_ago"].to_numpy()[series.rows]
    periods = ago // (1 if len(series) >= 100 * len(np.unique(ago)) else 7)

    def figure(part: Series) -> float | None:
        value = typical(
            Series(part.values.rank().cast(pl.Float64), part.patients, part.rows) if is_share else part, min_cell
        )
        return (
            round(float((part.values == finding.level).to_numpy().mean()), 3)
            if is_share and value is not None
            else value
        )

    starts = np.flatnonzero(np.diff(periods, prepend=-1)).tolist()
    parts = (series[start:end] for start, end in zip(starts, [*starts[1:], len(series)], strict=False))
    points = [
        (current["at"][int(part.rows[-1])].date(), value) for part in parts if (value := figure(part)) is not None
    ]
    days, values = [day for day, _ in points], [value for _, value in points]
    return Trend(days=days, values=values, reference=figure(finding.reference), is_share=is_share)
