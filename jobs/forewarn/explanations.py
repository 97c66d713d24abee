"""`forewarn explain`: what lies behind one stored score."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forewarn.archives.opening import open_archive
from forewarn.archives.studies import Fetcher, read_study
from forewarn.reports.explanation import Contribution, Explanation, explanation_page
from forewarn.reports.pages import write_text
from forewarn.sources.canonical import TableReader
from forewarn.sources.focus import Focus
from forewarn.store.ledger import Ledger
from forewarn.store.operations import choose_version, existing_ledger
from forewarn.store.registry import Roles
from forewarn.store.statuses import present
from forewarn.store.tables import REGISTRY, SCORES, STATUSES
from forewarn_models.clinical import Features, feature_matrix
from forewarn_models.ensemble import Ensemble
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.tensor import resize
from forewarn_models.serving import Reading, cores
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.statuses import Mode
from forewarn_schemas.tables import EXAMS
from forewarn_schemas.variables import feature_names

_EXTREMES = {"min": ", lowest", "max": ", highest"}
_UNITS = {"a": "years", "Cel": "\u00b0C", "mm[Hg]": "mmHg", "": "(1 is yes)", "1": "(1 is yes)", "{score}": ""}


def explain(
    settings: Settings, exam: str, out: Path | str | None = None, model_version: str | None = None
) -> Explanation:
    """Write one page on the exam's stored score: the live one, if it has both. By default it goes into the store."""
    if out is not None and Path(out).suffix.lower() != ".html":
        raise ConfigError(f"{out} must end in .html.")
    ledger = existing_ledger(settings)
    own = pl.lit(True)
    if model_version:
        own &= pl.col("model_version") == choose_version(ledger, settings, model_version)
    in_shadow = pl.col("model_version").is_in(Roles.of(ledger.scan(REGISTRY)).challengers)
    scores = (
        ledger.scan(SCORES)
        .filter(own, point_id=exam)
        .sort(~in_shadow, pl.col("mode") == Mode.LIVE.value, "scored_at")
        .collect()
    )
    if scores.is_empty():
        raise ConfigError(_why_no_score(ledger, own & (pl.col("exam_id") == exam)))
    score = scores.row(-1, named=True)
    bundle = ledger.bundle(score["model_version"])
    ensemble = Ensemble(bundle.path, bundle.manifest, cores())
    images = _images(settings, score["exam_id"], score["image_checksums"], ensemble)
    base, contributions = (
        (None, []) if score["clinical_imputed"] else _contributions(settings, ensemble, dict(score["features"]))
    )
    found = Explanation(
        **{key: score[key] for key in ("exam_id", "occurred_at", "model_version", "mode", "notice", "stale_feeds")},
        outputs=dict(score["outputs"]),
        target=bundle.manifest.recipe.main_target.name,
        base_log_odds=base,
        contributions=contributions,
        attention=[sorted(reading.attention.tolist(), reverse=True) for _, reading in images],
        images_not_shown=len(score["image_checksums"]) - len(images),
        page="",
    )
    path = Path(out) if out else ledger.explanation(exam, bundle.version)
    return replace(found, page=str(write_text(path, explanation_page(found, bundle.manifest, images))))


def _why_no_score(ledger: Ledger, own: pl.Expr) -> str:
    statuses = present(ledger.scan(STATUSES).filter(own)).sort("recorded_at").collect()
    if statuses.is_empty():
        return "The ledger has no such exam: check its id, which `forewarn export` lists."
    return f"That exam has no score to explain. It is {statuses['status'][-1]}: {statuses['reason'][-1]}."


def _images(
    settings: Settings, exam: str, checksums: list[str], ensemble: Ensemble
) -> list[tuple[NDArray[np.uint16], Reading]]:
    """Only files that are, byte for byte, the ones that were scored."""
    recipe = ensemble.manifest.recipe
    if recipe.gmic is None:
        return []
    rows = TableReader(EXAMS, settings).whole(
        Focus(pl.Series([exam]), "exam_id"), lambda rows: rows.filter(exam_id=exam)
    )
    study = read_study(
        Fetcher(open_archive(settings))(rows["image"].drop_nulls().to_list()),
        lambda _, content: preprocess(content, recipe.preprocessing),
    )
    tensors = [tensor for checksum, tensor in study.usable.items() if checksum in checksums]
    return [(resize(ensemble.as_seen(tensor), recipe.gmic.size), ensemble.read(tensor, "gmic")) for tensor in tensors]


def _contributions(settings: Settings, ensemble: Ensemble, features: Features) -> tuple[float, list[Contribution]]:
    manifest = ensemble.manifest
    matrix = feature_matrix([features], manifest.features)
    *values, base = ensemble.clinical.contributions(matrix, manifest.recipe.main_target.name)[0].tolist()
    described = {
        feature: (
            variable.title + _EXTREMES.get(feature.removeprefix(f"{name}_"), ""),
            _UNITS.get(variable.unit, variable.unit),
        )
        for name, variable in settings.dictionary.items()
        for feature in feature_names(name, variable)
    }
    found = []
    for feature, value in zip(manifest.features, values, strict=True):
        title, unit = described.get(feature, (feature, ""))
        found.append(Contribution(feature, title, features.get(feature), unit, value))
    return base, sorted(found, key=lambda contribution: -abs(contribution.log_odds))
