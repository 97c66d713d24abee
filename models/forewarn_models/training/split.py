"""The one split by patient that all parts of a recipe share, and the splits within its development part."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from forewarn_models.fusion import Floats
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part

Names = NDArray[np.str_]


def deal[Hand](patients: Names, labels: Floats, shares: Mapping[Hand, float], seed: object) -> list[Hand]:
    """Each row's hand. A patient's rows stay together, and the order of the rows does not matter.

    Patients are stratified by how many targets they were ever positive for, which spreads the rare early events.
    """
    strata: dict[str, int] = defaultdict(int)
    for patient, positives in zip(patients.tolist(), (labels == 1).sum(axis=1).tolist(), strict=True):
        strata[patient] = max(strata[patient], positives)
    ordered = sorted(strata, key=lambda p: (-strata[p], hashlib.sha256(f"{seed}:{p}".encode()).digest()))
    dealt, hand_of = dict.fromkeys(shares, 0), {}
    for count, patient in enumerate(ordered, start=1):
        hand_of[patient] = hand = max(shares, key=lambda hand: shares[hand] * count - dealt[hand])
        dealt[hand] += 1
    return [hand_of[patient] for patient in patients.tolist()]


def split_patients(patients: Names, labels: Floats, times: NDArray[np.datetime64], recipe: Recipe) -> Names:
    """Each exam's part, or `TrainingError` if a part has too few events.

    By time, the test patients are the last to arrive. Others' exams from then on get no part: "".
    """
    split = recipe.split
    shares = {Part.TEST: split.test, Part.CALIBRATION: split.calibration}
    shares[Part.DEVELOPMENT] = 1 - sum(shares.values())
    parts = np.full(len(patients), Part.DEVELOPMENT.value)
    if split.by == "time" and len(patients):
        if np.isnat(times).any():
            raise TrainingError(f"A split by time needs each row's time, in a column `{recipe.table.time}`.")
        order = np.argsort(times, kind="stable")
        _, first, patient = np.unique(patients[order], return_index=True, return_inverse=True)
        arrivals = times[order][first]
        cut = np.sort(arrivals)[int(len(arrivals) * (1 - split.test))]
        parts[order] = np.where(arrivals[patient] >= cut, Part.TEST.value, "")
        others = {part: share / (1 - split.test) for part, share in shares.items() if part is not Part.TEST}
        parts[times < cut] = deal(patients[times < cut], labels[times < cut], others, recipe.seed)
    elif not split.folds:
        parts[:] = deal(patients, labels, shares, recipe.seed)
    check_events(patients, parts, labels, recipe, [Part.DEVELOPMENT] if split.folds else list(Part))
    return parts


def check_events(patients: Names, parts: Names, labels: Floats, recipe: Recipe, wanted: list[Part]) -> None:
    least = recipe.split.min_events
    for target, column in zip(recipe.targets, labels.T, strict=True):
        for value, outcome in ((1, "with"), (0, "without")):
            for part in wanted:
                if (found := len(set(patients[(column == value) & (parts == part)]))) < least:
                    raise TrainingError(
                        f"Too few events to train: for target {target.name}, the cohort has "
                        f"{len(set(patients[column == value]))} patients {outcome} an event and a mature label, "
                        f"{found} of them in the {part} part, and each part needs {least}. "
                        "Add history or widen the population; `forewarn cohort` shows the labels."
                    )
