"""Bundles with chosen test figures, for audits of scores that no network made."""

import shutil

import numpy as np

from forewarn_models.bundle import SEAL, open_bundle, seal_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.golden import write_golden
from forewarn_models.statistics.verdict import evidence
from repeat_exams import repeat_exams


def resealed(model, target, golden=False, **changes):
    """A copy of `model` whose reference is a test set of `repeat_exams`."""
    manifest = open_bundle(shutil.copytree(model, target)).manifest
    exams = repeat_exams(np.random.default_rng(1), 20_000)
    reference = manifest.held_out["96"].model_copy(
        update={"evidence": evidence(exams.patients, exams.risks, exams.events)}
    )
    changes |= {
        "held_out": manifest.held_out | {"96": reference},
        "test_settings": (),
        "thresholds": {t: {"youden": 0.2} for t in manifest.held_out},
    }
    (target / SEAL).unlink()
    manifest = manifest.model_copy(update=changes)
    if golden:
        write_golden(target, Ensemble(target, manifest, 1))
    seal_bundle(target, manifest)
    return target
