"""The gate that any quicker way of scoring must pass: it may not change the answer."""

from collections.abc import Mapping

import numpy as np

from forewarn_models.bundle import Gate, Manifest
from forewarn_models.ensemble import fuse
from forewarn_models.fusion import Floats
from forewarn_models.statistics.estimate import MIN_EVENTS
from forewarn_models.statistics.ranking import auc_and_precision
from forewarn_models.training.exams import Exams

MIN_EXAMS = 150
_LIMITS = {"mean_change": 0.01, "p99_change": 0.05, "auc_drop": 0.005}
_WORDS = {"mean_change": "mean change", "p99_change": "99th percentile of the change", "auc_drop": "drop in AUC"}


def too_few(exams: int) -> Gate:
    return Gate(passed=False, why=f"The gate needs {MIN_EXAMS} calibration exams, and has {exams}.", exams=exams)


def auc_drops(exact: Floats, quick: Floats, labels: Floats) -> list[float]:
    """Of each column that has enough events to tell."""
    drops = []
    for before, after, column in zip(exact.T, quick.T, labels.T, strict=True):
        known = ~np.isnan(column)
        if MIN_EVENTS <= (events := column[known] == 1).sum() <= known.sum() - MIN_EVENTS:
            drops.append(auc_and_precision(before[known], events)[0] - auc_and_precision(after[known], events)[0])
    return drops


def judge(exact: Floats, quick: Floats, auc_drop: float) -> Gate:
    """A row per exam and a column per risk. The worst column counts."""
    if len(exact) < MIN_EXAMS:
        return too_few(len(exact))
    changes = np.abs(quick - exact)
    figures = {
        "mean_change": changes.mean(axis=0).max(),
        "p99_change": np.quantile(changes, 0.99, axis=0).max(),
        "auc_drop": auc_drop,
    }
    faults = [
        f"The {_WORDS[n]} is {figures[n]:.4f}, over {limit}." for n, limit in _LIMITS.items() if not figures[n] <= limit
    ]
    return Gate(passed=not faults, why=" ".join(faults) or "It is within every limit.", exams=len(exact), **figures)


def gate(
    manifest: Manifest, exams: Exams, clinical: Floats, exact: Mapping[str, Floats], quick: Mapping[str, Floats]
) -> Gate:
    """Every risk that is served must hold: with the exam's variables, from its image alone, and along the curve."""
    recipe = manifest.recipe

    def served(images: Mapping[str, Floats]) -> Floats:
        both, alone = (fuse(manifest, images, outputs) for outputs in (clinical, np.full_like(clinical, np.nan)))
        risks = [scores[f"risk_{target.name}"] for scores in (both, alone) for target in recipe.targets]
        return np.stack([*risks, *(both[time.name] for time in recipe.curve_targets)], axis=1)

    before, after, count = served(exact), served(quick), len(recipe.targets)
    along_curve = auc_drops(before[:, 2 * count :], after[:, 2 * count :], exams.curve_labels)
    drops = [*auc_drops(before[:, :count], after[:, :count], exams.labels), float(np.mean(along_curve or [0]))]
    return judge(before, after, max(drops))
