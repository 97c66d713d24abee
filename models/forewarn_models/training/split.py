"""The one split by patient that all parts of a recipe share, and the splits within its development part."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from forewarn_models.fusion import Floats
from forewarn_models.statistics.estimate import Flags
from forewarn_models.training.exams import ClinicalRows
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


def split_patients(
    rows: ClinicalRows, times: NDArray[np.datetime64], sites: Names, extra: Flags, recipe: Recipe
) -> Names:
    """Each exam's part, or `TrainingError` if a part has too few events.

    `extra` rows are of the training population alone, and go to development. An exam that would tell of the test
    period or the test site gets no part: "".
    """
    split, patients = recipe.split, rows.patients
    shares = {Part.TEST: split.test, Part.CALIBRATION: split.calibration}
    shares[Part.DEVELOPMENT] = max(0, 1 - sum(shares.values()))
    parts, dealt = np.full(len(patients), Part.DEVELOPMENT.value), ~extra
    if split.by != "random" and dealt.any():
        tested, apart = (
            _last_to_arrive(patients, times, ~extra, recipe)
            if split.by == "time"
            else _at_site(patients, sites, recipe)
        )
        parts[apart], parts[tested & ~extra] = "", Part.TEST.value
        shares = {part: share / (1 - split.test) for part, share in shares.items() if part is not Part.TEST}
        dealt &= ~apart
    if not split.folds:
        parts[dealt] = deal(patients[dealt], rows.labels[dealt], shares, recipe.seed)
    check_events(patients, parts, rows.labels, recipe, [Part.DEVELOPMENT] if split.folds else list(Part))
    return parts


def _last_to_arrive(
    patients: Names, times: NDArray[np.datetime64], served: Flags, recipe: Recipe
) -> tuple[Flags, Flags]:
    """The test exams, and all of the test period."""
    if np.isnat(times).any():
        raise TrainingError(f"A split by time needs each row's time, in a column `{recipe.table.time}`.")
    order = np.argsort(times, kind="stable")
    names, first = np.unique(patients[order], return_index=True)
    arrivals = times[order][first]
    own = np.sort(arrivals[served[order][first]])
    cut = own[int(len(own) * (1 - recipe.split.test))]
    return np.isin(patients, names[arrivals >= cut]), times >= cut


def _at_site(patients: Names, sites: Names, recipe: Recipe) -> tuple[Flags, Flags]:
    """The test site's exams, and all of its patients'."""
    there = np.char.lower(sites) == str(recipe.split.test_site).lower()
    if not there.any():
        named = ", ".join(sorted(set(sites) - {""})[:20]) or "none, since no table has a column `site`"
        raise TrainingError(f"No exam is from the site {recipe.split.test_site}. The sites are {named}.")
    return there, np.isin(patients, patients[there])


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
