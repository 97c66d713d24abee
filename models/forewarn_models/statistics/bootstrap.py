"""The bootstrap of patients. A draw is a weight per patient, so rows are sorted once and never copied."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from forewarn_models.statistics.estimate import MIN_EVENTS, Estimate, Flags, Floats, Integers

DRAWS = 1000
_DRAWS_AT_ONCE = 40
_PATIENTS_AT_ONCE = 1024
Sums = NDArray[np.floating[Any]]  # a column per draw


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN in a draw that has nothing below."""
    return above / np.where(below > 0, below, np.nan)


def degrees(patients: Integers, *classes: Flags) -> float:
    """Satterthwaite's degrees of freedom of the poorest class: few, if a few patients hold most of its rows."""
    squares = [np.bincount(patients[rows]).astype(np.float64) ** 2 for rows in classes]
    return float(min(max(2, each.sum() ** 2 / max(1, each @ each)) for each in squares))


@dataclass(frozen=True)
class Sample:
    """Rows and their patients. Subsets keep the same draws, so any two statistics can be compared draw by draw.

    A statistic comes back as 1 + `DRAWS` numbers: that of the sample itself, then that of each draw.
    """

    patients: Integers
    _counts: list[NDArray[np.uint8]]  # how often each patient is drawn, for a few draws each

    @classmethod
    def of(cls, patients: ArrayLike, seed: int = 0) -> Sample:
        distinct, codes = np.unique(patients, return_inverse=True)
        count, rng = len(distinct), np.random.default_rng(seed)
        counts = [np.zeros((count, _DRAWS_AT_ONCE), dtype=np.uint8) for _ in range(DRAWS // _DRAWS_AT_ONCE)]
        # Picks are dealt to blocks of patients and then within each block: the same distribution, made in the cache.
        starts = np.arange(0, count, _PATIENTS_AT_ONCE)
        sizes = np.diff(starts, append=count)
        for some in counts if count else ():
            for start, size, picks in zip(
                starts, sizes, rng.multinomial(count, sizes / count, _DRAWS_AT_ONCE).T, strict=True
            ):
                places = np.repeat(np.arange(_DRAWS_AT_ONCE), picks) + _DRAWS_AT_ONCE * rng.integers(
                    size, size=picks.sum()
                )
                some[start : start + size] = np.bincount(places, minlength=size * _DRAWS_AT_ONCE).reshape(size, -1)
        return cls(codes, counts)

    def __getitem__(self, rows: Flags) -> Sample:
        return self if rows.all() else Sample(self.patients[rows], self._counts)

    def patients_among(self, rows: Flags) -> int:
        return int(np.count_nonzero(np.bincount(self.patients[rows])))

    def can_estimate(self, events: Flags) -> bool:
        return min(self.patients_among(events), self.patients_among(~events)) >= MIN_EVENTS

    @property
    def has_repeats(self) -> bool:
        return bool(np.bincount(self.patients).max() > 1)

    def estimate(self, draws: Floats, *classes: Flags) -> Estimate:
        """The percentile interval, widened as Student's is over the normal (Hesterberg, 2015).

        Plain percentiles take the spread between patients as known, and cover too seldom when events are few.
        """
        defined = draws[1:][np.isfinite(draws[1:])]
        if not np.isfinite(draws[0]) or len(defined) < 0.95 * DRAWS:
            return Estimate()
        tail = scipy.special.ndtr(scipy.special.stdtrit(degrees(self.patients, *classes), 0.025))
        low, high = np.quantile(defined, [tail, 1 - tail], method="weibull")
        return Estimate(value=draws[0], low=low, high=high)

    def share(self, part: Floats, whole: Floats, rows: Flags) -> Estimate:
        """Of `rows`. A share of none or all never varies between draws, so it takes the exact binomial limit."""
        if (patients := self.patients_among(rows)) < MIN_EVENTS:
            return Estimate()
        limit = 0.025 ** (1 / patients)
        if part[0] in (0, whole[0]):
            return Estimate(value=1, low=limit, high=1) if part[0] else Estimate(value=0, low=0, high=1 - limit)
        return self.estimate(ratio(part, whole), rows)

    @cached_property
    def _own(self) -> tuple[Integers, Integers]:
        """The patients that have rows here, and each row's place among them."""
        present = np.bincount(self.patients) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1)[self.patients]

    def _weights(self) -> Iterator[Sums]:
        own, _ = self._own
        yield np.ones((len(own), 1))
        weights = np.empty((len(own), _DRAWS_AT_ONCE), dtype=np.float32)  # exact for counts up to 16 million
        for counts in self._counts:
            weights[:] = counts if len(own) == len(counts) else counts.take(own, axis=0)
            yield weights

    def totals(self, *columns: Floats | Flags) -> Floats:
        """The sum of each column."""
        own, place = self._own
        exact = np.array([np.bincount(place, column, len(own)) for column in columns])
        quick = exact.astype(np.float32)
        return np.hstack([(exact if w.dtype == exact.dtype else quick) @ w for w in self._weights()])

    def statistic(
        self, rows: Integers, cells: Integers, values: Floats, count: int, of: Callable[[Sums], Sums]
    ) -> Floats:
        """Add each value, times the weight of its row, to its cell, and take a statistic `of` the `count` cells."""
        own, place = self._own
        exact = scipy.sparse.csc_array(
            (values, (cells.astype(np.int32), place[rows].astype(np.int32))), (count, len(own))
        )
        quick = exact.astype(np.float32)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.hstack([of((exact if w.dtype == exact.dtype else quick) @ w) for w in self._weights()])
