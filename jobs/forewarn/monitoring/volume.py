"""How many exams are decided, against the same days of the weeks before. Volume follows the season, not the model."""

import math
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from forewarn.monitoring.figures import Alert, Group, Kind, Reading, Trend
from forewarn.monitoring.monitor import STAYS_OPEN_P
from forewarn_models.statistics.change import count_change, effective_size
from forewarn_schemas.config import Drift

VOLUME = "volume"
_WEEKS, _MIN_WEEKS = 8, 3
_LEAST_FACTOR = 1.5


def check_volume(
    exams: pl.DataFrame, as_of: datetime, rules: Drift, tests: float, is_open: bool
) -> tuple[Reading, Alert | None]:
    """`exams` has `patient` and `days_ago`. `tests` is the weight of all the report's tests."""
    ago, patients = exams["days_ago"].to_numpy(), exams["patient"].to_numpy()
    weeks = np.bincount(ago, minlength=7 * (_WEEKS + 1))[: 7 * (_WEEKS + 1)].reshape(-1, 7).cumsum(axis=1)
    # The oldest week may have begun part-way, and one with no exams was a spell without scoring.
    covered = [week for week in range(1, _WEEKS + 1) if weeks[week, -1] and 7 * (week + 1) <= ago.max()]
    reading = Reading(signal="Exams decided", variable=VOLUME, group=Group.FLOW, exams=int(weeks[0, -1]), days=7)
    if len(covered) < _MIN_WEEKS:
        return reading, None
    days = min(7, int(np.searchsorted(weeks[covered].mean(axis=0), rules.min_exams)) + 1)
    count, earlier = int(weeks[0, days - 1]), weeks[covered, days - 1].tolist()
    alike = (ago % 7 < days) & np.isin(ago // 7, covered)
    _, stays = np.unique(np.stack([patients[alike], ago[alike] // 7]), axis=1, return_inverse=True)
    change = count_change(count, earlier, len(stays) / effective_size(stays) if len(stays) else 1)
    significant = change.p < (STAYS_OPEN_P if is_open else rules.false_alarm_rate / tests)
    changed = significant and abs(change.effect) >= math.log(_LEAST_FACTOR)
    found = {"exams": count, "days": days, "test": change.test.value, "p": min(1, change.p * tests), "changed": changed}
    alert = Alert(
        variable=VOLUME,
        kind=Kind.SHIFT if count else Kind.FEED_GONE,
        group=Group.FLOW,
        description=f"{count:,} exams were decided in {days} day(s), against {np.mean(earlier):,.0f} in earlier weeks.",
        since=(as_of - timedelta(days=days)).date(),
        severe=bool(count < np.mean(earlier) / 3),
    )
    return reading.model_copy(update=found | {"effect": round(change.effect, 3)}), alert if changed else None


def volume_trend(exams: pl.DataFrame, as_of: datetime) -> Trend:
    """Exams a day, over each whole week."""
    ago = exams["days_ago"].to_numpy()
    weeks = np.bincount(ago // 7)[: (ago.max(initial=-1) + 1) // 7]
    days = [(as_of - timedelta(weeks=week)).date() for week in range(len(weeks))]
    return Trend(days=days[::-1], values=(weeks[::-1] / 7).round(1).tolist(), reference=None)
