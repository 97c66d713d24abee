"""Subgroups and periods. A group that is too small is merged with others, never blanked: a blank can be worked out."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from forewarn.audits.cases import Cases
from forewarn.audits.figures import Group
from forewarn_models.statistics.estimate import Flags

_MOST_GROUPS = 20
_MOST_PERIODS = 14
_NOT_RECORDED = "not recorded"


def age_band(age: pl.Expr, starts: Sequence[int]) -> pl.Expr:
    band: pl.Expr = pl.when(age.is_not_null()).then(pl.lit("any age"))
    for start, end in zip((None, *sorted(starts)), (*sorted(starts), None), strict=True) if starts else ():
        name = f"0 to {end - 1}" if start is None and end else f"{start} to {end - 1}" if end else f"{start} and over"
        band = pl.when(age >= (start or 0)).then(pl.lit(name)).otherwise(band)
    return band


def _smallest_cell(cases: Cases, members: Flags) -> int:
    return min(cases.sample.patients_among(members & side) for side in (cases.events, ~cases.events))


def subgroups(cases: Cases, names: pl.Series, min_cell: int) -> dict[str, Group]:
    """Every group shown has `min_cell` patients with an event and as many without, and together they are everyone."""
    names = names.cast(pl.String).fill_null(_NOT_RECORDED)
    patient, event = pl.col("patient"), pl.col("event")
    sizes = (
        pl.DataFrame({"name": names, "patient": cases.sample.patients, "event": cases.events})
        .group_by("name")
        .agg(
            cell=pl.min_horizontal(patient.filter(event).n_unique(), patient.filter(~event).n_unique()),
            size=patient.n_unique(),
        )
        .sort("cell", "name", descending=[True, False])
    )
    shown = sizes.filter(pl.col("cell") >= min_cell)["name"].to_list()[:_MOST_GROUPS]
    while shown and (rest := ~names.is_in(shown).to_numpy()).any() and _smallest_cell(cases, rest) < min_cell:
        shown.pop()
    groups = {name: cases[(names == name).to_numpy()].summary() for name in sorted(shown)}
    if shown and rest.any():
        pooled = sizes.filter(~pl.col("name").is_in(shown))
        named = sorted(pooled.filter(pl.col("size") >= min_cell)["name"].head(5))
        groups["pooled: " + ", ".join(named + ["others"] * (len(named) < len(pooled)))] = cases[rest].summary()
    return groups


def over_time(cases: Cases, min_cell: int) -> dict[str, Group]:
    """By week, month, quarter or year, as the span allows. A small period is joined to the next."""
    if "day" not in cases.rows or not cases.estimable:
        return {}
    choices = [cases.rows["day"].dt.truncate(every) for every in ("1w", "1mo", "1q", "1y")]
    starts = next((choice for choice in choices if choice.n_unique() <= _MOST_PERIODS), choices[-1]).to_numpy()
    firsts = [starts.min()]
    for start in np.unique(starts)[1:]:
        before, after = (starts >= firsts[-1]) & (starts < start), starts >= start
        if min(_smallest_cell(cases, before), _smallest_cell(cases, after)) >= min_cell:
            firsts.append(start)
    period = np.searchsorted(np.array(firsts), starts, "right") - 1
    return {
        str(first): cases[period == i].summary(every_score=True) for i, first in enumerate(firsts) if len(firsts) > 1
    }
