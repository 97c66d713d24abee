"""The signals of a model's exams, from rows shaped as the ledger's `references` are."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from forewarn.monitoring.figures import Group
from forewarn.monitoring.monitor import MIN_REFERENCE, Signal, window_start
from forewarn.monitoring.units import known_conversions
from forewarn.reports.words import title
from forewarn.store.statuses import is_status
from forewarn_models.bundle import Manifest
from forewarn_models.ensemble import output_names
from forewarn_models.radiograph.likeness import FIGURES
from forewarn_schemas.statuses import Status
from forewarn_schemas.variables import Kind, Variable, feature_names

_HEADERS = {"device": "Device", "view": "View", "bit_depth": "Bit depth", "encoding": "Transfer syntax"}
_COMPONENTS, _FITTED_ROWS = 8, 2000
_VITAL_WEIGHT = 12  # a vital sign moves scores most
_PRESENCE_WEIGHT = 0.25  # a lost feed is too plain to need more
_SET_ASIDE_REACH = timedelta(hours=36)
Columns = list[tuple[Signal, pl.Expr | None]]  # None for a column that is added another way


def _columns(manifest: Manifest, dictionary: Mapping[str, Variable]) -> Columns:
    recipe, described, columns = manifest.recipe, pl.col("features").is_not_null(), Columns()
    for name in (name for name in manifest.units if name in dictionary):
        variable = dictionary[name]
        value = pl.col("features").map.get(feature_names(name, variable)[-1])
        # An impossible value never became a feature, and is the best evidence of a change of unit.
        value = pl.when(described).then(pl.coalesce(value, f"set aside {name}"))
        weight = _VITAL_WEIGHT if variable.kind is Kind.VITAL else 1
        conversions = None if variable.is_binary else known_conversions(variable)
        columns += [
            (Signal(f"value {name}", name, Group.VARIABLES, variable.title, weight, conversions=conversions), value),
            (
                Signal(f"has {name}", name, Group.VARIABLES, variable.title, _PRESENCE_WEIGHT, is_presence=True),
                pl.when(described).then(value.is_not_null()),
            ),
        ]
    for part, name in output_names(recipe, recipe.main_target).items():
        columns.append((Signal(part, name, Group.SCORES, title(part)), pl.col("outputs").map.get(name)))
    if recipe.networks:
        for place, name in list(enumerate(FIGURES))[1:]:
            figure = pl.col("pixels").list.get(place).cast(pl.Float64)
            columns.append((Signal(name, f"image_{name}", Group.IMAGES, f"Image {title(name)}"), figure))
        for number in range(1, _COMPONENTS + 1):
            columns.append(
                (
                    Signal(
                        f"pooled {number}", "image_features", Group.IMAGES, f"Network features, component {number}", 0.5
                    ),
                    None,
                )
            )
        for name, text in _HEADERS.items():
            stated = pl.when(pl.col("headers").is_not_null()).then(
                pl.col("headers").map.get(name).fill_null("not stated")
            )
            columns.append((Signal(name, name, Group.HEADERS, text, is_device=name == "device"), stated))

    def reason(status: Status) -> pl.Expr:
        return pl.when(is_status(status)).then("reason").otherwise(pl.lit("none"))

    delay = ((pl.col("as_of") - pl.col("occurred_at")) / timedelta(hours=1)).ceil()
    return [
        *columns,
        (Signal("exclusions", "exclusions", Group.FLOW, "Exclusions"), reason(Status.EXCLUDED)),
        (
            Signal("quarantine", "quarantine", Group.FLOW, "Quarantine"),
            pl.when(~is_status(Status.EXCLUDED)).then(reason(Status.QUARANTINED)),
        ),
        (
            Signal("wait", "wait", Group.FLOW, "Hours until an exam can be scored"),
            pl.when(is_status(Status.SCORED)).then(delay),
        ),
        (Signal("event", "event_rate", Group.OUTCOMES, "Event rate"), pl.col("event")),
    ]


def _with_set_aside(rows: pl.DataFrame, set_aside: pl.DataFrame) -> pl.DataFrame:
    for (name,), values in set_aside.partition_by("variable", as_dict=True).items():
        values = values.select("patient_id", "occurred_at", pl.col("value").alias(f"set aside {name}")).sort(
            "occurred_at"
        )
        timed = rows.select("row", "patient_id", "occurred_at").drop_nulls().sort("occurred_at")
        found = timed.join_asof(
            values, on="occurred_at", by="patient_id", tolerance=_SET_ASIDE_REACH, check_sortedness=False
        )
        rows = rows.join(found.drop("patient_id", "occurred_at"), on="row", how="left", maintain_order="left")
    return rows


def _with_components(reference: pl.DataFrame, current: pl.DataFrame, least: int) -> list[pl.DataFrame]:
    """Principal components of the reference and the window together. Fitted on one alone, they would favour it."""
    frames = [frame.drop_nulls("pooled") for frame in (reference, current)]
    if len(frames[0]) < MIN_REFERENCE or frames[1].is_empty():
        return [reference, current]
    before, now = (frame["pooled"].list.to_array(len(frame["pooled"][0])).to_numpy() for frame in frames)
    both = np.concatenate([before, now[window_start(frames[1]["days_ago"].to_numpy(), least) :]])
    centre = both.mean(axis=0)
    axes = np.linalg.svd(both[:: len(both) // _FITTED_ROWS + 1] - centre, full_matrices=False)[2][:_COMPONENTS]
    names = [f"pooled {number + 1}" for number in range(len(axes))]
    return [
        whole.join(
            pl.DataFrame(((vectors - centre) @ axes.T).astype(np.float64), names, orient="row").with_columns(
                some["row"]
            ),
            on="row",
            how="left",
            maintain_order="left",
        )
        for whole, some, vectors in zip((reference, current), frames, (before, now), strict=True)
    ]


def with_clock(frame: pl.DataFrame, as_of: datetime) -> pl.DataFrame:
    ago = ((as_of - pl.col("at")) / timedelta(days=1)).floor().cast(pl.Int32)
    return frame.sort("at", maintain_order=True).with_columns(days_ago=ago)


def with_patient_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(patient=pl.col("patient_id").fill_null("").rank("dense").cast(pl.Int64))


def signal_frames(
    reference: pl.DataFrame,
    current: pl.DataFrame,
    as_of: datetime,
    manifest: Manifest,
    dictionary: Mapping[str, Variable],
    set_aside: pl.DataFrame,
    least: int,
) -> tuple[list[Signal], pl.DataFrame, pl.DataFrame]:
    """The signals, and a frame for each side with `patient_id`, and the `row` of the exam that each came from."""
    columns, frames = _columns(manifest, dictionary), []
    for rows in (reference, current):
        rows = _with_set_aside(rows.with_row_index("row"), set_aside)
        absent = (
            pl.lit(None, pl.Float64).alias(name) for unit in manifest.units if (name := f"set aside {unit}") not in rows
        )
        chosen = (column.alias(signal.name) for signal, column in columns if column is not None)
        frames.append(
            with_clock(rows.with_columns(absent).select("row", "patient_id", "pooled", *chosen, at="as_of"), as_of)
        )
    before, now = (frame.drop("pooled") for frame in _with_components(frames[0], frames[1], least))
    return [signal for signal, _ in columns], before, now
