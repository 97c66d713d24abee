"""Simulated years of weekly audits: false verdicts of "degraded", and the delay in finding a real fall.

    python benchmarks/verdict.py [--years 1000]

Every year draws a new test set, so the reference's own error counts. The data is synthetic.
"""

from collections.abc import Iterator

import numpy as np
import typer

from forewarn_models.statistics.verdict import Finding, evidence, judge, periods
from forewarn_schemas.recipe import Margins
from repeat_exams import repeat_exams

WEEKS = 52
BLUR = 0.61  # takes the AUC from 0.76 to 0.66
_MATURITY_WEEKS = 5 / 7  # the horizon and the reporting lag


def weekly_findings(
    rng: np.random.Generator, a_day: int, tested: int, falls_at: int | None = None
) -> Iterator[Finding]:
    """Up to a year of looks after the fall, or a year in all if there is none."""
    test = repeat_exams(rng, tested)
    reference = evidence(test.patients, test.risks, test.events)
    assert reference is not None
    sound = WEEKS if falls_at is None else falls_at
    total = sound if falls_at is None else sound + WEEKS
    before, after = repeat_exams(rng, sound * 7 * a_day), repeat_exams(rng, (total - sound) * 7 * a_day, BLUR)
    patients = np.append(before.patients, after.patients + len(before.patients))
    risks, events = np.append(before.risks, after.risks), np.append(before.events, after.events)
    weeks = np.arange(len(risks)) / (7 * a_day)
    for week in range((falls_at or 0) + 1, total + 1):
        seen = slice(round((week - _MATURITY_WEEKS) * 7 * a_day))
        yield judge(periods(patients[seen], risks[seen], events[seen], weeks[seen]), reference, Margins())


def first(finding: Finding, findings: Iterator[Finding]) -> float:
    return next((week for week, found in enumerate(findings, start=1) if found is finding), np.inf)


def main(years: int = 1000) -> None:
    rng = np.random.default_rng(0)
    print("exams a day, test exams: false degraded; fall at week 0 and at week 26: found within a year, median weeks")
    for a_day, tested in ((11, 300), (11, 800), (11, 4000), (50, 800), (50, 4000)):
        false = np.isfinite([first(Finding.DEGRADED, weekly_findings(rng, a_day, tested)) for _ in range(years)])
        line = f"{a_day:3} {tested:5}: {false.mean():5.1%}"
        for week in (0, 26):
            delays = [first(Finding.DEGRADED, weekly_findings(rng, a_day, tested, week)) for _ in range(years // 4)]
            line += f"; {np.isfinite(delays).mean():4.0%} {np.quantile(delays, 0.5, method='higher'):3.0f}"
        print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
