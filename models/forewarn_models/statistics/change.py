"""Whether a window differs from a reference. docs/drift-tests.md gives the reasoning. All p-values are two-sided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import scipy

from forewarn_models.statistics.estimate import Flags, Floats, Integers
from forewarn_models.statistics.ranking import count_below

_MIN_REPEATERS = 20  # patients with several exams, below which their exams are taken to be copies of each other


class Test(StrEnum):
    LOCATION = "location"
    SPREAD = "spread"
    RANGE = "range"
    SHARE = "share"
    COUNT = "count"


_WEIGHTS = {Test.LOCATION: 0.8, Test.SPREAD: 0.1, Test.RANGE: 0.1}


@dataclass(frozen=True)
class Change:
    test: Test
    p: float
    effect: float  # signed; in standard deviations, or Cohen's h for a share


def _correlation(values: Floats, patients: Integers) -> float:
    """Between two exams of one patient."""
    centred, sizes = values - values.mean(), np.bincount(patients)
    if np.count_nonzero(sizes > 1) < _MIN_REPEATERS or not centred.any():
        return 1
    sums = np.bincount(patients, centred)
    return float(np.clip((sums @ sums - centred @ centred) / (sizes @ (sizes - 1)) / centred.var(), 0, 1))


def effective_size(patients: Integers, correlation: float = 1) -> float:
    sizes = np.bincount(patients)
    return float(len(patients) / (1 + correlation * (sizes @ sizes / len(patients) - 1)))


def _distinct(patients: Integers) -> int:
    return int(np.count_nonzero(np.bincount(patients)))


def _cohens_h(share: float, before: float) -> float:
    return 2 * (math.asin(math.sqrt(share)) - math.asin(math.sqrt(before)))


def _log_choose(total: float, some: Floats | float) -> Floats:
    gammaln = scipy.special.gammaln
    return np.asarray(gammaln(total + 1) - gammaln(some + 1) - gammaln(total - some + 1))


def fisher_tail(count: float, size: float, others: float, other_size: float) -> float:
    """The chance of `count` or more in `size`, by Fisher's exact test. The numbers need not be whole."""
    counts = np.arange(math.floor(min(size - count, others) + 1e-9) + 1, dtype=np.float64) + count
    ways = _log_choose(size, counts) + _log_choose(other_size, count + others - counts)
    return min(1, float(np.exp(ways - _log_choose(size + other_size, count + others)).sum()))


class Share:
    """The reference of a yes-or-no signal."""

    def __init__(self, flags: Flags, patients: Integers) -> None:
        self.share = float(flags.mean())
        is_common = min(_distinct(patients[flags]), _distinct(patients[~flags])) >= _MIN_REPEATERS
        self._correlation = _correlation(flags.astype(np.float64), patients) if is_common else 1
        self._size = effective_size(patients, self._correlation)

    def change(self, flags: Flags, patients: Integers) -> Change:
        effect = _cohens_h(float(flags.mean()), self.share)
        rising, before = (flags, self.share) if effect > 0 else (~flags, 1 - self.share)
        size = effective_size(patients, self._correlation)
        count = float(rising.mean()) * size
        # One patient with many exams can make a rare value look common, and is still one patient.
        count = min(
            count, self._correlation * _distinct(patients[rising]) + (1 - self._correlation) * int(rising.sum())
        )
        return Change(Test.SHARE, min(1, 2 * fisher_tail(count, size, before * self._size, self._size)), effect)


class _Mean:
    def __init__(self, scores: Floats, patients: Integers) -> None:
        self.mean, self._variance = float(scores.mean()), float(scores.var())
        self._third_moment = float(np.mean(np.square(scores - self.mean) * (scores - self.mean)))
        self._correlation = _correlation(scores, patients)
        self._size = effective_size(patients, self._correlation)

    def change(self, test: Test, scores: Floats, patients: Integers) -> Change:
        if self._variance < 1e-12:
            return Change(test, 1, 0)
        size, gap = effective_size(patients, self._correlation), float(scores.mean()) - self.mean
        sums = np.bincount(patients, scores - scores.mean())
        variance = max(self._variance / size, float(sums @ sums) / len(scores) ** 2) + self._variance / self._size
        t = abs(gap) / math.sqrt(variance)
        tail = scipy.special.stdtr(size + self._size, -t)
        # Ties and rare values skew the mean of a small window, which a gamma tail allows for.
        skew = math.copysign(1, gap) * self._third_moment * (size**-2 - self._size**-2) / variance**1.5
        if skew > 1e-3:
            tail = max(tail, scipy.special.gammaincc(4 / skew**2, 4 / skew**2 + 2 * t / skew))
        return Change(test, min(1, 2 * float(tail) / _WEIGHTS[test]), gap / math.sqrt(self._variance))


