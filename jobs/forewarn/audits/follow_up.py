"""Scores joined to what the warehouse knows of their patients: outcomes and subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from forewarn.audits.groups import age_band
from forewarn.audits.scores import CountedAs, TrackScores
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import with_age
from forewarn.sources.canonical import SUBGROUP, set_aside_counts, table_readers
from forewarn.sources.exams import latest_rows
from forewarn.sources.files import plain_name
from forewarn.sources.focus import Focus
from forewarn.sources.history import History, read_history
from forewarn.sources.people import Register
from forewarn.spark import workspace
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.recipe import Recipe

_LABELLING_MEMORY = "1g"


@dataclass(frozen=True)
class FollowUp:
    """Each track's rows gain `label_`, `cause_` and `hours_` per target, and a column per subgroup."""

    tracks: list[TrackScores]
    events_complete_through: datetime | None
    set_aside: dict[str, dict[str, int]]


def follow_up(tracks: Sequence[TrackScores], recipe: Recipe, settings: Settings, as_of: datetime) -> FollowUp:
    readers = table_readers(settings)
    register, columns = Register(readers["patients"]), pl.col(f"^{SUBGROUP}.*$")
    exams = pl.DataFrame(schema={"exam_id": pl.String, "patient_id": pl.String})
    if recipe.points != "labs":
        scored = pl.concat(track.rows["exam_id"] for track in tracks)
        exams = latest_rows(readers["exams"], register, scored, as_of).select("exam_id", "patient_id", columns)
    people = register.people(pl.concat([exams["patient_id"], *(track.rows["patient_id"] for track in tracks)]), as_of)
    history = read_history(readers, settings.source, as_of, people, Focus(people.ids))
    tracks = [_under_present_ids(track, exams, history) for track in tracks]
    # Where tables share a column, the one nearest to the exam wins.
    described = {
        "exam_id": exams,
        "encounter_id": history.tables["encounters"].sort("available_at", descending=True, maintain_order=True),
        "patient_id": history.tables["patients"],
    }
    wanted = [plain_name(name) for name in settings.audit.subgroups]
    known = {name.removeprefix(SUBGROUP) for table in described.values() for name in table.select(columns).columns}
    if absent := [name for name in wanted if name not in {*known, "sex", "setting", "device"}]:
        raise ConfigError(f"audit.subgroups: patients, encounters and exams have no column {absent[0]}.")
    names = [name for name in dict.fromkeys(("site", "device", *wanted)) if name in known]

    targets, followed = (*recipe.targets, *recipe.curve_targets[-1:]), []
    with workspace(settings.spark, history.rows, _LABELLING_MEMORY) as space:
        cohort = Cohort(space, history, settings, recipe.population)
        for track in tracks:
            outcomes = cohort.outcomes(track.rows, targets).select(
                pl.col(f"outcome_{target.name}").struct[field].cast(dtype).alias(f"{field}_{target.name}")
                for target in targets
                for field, dtype in (("label", pl.Categorical), ("cause", pl.Categorical), ("hours", pl.Float64))
            )
            groups = _subgroups(track.rows, described, names, settings)
            rows = track.rows.hstack(outcomes.collect(engine="streaming")).hstack(groups)
            followed.append(replace(track, rows=rows.drop("stay_id", "encounter_id")))
    return FollowUp(followed, history.events_complete_through, set_aside_counts(readers))


def _under_present_ids(track: TrackScores, exams: pl.DataFrame, history: History) -> TrackScores:
    """A score follows its exam to the patient who has it now, and to the record that theirs was merged into."""
    person, owners = history.people.person, exams.select("exam_id", owner="patient_id").unique("exam_id", keep="first")
    rows = track.rows.join(owners, on="exam_id", how="left", maintain_order="left").with_row_index()
    rows = rows.with_columns(was="patient_id", patient_id=person(pl.coalesce("owner", "patient_id")))
    if len(moved := rows.filter(pl.col("patient_id") != person(pl.col("was")))):
        visits = history.tables["encounters"].sort("available_at").unique(["patient_id", "encounter_id"], keep="last")
        at, visits = pl.col("occurred_at"), visits.select("patient_id", "started_at", "ended_at", visit="encounter_id")
        spans = (pl.col("started_at") <= at) & (pl.col("ended_at") >= at).fill_null(True)
        stays = moved.join(visits, on="patient_id").filter(spans).sort("started_at").unique("index", keep="last")
        rows = rows.update(stays.select("index", stay_id="visit", stay_started_at="started_at"), on="index")
    fitted = track.fitted.to_frame().select(person(pl.first())).to_series()
    counted_as = pl.when(pl.col("patient_id").is_in(fitted.implode())).then(pl.lit(CountedAs.FITTED.value))
    rows = rows.with_columns(counted_as=counted_as.otherwise(pl.col("counted_as").cast(pl.String)).cast(pl.Categorical))
    return replace(track, rows=rows.drop("index", "owner", "was"))


def _subgroups(
    rows: pl.DataFrame, described: dict[str, pl.DataFrame], names: list[str], settings: Settings
) -> pl.DataFrame:
    def looked_up(key: str, column: str) -> pl.Series:
        table = described[key].select(key, column).unique(key, keep="first")
        return rows.select(key).join(table, on=key, how="left", maintain_order="left")[column]

    ages = with_age(rows.select("patient_id", "occurred_at"), described["patient_id"], settings.timezone)
    groups = {
        "sex": looked_up("patient_id", "sex"),
        "age": ages.select(age_band(pl.col("age"), settings.audit.age_bands)).to_series(),
        "setting": rows["setting"],
        "device": rows["device"].cast(pl.String),
    }
    for name in names:
        stated = [looked_up(key, SUBGROUP + name) for key, table in described.items() if SUBGROUP + name in table]
        groups[name] = pl.select(pl.coalesce(*stated, groups.get(name))).to_series()
    recorded = {SUBGROUP + name: cells for name, cells in groups.items() if name == "setting" or cells.count()}
    return pl.DataFrame(recorded).cast(pl.Categorical)
