"""Training material from a flat table with a row per exam."""

from pathlib import Path

import polars as pl

from forewarn.archives.folder import Folder
from forewarn.progress import Progress
from forewarn.sources.cells import canonical_word
from forewarn.sources.columns import RecipeTable
from forewarn.sources.folder import SYNTHETIC_MARKER
from forewarn.sources.times import UTC_TIME
from forewarn.sources.zones import SEVERE_FROM
from forewarn.tabular import as_map
from forewarn.training.material import Material, clinical_rows, prepare, with_lesson
from forewarn_models.bundle import SYNTHETIC_NOTICE, sha256
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.parts import SEVERITY
from forewarn_schemas.recipe import Recipe
from forewarn_schemas.statuses import Part
from forewarn_schemas.tables import ENCOUNTERS
from forewarn_schemas.variables import all_features, feature_names

_SETTING = next(column for column in ENCOUNTERS.columns if column.name == "setting")


def from_table(settings: Settings, recipe: Recipe, path: Path, work: Path, progress: Progress) -> Material:
    variables, spec = {} if recipe.table.variables else recipe.used_variables(settings.dictionary), recipe.table
    table = RecipeTable(path, recipe, all_features(variables), settings)
    flat, features, images, notes = table.flat, table.features(), table.images(), []
    labels = {target.name: table.label(target.name) for target in (*recipe.targets, *recipe.curve_targets)}
    if absent := [target.name for target in recipe.targets if labels[target.name] is None]:
        raise BrokenTableError(
            f"{flat.name} has no column label_{absent[0]}: add it, or name yours under [table.labels]."
        )
    if recipe.gmic and images is None:
        recipe = recipe.without_images()
        notes.append(f"It has no column `{spec.image}`, so no network was trained.")
    elif any(column is None for column in labels.values()):
        recipe = recipe.model_copy(update={"drc": None, "forest": None})
        notes.append("It has no `label_curve_<hours>` columns, so no risk curve was trained.")
    if not features and not recipe.gmic:
        raise BrokenTableError(f"{flat.name} has no column named after a variable: list yours under [table.variables].")
    features = features or {"age": pl.Series([None] * len(flat), dtype=pl.Float64)}
    for key in ("patient", "time", "setting"):
        if getattr(spec, key) != type(spec).model_fields[key].default and not table.has(getattr(spec, key)):
            raise BrokenTableError(f"{flat.name} has no column {getattr(spec, key)}, which the recipe names.")

    numbers = pl.int_range(len(flat), eager=True).cast(pl.String)
    if not table.has(spec.patient):
        if others := flat.patient_columns():
            raise BrokenTableError(
                f"{flat.name} has no column {spec.patient}, and a patient must stay in one part: "
                f'set `patient = "{others[0]}"` under [table] in the recipe.'
            )
        notes.append(f"It has no column `{spec.patient}`, so each row was taken as its own patient.")
    rows = pl.DataFrame(
        {f"label_{name}": column for name, column in labels.items() if column is not None}
    ).with_columns(
        point_id=numbers,
        patient_id=flat.identifiers(spec.patient) if table.has(spec.patient) else numbers,
        occurred_at=flat.wall_times(spec.time).cast(UTC_TIME) if table.has(spec.time) else pl.lit(None, UTC_TIME),
        setting=flat.text(spec.setting) if table.has(spec.setting) else pl.lit(None, pl.String),
        features=pl.DataFrame(features).select(as_map({name: pl.col(name) for name in features})).to_series(),
        images=images,
        site=flat.text(spec.site) if table.has(spec.site) else pl.lit(None, pl.String),
    )
    rows, learnt = with_lesson(
        rows, recipe, lambda: flat.numbers(SEVERITY) >= SEVERE_FROM if table.has(SEVERITY) else None
    )
    rows = rows.sort("occurred_at", maintain_order=True).with_columns(
        setting=canonical_word(_SETTING, {}), is_first=pl.col("patient_id").is_first_distinct()
    )
    rows, unused, scope = prepare(rows, recipe, Folder(table.root), work, settings.spark, progress)
    used = {name: v.unit for name, v in variables.items() if set(feature_names(name, v)) & set(features)}
    return Material(
        recipe=recipe,
        features=list(features),
        units=used,
        rows=rows,
        unused=unused,
        clinical=clinical_rows(rows.filter(part=Part.DEVELOPMENT.value), recipe, list(features)),
        scope=scope,
        provenance={"Source": " ".join([f"The table {path.name} (SHA-256 {sha256(path)[:16]}).", *notes])} | learnt,
        notice=SYNTHETIC_NOTICE if path.with_name(SYNTHETIC_MARKER).exists() else None,
        set_aside={flat.name: table.set_aside} if table.set_aside else {},
    )
