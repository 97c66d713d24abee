"""The one split by patient that all parts of a recipe share."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from forewarn_models.fusion import Floats
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part


def split_patients(patients: Sequence[str], labels: Floats, recipe: Recipe) -> list[Part]:
    """Each exam's part, or `TrainingError` if a part has too few events. The order of the rows does not matter.

    Patients are stratified by how many targets they were ever positive for, which spreads the rare early events.
    """
    strata: dict[str, int] = defaultdict(int)
    for patient, positives in zip(patients, (labels == 1).sum(axis=1), strict=True):
        strata[patient] = max(strata[patient], positives)
    ordered = sorted(strata, key=lambda p: (-strata[p], hashlib.sha256(f"{recipe.seed}:{p}".encode()).digest()))
    held = {Part.TEST: recipe.split.test, Part.CALIBRATION: recipe.split.calibration}
    shares = held | {Part.DEVELOPMENT: 1 - sum(held.values())}
    dealt, part_of = dict.fromkeys(shares, 0), {}
    for count, patient in enumerate(ordered, start=1):
        part_of[patient] = part = max(shares, key=lambda part: shares[part] * count - dealt[part])
        dealt[part] += 1
    parts = [part_of[patient] for patient in patients]
    _check_events(np.array(patients), np.array(parts), labels, recipe)
    return parts


def _check_events(patients: np.ndarray, parts: np.ndarray, labels: Floats, recipe: Recipe) -> None:
    least = recipe.split.min_events
    for target, column in zip(recipe.targets, labels.T, strict=True):
        for value, outcome in ((1, "with"), (0, "without")):
            for part in Part:
                if (found := len(set(patients[(column == value) & (parts == part)]))) < least:
                    raise TrainingError(
                        f"Too few events to train: for target {target.name}, the cohort has "
                        f"{len(set(patients[column == value]))} patients {outcome} an event and a mature label, "
                        f"{found} of them in the {part} part, and each part needs {least}. "
                        "Add history or widen the population; `forewarn cohort` shows the labels."
                    )