class Numbers:
    """The reference of a measured signal. Values count by their rank in it, so no outlier can raise an alert."""

    def __init__(self, values: Floats, patients: Integers) -> None:
        self.ordered, self._patients = np.sort(values), _distinct(patients)
        scores = self.normal_scores(values)
        self._means = {Test.LOCATION: _Mean(scores, patients), Test.SPREAD: _Mean(np.abs(scores), patients)}

    def normal_scores(self, values: Floats) -> Floats:
        levels, level = np.unique(values, return_inverse=True)
        return np.asarray(scipy.special.ndtri((count_below(self.ordered, levels) + 0.5) / (len(self.ordered) + 1)))[
            level
        ]

    def beyond(self, values: Floats) -> tuple[Flags, Flags]:
        return values < self.ordered[0], values > self.ordered[-1]

    def changes(self, values: Floats, patients: Integers) -> list[Change]:
        """Each p-value is corrected for there being three."""
        scores = self.normal_scores(values)
        sign, outside = max(zip((-1, 1), self.beyond(values), strict=True), key=lambda side: side[1].sum())
        everyone, count = _distinct(patients), _distinct(patients[outside])
        p = min(1, 2 * fisher_tail(count, everyone, 0, self._patients) / _WEIGHTS[Test.RANGE])
        return [
            self._means[Test.LOCATION].change(Test.LOCATION, scores, patients),
            self._means[Test.SPREAD].change(Test.SPREAD, np.abs(scores), patients),
            Change(Test.RANGE, p, sign * _cohens_h(count / everyone, 0)),
        ]

    def departures(self, change: Change, values: Floats) -> Floats:
        """How far each value leans the way of `change`."""
        if change.test is Test.RANGE:
            return self.beyond(values)[change.effect > 0].astype(np.float64) - 1 / len(self.ordered)
        scores = self.normal_scores(values)
        scores = np.abs(scores) if change.test is Test.SPREAD else scores
        return (scores - self._means[change.test].mean) * math.copysign(1, change.effect)

    def distance(self, values: Floats) -> float:
        """Kolmogorov's, with ties at their middle."""
        levels = np.unique(values)
        own, theirs = (count_below(each, levels) / len(each) for each in (np.sort(values), self.ordered))
        return float(np.abs(own - theirs).max())


def onset(departures: Floats) -> int:
    """The likeliest first row of a change that lasts to the end."""
    sums = departures[::-1].cumsum()
    return len(sums) - 1 - int(np.argmax(sums / np.sqrt(np.arange(1, len(sums) + 1))))


def count_change(count: int, earlier: Sequence[int], clustering: float) -> Change:
    """Against the counts of like periods. `clustering` is the least variance, as a multiple of Poisson's."""
    now, *before = 2 * np.sqrt(np.array([count, *earlier]) + 3 / 8)  # Anscombe's, for a variance of 1
    variance = max(clustering, float(np.var(before, ddof=1))) * (1 + 1 / len(before))
    p = 2 * scipy.special.ndtr(-abs(now - np.mean(before)) / math.sqrt(variance))
    return Change(Test.COUNT, float(p), math.log((count + 0.5) / (np.mean(earlier) + 0.5)))


def expected_auc(risks: Floats) -> float:
    """The AUC that calibrated risks imply: each exam counts as an event by its risk, and as none by the rest."""
    _, level = np.unique(risks, return_inverse=True)
    events, others = np.bincount(level, risks), np.bincount(level, 1 - risks)
    own = risks @ (1 - risks)  # an exam makes no pair with itself
    return float((events @ (others.cumsum() - others / 2) - own / 2) / (events.sum() * others.sum() - own))
