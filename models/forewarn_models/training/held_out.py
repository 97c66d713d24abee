"""All that follows the parts: fusion and thresholds from the calibration patients, figures from the test patients."""

from collections.abc import Mapping
from datetime import timedelta

import numpy as np

from forewarn_models.bundle import HeldOut, Manifest, PartSize
from forewarn_models.ensemble import fuse, output_names
from forewarn_models.fusion import Floats
from forewarn_models.heads import JOINT
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.calibration import calibration
from forewarn_models.statistics.estimate import MIN_EVENTS, Flags, Integers
from forewarn_models.statistics.ranking import ranking
from forewarn_models.statistics.thresholds import choose_thresholds
from forewarn_models.statistics.verdict import evidence
from forewarn_models.training.calibration import fit_fusion
from forewarn_models.training.exams import Exams
from forewarn_schemas.statuses import Part

Scores = dict[str, Floats]


def with_fusion(
    manifest: Manifest, images: Mapping[str, Floats], clinical: Floats, labels: Floats, rows: Flags
) -> Manifest:
    fits = {
        target.name: fit_fusion(
            images["gmic"][rows, i] if images else None,
            clinical[rows, i],
            labels[rows, i],
            images[JOINT][rows, i] if JOINT in images else None,
        )
        for i, target in enumerate(manifest.recipe.targets)
    }
    curves = {name: curve for name, (_, curve) in fits.items() if images and JOINT not in images}
    return manifest.model_copy(
        update={"fusion": {name: fit for name, (fit, _) in fits.items()}, "blend_curves": curves}
    )


def conclude(
    manifest: Manifest, exams: Exams, images: Mapping[str, Floats], clinical: Floats, folds: Integers | None = None
) -> tuple[Manifest, Scores]:
    """`images` and `clinical` are the served parts' outputs, for patients that they were not fitted on.

    With `folds`, every exam calibrates, and is tested under the calibration of the other folds.
    """
    everyone = np.ones(len(clinical), dtype=bool)
    fitted, tested = (exams.parts == p if folds is None else everyone for p in (Part.CALIBRATION, Part.TEST))
    manifest = with_fusion(manifest, images, clinical, exams.labels, fitted)
    scores, recipe = fuse(manifest, images, clinical), manifest.recipe
    thresholds = {}
    for target, labels in zip(recipe.targets, exams.labels.T, strict=True):
        rows = fitted & ~np.isnan(labels)
        thresholds[target.name] = choose_thresholds(
            scores[f"risk_{target.name}"][rows], labels[rows] == 1, recipe.thresholds
        )
    for fold in np.unique(folds) if folds is not None else ():
        others = fuse(
            with_fusion(manifest, images, clinical, exams.labels, np.asarray(folds != fold)), images, clinical
        )
        scores = {name: np.where(folds == fold, others[name], values) for name, values in scores.items()}

    in_settings = tested & np.isin(exams.settings, recipe.split.test_settings)
    cells = (len(set(exams.patients[in_settings & (y == value)])) for y in exams.labels.T for value in (0, 1))
    narrowed = not recipe.rescoring and min(cells) >= max(MIN_EVENTS, recipe.split.min_events)
    months = exams.times[(exams.parts != Part.TEST) & ~np.isnat(exams.times)].astype("datetime64[M]")
    found = {
        "calibrated": True,
        "thresholds": thresholds,
        "test_settings": recipe.split.test_settings if narrowed else (),
        "parts": {
            p: PartSize(patients=len(set(exams.patients[exams.rows(p)])), exams=len(exams.rows(p))) for p in Part
        },
        "fitted_period": (months.min().item(), (months.max() + np.timedelta64(1, "M")).item() - timedelta(days=1))
        if len(months)
        else None,
    }
    return _with_figures(manifest.model_copy(update=found), exams, scores, in_settings if narrowed else tested), scores


def _with_figures(manifest: Manifest, exams: Exams, scores: Scores, tested: Flags) -> Manifest:
    recipe, held_out, curves = manifest.recipe, {}, {}
    for target, labels in zip(recipe.targets, exams.labels.T, strict=True):
        rows = np.flatnonzero(tested & ~np.isnan(labels))
        sample, events, first = Sample.of(exams.patients[rows]), labels[rows] == 1, exams.is_first[rows]
        parts = {part: scores[name][rows] for part, name in output_names(recipe, target).items()}
        held_out[target.name] = HeldOut(
            exams=len(rows),
            events=int(events.sum()),
            all_exams={part: ranking(sample, values, events) for part, values in parts.items()},
            first_exams={part: ranking(sample[first], values[first], events[first]) for part, values in parts.items()},
            calibration=calibration(sample, parts["risk"], events),
            evidence=evidence(sample.patients, parts["risk"], events),
        )
        if target == recipe.main_target and recipe.curve_targets:
            groups = {"all": events | ~events, "with_event": events, "without_event": ~events}
            curves = {
                group: [float(scores[time.name][rows[members]].mean()) for time in recipe.curve_targets]
                for group, members in groups.items()
                if sample.patients_among(members) >= MIN_EVENTS
            }
    return manifest.model_copy(update={"held_out": held_out, "mean_curves": curves})
