"""Thresholds from the calibration patients, and figures from the test patients."""

from collections.abc import Mapping

import numpy as np

from forewarn_models.bundle import HeldOut, Manifest
from forewarn_models.ensemble import output_names
from forewarn_models.fusion import Floats
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.calibration import calibration
from forewarn_models.statistics.estimate import MIN_EVENTS, Integers
from forewarn_models.statistics.ranking import ranking
from forewarn_models.statistics.thresholds import choose_thresholds
from forewarn_models.statistics.verdict import evidence
from forewarn_models.training.exams import Exams
from forewarn_schemas.statuses import Part


def with_held_out_figures(manifest: Manifest, exams: Exams, scores: Mapping[int, Mapping[str, float]]) -> Manifest:
    """`scores` holds, by row, what live scoring would give."""

    def output(name: str, rows: Integers) -> Floats:
        return np.array([scores[row][name] for row in rows])

    recipe, thresholds, held_out, curves = manifest.recipe, {}, {}, {}
    for target, labels in zip(recipe.targets, exams.labels.T, strict=True):
        names = output_names(recipe, target)
        fitted, rows = (np.flatnonzero((exams.parts == p) & ~np.isnan(labels)) for p in (Part.CALIBRATION, Part.TEST))
        thresholds[target.name] = choose_thresholds(
            output(names["risk"], fitted), labels[fitted] == 1, recipe.thresholds
        )

        sample, events, first = Sample.of(exams.patients[rows]), labels[rows] == 1, exams.is_first[rows]
        parts = {part: output(name, rows) for part, name in names.items()}
        held_out[target.name] = HeldOut(
            exams=len(rows),
            events=int(events.sum()),
            all_exams={part: ranking(sample, values, events) for part, values in parts.items()},
            first_exams={part: ranking(sample[first], values[first], events[first]) for part, values in parts.items()},
            calibration=calibration(sample, parts["risk"], events),
            evidence=evidence(sample.patients, parts["risk"], events),
        )
        if target == recipe.main_target and recipe.drc:
            groups = {"all": events | ~events, "with_event": events, "without_event": ~events}
            curves = {
                group: [float(output(time.name, rows[members]).mean()) for time in recipe.curve_targets]
                for group, members in groups.items()
                if sample.patients_among(members) >= MIN_EVENTS
            }
    return manifest.model_copy(update={"thresholds": thresholds, "held_out": held_out, "mean_curves": curves})
