"""Who is who: patients' details, their record numbers, and the records that were merged."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import polars as pl

from forewarn.sources.canonical import GOOD, SUBGROUP, TableReader
from forewarn.sources.focus import Focus
from forewarn.sources.times import UTC_TIME


@dataclass(frozen=True)
class People:
    details: pl.DataFrame  # a row per patient id
    ids: pl.Series  # those asked for, and those that were merged with them
    merged: pl.DataFrame  # each id of a merged person, with the `person` (the id that survives) and `since` when

    def person(self, ids: pl.Expr) -> pl.Expr:
        return ids.replace(self.merged["patient_id"], self.merged["person"])

    def shared(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each of a person's ids gets the others' rows too, known from the time of the merge."""
        if self.merged.is_empty():
            return rows
        others = self.merged.select("person", other="patient_id", other_since="since")
        copies = rows.join(self.merged, on="patient_id").join(others, on="person")
        copies = copies.filter(pl.col("other") != pl.col("patient_id")).with_columns(patient_id="other")
        if "known_at" in rows:
            copies = copies.with_columns(known_at=pl.max_horizontal("known_at", "since", "other_since"))
        return pl.concat([rows, copies.select(rows.columns)])

    def with_owners(self, exams: pl.DataFrame) -> pl.DataFrame:
        """Add `owners`, the ids that an image of each exam may bear."""
        own = pl.concat([exams.select("patient_id"), self.merged.select("patient_id")]).unique()
        numbers = self.details.select("patient_id", owners="mrn").drop_nulls()
        names = self.shared(pl.concat([own.with_columns(owners="patient_id"), numbers]))
        return exams.join(
            names.group_by("patient_id").agg("owners"), on="patient_id", how="left", maintain_order="left"
        )


class Register:
    """The patients table. A file is read once, and a database is asked for just the rows that are needed."""

    def __init__(self, reader: TableReader) -> None:
        self._reader = reader

    @cached_property
    def _whole(self) -> pl.DataFrame:
        return self._reader.whole()

    def _rows(self, key: str, ids: pl.Series) -> pl.DataFrame:
        rows = self._reader.whole(Focus(ids, key)) if self._reader.narrows else self._whole
        return rows.filter(GOOD, pl.col(key).is_in(ids.implode()))

    def patient_ids(self, stated: pl.Series) -> pl.Series:
        """For the ids that images bear. A record number goes first, since another patient's id may look the same."""
        rows = self._rows("mrn", stated.drop_nulls().unique())
        rows = rows.select("mrn", patient_id=pl.coalesce("merged_into", "patient_id")).unique()
        known = rows.filter(pl.col("mrn").is_unique())
        return stated.replace(known["mrn"], known["patient_id"])

    def people(self, patients: pl.Series, as_of: datetime) -> People:
        """With every record that a merge known at `as_of` joins to theirs."""
        found, asked, ask = list[pl.DataFrame](), patients.clear(), patients.drop_nulls().unique()
        while len(ask) or not found:
            found += [self._rows("patient_id", ask), self._rows("merged_into", ask)]
            asked = pl.concat([asked, ask])
            linked = pl.concat(rows[name] for rows in found[-2:] for name in ("patient_id", "merged_into")).drop_nulls()
            ask = linked.filter(~linked.is_in(asked.implode())).unique()
        rows = pl.concat(found, how="diagonal")
        links = rows.filter(
            pl.col("merged_into") != pl.col("patient_id"), (pl.col("merged_at") <= as_of).fill_null(True)
        )
        return People(_one_row_per_patient(rows), asked, _merged(links))


def _one_row_per_patient(rows: pl.DataFrame) -> pl.DataFrame:
    """Where a patient's rows disagree, the value is missing."""
    details = [name for name in rows.columns if name in ("birth_date", "sex", "mrn") or name.startswith(SUBGROUP)]
    stated = {name: pl.col(name).drop_nulls() for name in details}
    return rows.group_by("patient_id").agg(
        pl.when(values.n_unique() == 1).then(values.first()).alias(name) for name, values in stated.items()
    )


def _merged(links: pl.DataFrame) -> pl.DataFrame:
    into = {
        old: (new, at) for old, new, at in links.select("patient_id", "merged_into", "merged_at").sort(pl.all()).rows()
    }
    rows = []
    for start in {*into, *(new for new, _ in into.values())}:
        path, times = [start], list[datetime]()
        while path[-1] in into and into[path[-1]][0] not in path:
            new, at = into[path[-1]]
            path, times = [*path, new], [*times, *filter(None, [at])]
        # Records that were merged into one another in a ring have no survivor, so the least id stands in.
        ring = path[path.index(into[path[-1]][0]) :] if path[-1] in into else path[-1:]
        rows.append((start, min(ring), max(times, default=None)))
    return pl.DataFrame(rows, {"patient_id": pl.String, "person": pl.String, "since": UTC_TIME}, orient="row")
