"""A reader study: choosing its cases, and reading the readers' scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from forewarn.audits.section import Rivals, has_label, is_audited
from forewarn.sources.flat import FlatTable
from forewarn.sources.zones import has_zones, opacity_scores
from forewarn_models.statistics.estimate import MIN_EVENTS
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError, ConfigError
from forewarn_schemas.population import Target
from forewarn_schemas.statuses import Label

MAX_READERS = 50


def choose_cases(rows: pl.DataFrame, target: Target, size: int, seed: int) -> pl.DataFrame:
    """The paper's sampling: one exam per patient, half from patients with an event. The order gives nothing away."""
    audited, rng = rows.filter(is_audited(target)), np.random.default_rng(seed)
    shuffled = audited[rng.permutation(len(audited))]
    events = shuffled.filter(has_label(target, Label.POSITIVE))
    others = shuffled.join(events, on="patient_id", how="anti", maintain_order="left")
    strata = [stratum.filter(pl.col("patient_id").is_first_distinct()) for stratum in (events, others)]
    most = 2 * min(map(len, strata))
    if not 2 * MIN_EVENTS <= size <= most:
        raise ConfigError(
            f"There are {len(strata[0])} audited patients with an event and {len(strata[1])} without. "
            f"A study takes half from each, so its size must be at least {2 * MIN_EVENTS} and at most {most}."
        )
    chosen = pl.concat([strata[0].head(size // 2), strata[1].head(size - size // 2)])[rng.permutation(size)]
    return chosen.select("exam_id", reader=pl.lit(None, pl.String), score=pl.lit(None, pl.Float64))


def read_readers(path: Path | str, targets: Sequence[Target], settings: Settings) -> Rivals:
    """From `exam_id`, `reader`, `score` and perhaps `target`; or from `exam_id` and a column per reader; or zones."""
    table = FlatTable(path, ["exam_id"], settings)
    exams, names = table.identifiers("exam_id"), [target.name for target in targets]
    if has_zones(table.columns):
        agreed = opacity_scores(table.as_read(), table.name)
        return {"the readers' six-zone score": agreed.select(point_id="exam_id", **dict.fromkeys(names, "zones"))}
    for_target = (
        table.text("target").str.strip_chars_end(" hH")
        if "target" in table.columns
        else pl.Series([None] * len(table), dtype=pl.String)
    )
    table.refuse("target", ~for_target.is_in(names), f"is not one of {', '.join(names)}")
    if {"reader", "score"} <= set(table.columns):
        columns = [(table.identifiers("reader"), table.numbers("score"))]
    else:
        readers = [name for name in table.columns if name not in ("exam_id", "target")]
        columns = [(pl.Series([name] * len(table), dtype=pl.String), table.numbers(name)) for name in readers]
    frames = [
        pl.DataFrame({"point_id": exams, "target": for_target, "reader": who, "score": score}) for who, score in columns
    ]
    if not frames or (scores := pl.concat(frames).drop_nulls("score")).is_empty():
        raise BrokenTableError(f"{table.name} holds no scores: give it `reader` and `score`, or a column per reader.")
    if scores["reader"].n_unique() > MAX_READERS:
        raise BrokenTableError(f"{table.name} names over {MAX_READERS} readers.")
    # A score with no target is the reader's for every target.
    scores = scores.join(pl.DataFrame({"for": names}), how="cross").filter(
        pl.coalesce("target", "for") == pl.col("for")
    )
    scores = scores.drop("target").unique()
    if scores.select("point_id", "reader", "for").is_duplicated().any():
        raise BrokenTableError(f"{table.name} has two different scores from one reader for one exam and target.")

    def by_target(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.pivot("for", index="point_id", values="score")

    rivals = {
        f"reader {name}": by_target(rows)
        for (name,), rows in sorted(scores.partition_by("reader", as_dict=True).items())
    }
    if len(rivals) > 1:
        means = scores.sort("reader").group_by("point_id", "for").agg(pl.mean("score"), pl.len())
        rivals["the readers' mean"] = by_target(means.filter(pl.col("len") == len(rivals)))
    return rivals
