"""How often the audit's 95% intervals hold the true value, with repeat exams. The data is synthetic.

python benchmarks/intervals.py [--runs 2000] [--exams 1000]
"""

import numpy as np
import typer

from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.calibration import calibration
from forewarn_models.statistics.delong import compare
from forewarn_models.statistics.estimate import Estimate
from forewarn_models.statistics.ranking import ranking
from forewarn_models.statistics.survival import concordance, log_rank, time_dependent_auc
from forewarn_models.statistics.thresholds import operating_point
from repeat_exams import Exams, repeat_exams


def figures(exams: Exams, seed: int = 0) -> dict[str, Estimate]:
    sample, risks, events = Sample.of(exams.patients, seed), exams.risks, exams.events
    ranked, point, fit = (
        ranking(sample, risks, events),
        operating_point(sample, risks, events, 0.2),
        calibration(sample, risks, events),
    )
    return {
        "AUC": ranked.auc,
        "PR AUC": ranked.pr_auc,
        "Difference in AUC": compare(sample, risks, exams.other, events).auc_difference,
        "Harrell's C": concordance(sample, risks, exams.hours, events),
        "Time-dependent AUC": time_dependent_auc(sample, risks, exams.hours, events, 48),
        "Observed over expected": fit.observed_over_expected,
        "Calibration slope": fit.slope,
        "Calibration intercept": fit.intercept,
        "Brier score": fit.brier,
        "Sensitivity": point.sensitivity,
        "Specificity": point.specificity,
        "PPV": point.ppv,
        "NPV": point.npv,
        "AUC, drawing rows": ranking(Sample.of(np.arange(len(risks)), seed), risks, events).auc,
    }


def coverage(runs: int, size: int, population: int = 2_000_000) -> dict[str, float]:
    """Tests count as covering when they do not reject a true null at 5%."""
    rng = np.random.default_rng(0)
    truth = {name: estimate.value for name, estimate in figures(repeat_exams(rng, population)).items()}
    held = []
    for run in range(runs):
        exams = repeat_exams(rng, size)
        found = figures(exams, run)
        inside = {name: e.low is not None and e.low <= (truth[name] or 0) <= (e.high or 0) for name, e in found.items()}
        sample = Sample.of(exams.patients)
        delong = compare(sample, exams.risks, exams.other, exams.events)
        groups = log_rank(sample, exams.patients % 3, exams.hours, exams.events)
        held.append(
            inside | {"DeLong's test": (delong.p or 0) > 0.05, "Log-rank test": bool(groups and groups.p > 0.05)}
        )
    return {name: float(np.mean([run[name] for run in held])) for name in held[0]}


def main(runs: int = 2000, exams: int = 1000) -> None:
    for name, share in coverage(runs, exams).items():
        print(f"{name:24} {share:.1%}")


if __name__ == "__main__":
    typer.run(main)
