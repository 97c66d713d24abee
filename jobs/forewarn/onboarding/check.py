"""`forewarn check`: whether each connection works, and how well the source maps onto the dictionary."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

import polars as pl

from forewarn.archives.opening import open_archive
from forewarn.archives.studies import Fetcher, read_study
from forewarn.clock import Moment, instant
from forewarn.files import replacing
from forewarn.progress import Progress, silent
from forewarn.sources.canonical import GOOD, TableReader
from forewarn.sources.exams import read_exams
from forewarn.sources.focus import Focus
from forewarn.sources.people import Register
from forewarn.sources.snapshot import OBSERVATION_FEEDS
from forewarn.store.ledger import Ledger
from forewarn.store.registry import check_serves, serving_model
from forewarn_models.bundle import open_bundle
from forewarn_models.radiograph import preprocess
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError, ForewarnError
from forewarn_schemas.places import Place
from forewarn_schemas.recipe import Preprocessing
from forewarn_schemas.statuses import Reason
from forewarn_schemas.tables import ADVERSE_EVENTS, EVENTS, EXAMS, OBSERVATIONS, PATIENTS, TABLES, Table
from forewarn_schemas.variables import Kind

_SAMPLE = 10  # exams whose images are fetched
_MOST_CODES = 100


@dataclass(frozen=True)
class Test:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Delay:
    """Hours from a row's own time to its `available_at`; None where the source does not state that."""

    rows: int
    median: float | None
    p90: float | None
    newest: datetime | None


@dataclass
class Checkup:
    ok: bool = True
    tests: list[Test] = field(default_factory=list)
    rows: dict[str, int] = field(default_factory=dict)  # usable, by table
    set_aside: dict[str, dict[str, int]] = field(default_factory=dict)
    events: dict[str, int] = field(default_factory=dict)  # by kind
    variables: dict[str, int] = field(default_factory=dict)
    never_found: list[str] = field(default_factory=list)
    unmapped_observations: int = 0
    unmapped_codes: dict[str, int] = field(default_factory=dict)  # the commonest, in order
    unknown_units: dict[str, int] = field(default_factory=dict)  # by "variable: unit"
    delays: dict[str, Delay] = field(default_factory=dict)


