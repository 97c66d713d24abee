"""`forewarn predict --table`: risks for a flat table's rows, with no Spark."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.archives.folder import Folder
from forewarn.archives.studies import Fetcher, Study, read_study
from forewarn.progress import Progress, silent
from forewarn.sources.columns import RecipeTable
from forewarn.tabular import check_destination, write_table
from forewarn_models.bundle import open_bundle
from forewarn_models.clinical import nothing_measured
from forewarn_models.ensemble import Ensemble, ImageOutputs
from forewarn_models.golden import check_golden
from forewarn_models.radiograph.isolation import Decoders
from forewarn_models.serving import cores
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError, ConfigError
from forewarn_schemas.places import Place

_BASES = ("nothing measured", "variables", "image", "image and variables")


def _studies(
    ensemble: Ensemble, root: Place, images: Sequence[list[str]], progress: Progress
) -> list[Study[ImageOutputs]]:
    def outputs(checksum: str, content: bytes) -> ImageOutputs:
        return ensemble.outputs(preprocess(content, ensemble.manifest.recipe.preprocessing))

    studies = []
    with Decoders() as preprocess:
        for references in images:
            studies.append(read_study(Fetcher(Folder(root))(references), outputs) if references else Study({}, []))
            progress("Scoring", len(studies), len(images))
    return studies


def predict_table(
    table: Path | str,
    model: Path | str,
    out: Path | str | None = None,
    *,
    settings: Settings | None = None,
    progress: Progress = silent,
) -> pl.DataFrame:
    """The table's rows in their order, with a `risk_<target>` per target, what they rest on, and why any has none."""
    if out is not None:
        check_destination(Path(out))
        if Path(out).resolve() == Path(table).resolve():
            raise ConfigError("--out would overwrite the table: choose another.")
    bundle = open_bundle(model)
    manifest, recipe = bundle.manifest, bundle.manifest.recipe
    source = RecipeTable(table, recipe, manifest.features, settings or Settings())
    features, images, count = source.features(), source.images() if recipe.networks else None, len(source.flat)
    if not features and images is None:
        raise BrokenTableError(
            f"{source.flat.name} has none of the model's columns: {', '.join(manifest.features[:8])} and so on."
        )
    ensemble = Ensemble(bundle.path, manifest, cores())
    check_golden(bundle.path, ensemble)
    studies = [Study({}, [])] * count if images is None else _studies(ensemble, source.root, images.to_list(), progress)
    columns = [features[name].to_numpy() if name in features else np.full(count, np.nan) for name in manifest.features]
    values = np.stack(columns, axis=1)
    scores = ensemble.scores(ensemble.exam_means([list(study.usable.values()) for study in studies]), values)

    found = pl.DataFrame(scores).fill_nan(None).select("^risk_.*$", "^curve_.*$")
    basis = 2 * np.array([bool(study.usable) for study in studies], dtype=int) + ~nothing_measured(
        values, manifest.features
    )
    reason = pl.Series([study.reason for study in studies], dtype=pl.String)
    found = found.with_columns(risk_basis=pl.Series(np.array(_BASES)[basis]), refusal=reason)
    found = found.with_columns(pl.when(pl.col("refusal").is_null()).then(pl.exclude("refusal")).name.keep())
    found = found.rename({"risk_basis": "basis"}).with_columns(model_version=pl.lit(bundle.version))
    found = found.with_columns(notice=pl.lit(manifest.notice)) if manifest.notice else found
    rows = source.flat.as_saved()
    rows = rows.rename({name: f"{name}_before" for name in rows.columns if name in found.columns}).hstack(found)
    if out is not None:
        write_table(rows, Path(out))
    return rows
