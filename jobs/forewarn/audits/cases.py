"""Scores beside their outcomes: what every part of an audit works on."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from forewarn.audits.figures import Counts, Group
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.calibration import observed_over_expected
from forewarn_models.statistics.estimate import Estimate, Flags, Floats
from forewarn_models.statistics.ranking import ranking


@dataclass(frozen=True)
class Cases:
    """`rows` has `event` and each of `scores`, and may have `is_first`, `day`, `hours` to the event and `delay`."""

    rows: pl.DataFrame
    sample: Sample
    scores: tuple[str, ...]  # the first is under audit, and is never missing
    is_probability: bool = True

    def __getitem__(self, kept: Flags) -> Cases:
        return replace(self, rows=self.rows.filter(kept), sample=self.sample[kept])

    def numbers(self, column: str) -> Floats:
        return self.rows[column].cast(pl.Float64).to_numpy()

    @cached_property
    def events(self) -> Flags:
        return self.rows["event"].to_numpy()

    @cached_property
    def risks(self) -> Floats:
        return self.numbers(self.scores[0])

    @property
    def estimable(self) -> bool:
        return self.sample.can_estimate(self.events)

    @property
    def counts(self) -> Counts:
        patients = self.sample.patients_among(self.events | ~self.events)
        return Counts(exams=len(self.rows), patients=patients, events=int(self.events.sum()))

    def summary(self, every_score: bool = False) -> Group:
        names = self.scores if every_score else self.scores[:1]
        return Group(
            **dict(self.counts),
            scores={name: ranking(self.sample, self.numbers(name), self.events) for name in names},
            observed_over_expected=(
                observed_over_expected(self.sample, self.risks, self.events) if self.is_probability else Estimate()
            ),
        )