class _Checker:
    def __init__(self, settings: Settings, focus: Focus | None) -> None:
        self.found, self._settings, self._focus = Checkup(), settings, focus
        self._register, self._exams = Register(TableReader(PATIENTS, settings)), pl.DataFrame()

    def table(self, table: Table) -> str:
        reader, found = TableReader(table, self._settings), self.found
        delays, words, units = defaultdict[str, list[pl.DataFrame]](list), Counter[str](), Counter[str]()
        found.rows[table.name] = 0
        if table is EXAMS:
            self._exams = read_exams(reader, self._register, self._focus)
        for batch in [self._exams] if table is EXAMS else reader.batches(self._focus if table.clock else None):
            found.rows[table.name] += len(rows := batch.filter(GOOD))
            feeds: dict[str, pl.DataFrame] = {table.name: rows}
            if table is OBSERVATIONS:
                kinds = rows["variable"].replace_strict(
                    {n: v.kind.value for n, v in self._settings.dictionary.items()}, return_dtype=pl.String
                )
                feeds = {feed: rows.filter(kinds == kind.value) for feed, kind in OBSERVATION_FEEDS.items()}
                unknown = batch.filter(pl.col("problem").is_in(["unknown_unit", "no_unit"]))
                named = unknown["variable"] + ": " + unknown["unit"].fill_null("(none)")
                units.update(dict(named.value_counts().rows()))
            if table in (OBSERVATIONS, EVENTS):
                words.update(dict(rows["kind" if table is EVENTS else "variable"].value_counts().rows()))
            for feed, own in feeds.items() if table.clock else ():
                hours = pl.when(~pl.col("assumed")).then(
                    (pl.col("available_at") - pl.col(str(table.clock))) / timedelta(hours=1)
                )
                # An encounter's later versions are known long after its start, which is no delay.
                own = own.sort("known_at").unique("encounter_id", keep="first") if feed == "encounters" else own
                delays[feed].append(own.select("known_at", hours=hours.cast(pl.Float32)))
        for feed, parts in delays.items():
            figures = (pl.len(), pl.median("hours"), pl.quantile("hours", 0.9).alias("p90"), pl.max("known_at"))
            found.delays[feed] = Delay(*pl.concat(parts).select(figures).row(0))
        found.set_aside |= {table.name: dict(+reader.set_aside)} if +reader.set_aside else {}
        if table is EVENTS:
            found.events = dict.fromkeys(ADVERSE_EVENTS, 0) | dict(words.most_common())
        if table is OBSERVATIONS:
            found.variables, found.unknown_units = dict(words.most_common()), dict(units.most_common())
            found.unmapped_codes = dict(reader.unmapped.most_common(_MOST_CODES))
            found.unmapped_observations = reader.unmapped.total()
            found.never_found = [
                n for n, v in self._settings.dictionary.items() if n not in words and v.kind not in Kind.not_observed()
            ]
        return f"{found.rows[table.name]:,} usable rows"

    def images(self) -> str:
        (archive := open_archive(self._settings)).check()
        if self._exams.is_empty():
            return "It answers, but there is no exam to try."
        exams = self._exams.filter(GOOD).top_k(_SAMPLE, by="acquired_at")
        people, outcomes = self._register.people(exams["patient_id"], datetime.now().astimezone()), Counter[str]()
        for image, owners in people.with_owners(exams).select("image", "owners").rows():
            files, owners = Fetcher(archive)([image] if image else []), owners * self._settings.source.check_patient_ids
            outcomes[
                read_study(files, lambda _, c: preprocess(c, Preprocessing(size=128)), owners).reason or "readable"
            ] += 1
        summary = f"Of the newest {len(exams)} exams: {', '.join(f'{n} {name}' for name, n in outcomes.most_common())}"
        if len(exams) and not outcomes["readable"]:
            hint = ". If images bear another id, give it as patients' `mrn`" * (Reason.WRONG_PATIENT in outcomes)
            raise ConfigError(summary + hint)
        return summary

    def model(self) -> str:
        if (path := serving_model(self._settings)) is None:
            return "None is promoted yet"
        bundle, outputs = check_serves(open_bundle(path), self._settings), self._settings.outputs
        if outputs.database or outputs.fhir:
            from forewarn.outputs.job import check_may_publish

            check_may_publish(self._settings, bundle.manifest.notice)
        return bundle.version

    def spark(self) -> str:
        from forewarn.scoring.dispatch import probe_executors

        return probe_executors(self._settings)

    def scores_table(self) -> str:
        from forewarn.sources.database import has_table

        output = self._settings.outputs.database
        return "The table exists" if output and has_table(output, output.table) else "The table will be created"


def _writable(folder: Place) -> str:
    with replacing(trial := folder / ".check") as draft:
        draft.write_text("check")
    trial.unlink()
    return f"{folder} is writable"


def check(
    settings: Settings, since: Moment | None = None, *, spark: bool = True, progress: Progress = silent
) -> Checkup:
    """A failing test stops no other. With `since`, a database or a PACS is asked for the rows from then on only."""
    checker, outputs = (
        _Checker(settings, Focus(since=instant(since, settings.timezone)) if since else None),
        settings.outputs,
    )
    tests: dict[str, Callable[[], str]] = {name: partial(checker.table, table) for name, table in TABLES.items()}
    tests |= {
        "images": checker.images,
        "store": lambda: _writable(Ledger(settings.store.path).path),
        "model": checker.model,
    }
    tests |= {"spark": checker.spark} if spark else {}
    tests |= {"outputs.database": checker.scores_table} if outputs.database else {}
    tests |= {"outputs.fhir": partial(_writable, outputs.fhir)} if outputs.fhir else {}
    for name, test in tests.items():
        try:
            checker.found.tests.append(Test(name, True, test()))
        except (ForewarnError, OSError) as error:
            checker.found.tests.append(Test(name, False, getattr(error, "strerror", None) or str(error)))
        progress("Checking", len(checker.found.tests), len(tests))
    checker.found.ok = all(test.ok for test in checker.found.tests)
    return checker.found
